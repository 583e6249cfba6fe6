"""Small models whose weak places are known."""

import numpy as np
import onnx
from onnx import numpy_helper

import refinterp
from tests.models import normal, parse

FEEDS = {"x": normal(16, 32)}


def study(model, inputs=FEEDS, **options):
    [result] = refinterp.precision(model, inputs, **options).results
    return result


def nodes_of(result):
    """As the reports rank them."""
    return {node.name: node for node in sorted(result.precision.nodes, key=lambda node: node.rank)}


def cautions_of(result):
    return {(caution.kind, node) for caution in result.cautions for node in caution.nodes or [""]}


def weight(seed, scale=1.0):
    return normal(32, 32, seed=seed) * np.float32(scale / 32**0.5)


def overflowing(size=400.0):
    """With standard normal inputs, the squares in its norm pass 65,504."""
    graph = """g (float[N,32] x) => (float[N,32] y) {
        h = MatMul(x, w0)  square = Mul(h, h)  mean = ReduceMean<axes=[1]>(square)  root = Sqrt(mean)
        normal = Div(h, root)  y = MatMul(normal, w1) }"""
    return parse(graph, opset=13, w0=weight(0, size), w1=weight(1))


def layers(count=5, **changed):
    """MatMuls m0, m1 and so on, with a Tanh after each."""
    lines = [f"m{i} = MatMul({f't{i - 1}' if i else 'x'}, w{i})  t{i} = Tanh(m{i})" for i in range(count)]
    weights = {f"w{i}": weight(i) for i in range(count)} | changed
    return parse(f"g (float[N,32] x) => (float[N,32] t{count - 1}) {{ {' '.join(lines)} }}", **weights)


def convolutions():
    """With a Relu that quantisers fold away, a pool on codes, a shortcut and a classifier's head."""
    graph = """g (float[N,4,12,12] x) => (float[N,10] logits) {
        c0 = Conv<pads=[1,1,1,1]>(x, w0, b0)  r0 = Relu(c0)  pool = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r0)
        c1 = Conv<pads=[1,1,1,1]>(pool, w1, b1)  sum = Add(c1, pool)  r1 = Relu(sum)  mean = GlobalAveragePool(r1)
        flat = Flatten(mean)  logits = Gemm<transB=1>(flat, w2, b2) }"""
    shapes = {"w0": (8, 4, 3, 3), "b0": (8,), "w1": (8, 8, 3, 3), "b1": (8,), "w2": (10, 8), "b2": (10,)}
    weights = {name: normal(*shape, seed=seed) / 4 for seed, (name, shape) in enumerate(shapes.items())}
    return parse(graph, **weights), {"x": normal(16, 4, 12, 12)}


def changing(model, name, change):
    """A copy with one initializer changed."""
    model = (
        onnx.load(model) if not isinstance(model, onnx.ModelProto) else onnx.load_from_string(model.SerializeToString())
    )
    [tensor] = [each for each in model.graph.initializer if each.name == name]
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(array)).astype(array.dtype), name))
    return model


def scrambled(model):
    model = onnx.load(model)
    graph = model.graph
    ports = {"", *(info.name for info in (*graph.input, *graph.output))}
    names = {}

    def other(name):
        return name if name in ports else names.setdefault(name, f"v{len(names)}")

    for tensor in graph.initializer:
        tensor.name = other(tensor.name)
    for number, node in enumerate(graph.node):
        node.name, node.input[:], node.output[:] = (
            f"n{number}",
            list(map(other, node.input)),
            list(map(other, node.output)),
        )
    del graph.value_info[:]
    return model
