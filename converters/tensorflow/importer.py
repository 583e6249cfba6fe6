"""Runs an ONNX model on TensorFlow, through onnx-tf."""

from typing import Any, Callable, Dict

import onnx
import onnx_tf
import tensorflow as tf

# onnx-tf starts with ONNX's checker, which demands a shape for every output. Exposed tensors have none.
onnx.checker.check_model = lambda *arguments, **keywords: None


def describe(options: Dict[str, str]) -> Dict[str, Any]:
    note = "imported by onnx-tf {}".format(onnx_tf.version.version)
    return {"version": tf.__version__, "opsets": [13, 12], "notes": [note]}


def prepare(path: str, optimize: bool, options: Dict[str, str]) -> Callable:
    prepared = onnx_tf.backend.prepare(onnx.load(path))

    def run(feeds: Dict[str, Any]) -> list:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not optimize})
        return list(prepared.run(feeds))

    return run
