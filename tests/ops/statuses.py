"""Operators and their allowances against onnxruntime, without a worker process."""

import onnxruntime

from refinterp.judge.verdicts import judge
from refinterp.model.load import load_model
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle


def runtime_outputs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((info.name for info in model.graph.output), session.run(None, feeds), strict=True))


def verdicts(model, feeds, outputs=None):
    """The judge's statuses for `outputs`, which default to onnxruntime's."""
    outputs = runtime_outputs(model, feeds) if outputs is None else outputs
    oracle = Oracle(load_model(model), kernels.open_device("cpu"))
    return {judgement.status for judgement in judge(oracle, feeds | outputs, outputs)}
