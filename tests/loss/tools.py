"""Real lowering tools and runtimes, and the loss as they show it."""

import logging

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

# "The house is wonderful, and the garden behind it is full of old apple trees." T5 is told to translate it.
SENTENCES = {
    "t5-encoder": "30355 15 1566 12 2968 10 37 629 19 1627 6 11 8 2004 1187 34 19 423 13 625 8947 3124 5 1",
    "minilm": "101 1996 2160 2003 6919 1010 1998 1996 3871 2369 2009 2003 2440 1997 2214 6207 3628 1012 102",
}


def real_inputs(name):
    if name == "resnet50":
        return {"pixel_values": picture()}
    ids = np.array([SENTENCES[name].split()], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)} | (
        {"token_type_ids": 0 * ids} if name == "minilm" else {}
    )


def picture():
    """Seeded noise with the spectrum of a photograph."""
    frequencies = np.hypot(*np.meshgrid(np.fft.fftfreq(224), np.fft.fftfreq(224))) + 0.004
    image = np.fft.ifft2(np.fft.fft2(np.random.default_rng(0).standard_normal((1, 3, 224, 224))) / frequencies).real
    return (image / image.std()).astype(np.float32)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, sets):
        self._sets = iter(sets)

    def get_next(self):
        return next(self._sets, None)


def _source(model):
    """The tools change a ModelProto in place."""
    return onnx.ModelProto.FromString(model.SerializeToString()) if isinstance(model, onnx.ModelProto) else model


def quantised(model, path, feeds, form="QDQ", **options):
    """`form` is QDQ, QOperator or dynamic. Unsigned weights don't saturate on a processor without VNNI."""
    logging.disable(logging.WARNING)
    unsigned = quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(_source(model), path, weight_type=unsigned, **options)
    else:
        types = {"activation_type": unsigned, "weight_type": unsigned} if form == "QOperator" else {}
        calibration, form = _Calibration([feeds]), quantization.QuantFormat[form]
        quantization.quantize_static(_source(model), path, calibration, form, **types | options)
    logging.disable(logging.NOTSET)
    return path


def halved(model, **options):
    converted = convert_float_to_float16(_source(model), **{"keep_io_types": True} | options)
    OnnxModel(converted).topological_sort()
    return converted


def on_onnxruntime(model, feeds):
    """With its optimiser off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def on_reference(model, feeds):
    """It really computes in float16."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model if isinstance(model, onnx.ModelProto) else str(model)).run(None, feeds)


def loss_between(got, right):
    pairs = [(np.asarray(a, np.float64), np.asarray(b, np.float64)) for a, b in zip(got, right, strict=True)]
    return max(np.nan_to_num(np.linalg.norm(a - b) / np.linalg.norm(b), nan=np.inf) for a, b in pairs)
