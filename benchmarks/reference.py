"""onnx.reference, on the model with every float32 turned into float64."""

import sys

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from benchmarks.timing import report


def in_float64(model: onnx.ModelProto) -> onnx.ModelProto:
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in (*model.graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(float), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    return model


def main(model: str, feeds: str, output: str, runs: str, _device: str) -> None:
    evaluator = ReferenceEvaluator(in_float64(onnx.load(model)))
    inputs = {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in np.load(feeds).items()}
    report(lambda: np.asarray(next(iter(evaluator.run(None, inputs)))), output, int(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
