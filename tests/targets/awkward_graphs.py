"""Graphs that every target must run, though its API may make them awkward. Each comes with feeds and results."""

import numpy as np

from refinterp.model.load import load_model
from refinterp.model.values import identical
from tests.models import parse

X, W = np.array([1, -2], np.float32), np.array([3, 5], np.float32)
CUBE = np.arange(12, dtype=np.float32).reshape(2, 2, 3)

GRAPHS = {
    "rank 3": ("(float[2,2,3] x) => (float[3,2,2] y) {y = Transpose (x)}", [({"x": CUBE}, [CUBE.T])]),
    "a scalar": ("(float x) => (float y) {y = Neg (x)}", [({"x": X[:1].reshape(())}, [np.array(-1, np.float32)])]),
    "no inputs": ("() => (float[2] y) {y = Add (w, w)}", [({}, [W + W])]),
    "an unused input": ("(float[2] z, float[2] x) => (float[2] y) {y = Neg (x)}", [({"z": W, "x": X}, [-X])]),
    "a weight listed as an input": ("(float[2] w, float[2] x) => (float[2] y) {y = Sub (x, w)}", [({"x": X}, [X - W])]),
    "one tensor read twice": ("(float[2] x) => (float[2] y) {y = Mul (x, x)}", [({"x": X}, [X * X])]),
    "one output given twice": (
        "(float[2] x) => (float[2] y, float[2] y, float[2] z) {y = Neg (x) z = Abs (y)}",
        [({"x": X}, [-X, -X, abs(X)])],
    ),
    "an input and a weight as outputs": (
        "(float[2] x) => (float[2] x, float[2] w, float[2] y) {y = Add (x, w)}",
        [({"x": X}, [X, W, X + W])],
    ),
    "outputs in another order than their node's": (
        "(float[2] x) => (float[1] b, float[2] y, float[1] a) {a, b = Split (x) y = Neg (x)}",
        [({"x": X}, [X[1:], -X, X[:1]])],
    ),
    "only a node's second output": ("(float[2] x) => (float[1] b) {a, b = Split (x)}", [({"x": X}, [X[1:]])]),
    "named sizes": ("(float[N] x) => (float[N] y) {y = Neg (x)}", [({"x": x}, [-x]) for x in (X, X[:1], X)]),
    "unnamed sizes": (
        "(float[?,N,3] x) => (float[?,N,3] y) {y = Neg (x)}",
        [({"x": x}, [-x]) for x in (CUBE, CUBE[:1], CUBE[:, :1])],
    ),
    "a cast to int64": ("(float[2] x) => (int64[2] y) {y = Cast <to = 7> (x)}", [({"x": X}, [X.astype(np.int64)])]),
}


def assert_runs(target, name):
    """One loaded model gets each set of feeds in turn."""
    text, runs = GRAPHS[name]
    model = load_model(parse(f"g {text}", opset=13, w=W))
    with target.load(model, optimize=True) as session:
        for feeds, expected in runs:
            trace = session.run(feeds)
            assert identical([trace[info.name] for info in model.proto.graph.output], expected)
