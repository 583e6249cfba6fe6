"""Checks tensors that a test has computed."""

import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import refinterp
from tests.models import make_model, node, normal, single_node

BF16 = ml_dtypes.bfloat16


def check_tensors(model, feeds, tensors, **keywords):
    """NumPy's files have no bfloat16, so such tensors are recorded in float32."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "recording.npz"
        np.savez(path, **{name: x.astype(np.float32) if x.dtype == BF16 else x for name, x in tensors.items()})
        return refinterp.check(model, f"recorded:{path}", feeds, **keywords).results[0]


def check_node(op_type, inputs, got, computes_in=None, **attributes):
    model, feeds = single_node(op_type, *inputs, **{"opset": 23} | attributes)
    return check_tensors(model, feeds, {"y0": np.asarray(got)}, computes_in=computes_in)


def outcome(result):
    """The verdict, and then the kinds of its cautions."""
    return " ".join([result.verdict, *(caution.kind for caution in result.cautions)])


class Encoder:
    """One attention layer and one dense layer, with the mask of Hugging Face's exports: (1 - mask) * `fill`."""

    def __init__(self, dtype, fill):
        self.dtype = dtype
        self.feeds = {"x": normal(2, 12, 64, dtype=dtype), "mask": (np.arange(12) < [[[12]], [[7]]]).astype(dtype)}
        matrices = {name: normal(64, 64, seed=seed) / 8 for seed, name in enumerate(["wq", "wv", "up", "down"])}
        weights = matrices | {"one": 1, "fill": fill, "eighth": 0.125, "gain": np.ones(64)}
        self.weights = {name: np.asarray(value).astype(dtype) for name, value in weights.items()}
        nodes = [
            node("Sub", "one, mask", "hidden"),
            node("Mul", "hidden, fill", "bias"),
            node("MatMul", "x, wq", "q"),
            node("Transpose", "x", "k", perm=[0, 2, 1]),
            node("MatMul", "q, k", "products"),
            node("Mul", "products, eighth", "scores"),
            node("Add", "scores, bias", "masked"),
            node("Softmax", "masked", "p"),
            node("MatMul", "x, wv", "v"),
            node("MatMul", "p, v", "mixed"),
            node("Add", "mixed, x", "attended"),
            node("MatMul", "attended, up", "wide"),
            node("Tanh", "wide", "active"),
            node("MatMul", "active, down", "dense"),
            node("Add", "dense, attended", "sum"),
            node("LayerNormalization", "sum, gain", "y"),
        ]
        self.model = make_model(nodes, self.feeds, weights=self.weights)

    def run(self, stored=None, absorbs=True, **faults):
        """Each result is computed in float32 and rounded to `stored`. A fault is a function of the tensor it names."""
        t = {name: x.astype(np.float32) for name, x in (self.feeds | self.weights).items()}

        def put(name, value):
            t[name] = faults.get(name, lambda x: x)(value).astype(stored or self.dtype).astype(np.float32)

        put("bias", (1 - t["mask"]) * t["fill"])
        put("q", t["x"] @ t["wq"])
        put("scores", t["q"] @ t["x"].swapaxes(1, 2) / 8)
        put("masked", t["scores"] + (t["bias"] if absorbs else t["bias"] - t["bias"].max(-1, keepdims=True)))
        powers = np.exp(t["masked"] - t["masked"].max(-1, keepdims=True))
        put("p", powers / powers.sum(-1, keepdims=True))
        put("v", t["x"] @ t["wv"])
        put("attended", t["p"] @ t["v"] + t["x"])
        put("active", np.tanh(t["attended"] @ t["up"]))
        put("dense", t["active"] @ t["down"])
        put("sum", t["dense"] + t["attended"])
        put("y", (t["sum"] - t["sum"].mean(-1, keepdims=True)) / np.sqrt(t["sum"].var(-1, keepdims=True) + 1e-5))
        return t["y"].astype(self.dtype)

    def check(self, y, **keywords):
        return check_tensors(self.model, self.feeds, {"y": y}, **keywords)
