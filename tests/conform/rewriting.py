"""An `onnx.backend` module: onnxruntime's kernels under an optimiser with planted faults."""

import ctypes

import onnxruntime

from tests.conform.backend import Prepared


def prepare(model, faults="", optimize=True):
    """Faults, separated by commas. The first three take two nodes, with no output between them, and the optimiser.

    swish     a Sigmoid before a Mul becomes a HardSigmoid
    softmax   a Softmax of any node's result becomes a LogSoftmax
    erf       an Erf of a Div kills the process
    tanh      a Tanh is always a Softsign
    refusal   a Mul is refused
    """
    graph, faults = model.graph, faults.split(",")
    outputs = {info.name for info in graph.output}
    fusable = {y: node for node in graph.node for y in node.output if optimize and y not in outputs}
    for node in graph.node:
        before = {fusable[x].op_type: fusable[x] for x in node.input if x in fusable}
        match node.op_type:
            case "Mul" if "refusal" in faults:
                raise NotImplementedError("no Mul here")
            case "Mul" if "swish" in faults and "Sigmoid" in before:
                before["Sigmoid"].op_type = "HardSigmoid"
            case "Softmax" if "softmax" in faults and before:
                node.op_type = "LogSoftmax"
            case "Erf" if "erf" in faults and "Div" in before:
                ctypes.string_at(0)
            case "Tanh" if "tanh" in faults:
                node.op_type = "Softsign"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return Prepared(onnxruntime.InferenceSession(model.SerializeToString(), options))
