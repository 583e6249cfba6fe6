"""Optimise or quantise an ONNX model. fetch_models.py runs this in an environment that has the tools.

python scripts/optimise_model.py TOOL IN.onnx OUT.onnx
"""

import os
import sys
from collections.abc import Callable
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import onnxslim
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model


def rewrite(optimiser: Callable[[onnx.ModelProto], onnx.ModelProto], source: str, path: str) -> None:
    onnx.save(optimiser(onnx.load(source)), path)


def fuse(model_type: str, source: str, path: str) -> None:
    """onnxruntime's optimiser for transformers."""
    optimize_model(source, model_type).save_model_to_file(path)


def save_at_extended(source: str, path: str) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def to_int4(source: str, path: str) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(path)


class Images(quantization.CalibrationDataReader):
    """Seeded noise, since only the form of the result matters here."""

    def __init__(self) -> None:
        self._images = iter(np.random.default_rng(0).standard_normal((4, 1, 3, 224, 224), np.float32))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"pixel_values": image} for image in self._images), None)


def to_qoperator(source: str, path: str) -> None:
    """Unsigned weights, whose products don't saturate on a processor without VNNI."""
    unsigned = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QUInt8)
    quantization.quantize_static(source, path, Images(), quantization.QuantFormat.QOperator, **unsigned)


TOOLS: dict[str, Callable[[str, str], None]] = {
    "onnxslim": partial(rewrite, onnxslim.slim),
    "onnxscript": partial(rewrite, onnxscript.optimizer.optimize),
    **{f"{model_type}-fusions": partial(fuse, model_type) for model_type in ("bert", "gpt2", "bart")},
    "extended": save_at_extended,
    "int4": to_int4,
    "qoperator": to_qoperator,
}

if __name__ == "__main__":
    tool, source, path = sys.argv[1:]
    TOOLS[tool](source, path)
