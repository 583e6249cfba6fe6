"""An `onnx.backend` module: onnxruntime with some of an old importer's habits."""

import ctypes
import os
import signal

import onnxruntime
from onnx import helper


def prepare(model, habits=""):
    for node in model.graph.node:
        _rewrite(node, habits.split(","))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return Prepared(onnxruntime.InferenceSession(model.SerializeToString(), options))


def _rewrite(node, habits):
    if node.op_type not in habits:
        return
    match node.op_type:
        case "HardSigmoid" if all(attribute.name != "beta" for attribute in node.attribute):
            node.attribute.append(helper.make_attribute("beta", 1.0))
        case "Floor":
            node.op_type = "Ceil"
        case "Not":
            raise NotImplementedError("no Not here")
        case "Xor":
            ctypes.string_at(0)
        case "And":  # kills the sweep's process that started this worker
            os.kill(os.getppid(), signal.SIGKILL)


class Prepared:
    def __init__(self, session):
        self.session = session

    def run(self, inputs):
        return self.session.run(None, dict(zip((info.name for info in self.session.get_inputs()), inputs, strict=True)))
