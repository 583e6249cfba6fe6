"""Normalisations, recurrent layers, attention, losses and loops."""

import numpy as np
from onnx import TensorProto, helper

from refinterp.conform.generators.registry import generator
from refinterp.conform.generators.sketch import Constant, Sketch
from refinterp.model.graph import tensor_type
from refinterp.model.values import Tensor

_GATES = {"RNN": (1, ["Tanh"]), "GRU": (3, ["Sigmoid", "Tanh"]), "LSTM": (4, ["Sigmoid", "Tanh", "Tanh"])}
"""The number of gates, and the default activations."""


def _image(s: Sketch, channels: int) -> Tensor:
    return s.terms([s.between(1, 2), channels, *s.several(s.pick(2, 2, 1, 3), 3, 5)])


def statistics(s: Sketch, channels: int, *, untrained: float = 0.25) -> list[Tensor]:
    """BatchNormalization's scale, bias, mean and variance. Those of an untrained layer are equal in pairs."""
    if s.chance(untrained):
        return [s.array([value] * channels) for value in (1, 0, 0, 1)]
    return [s.plain([channels]), s.plain([channels]), s.plain([channels]), s.positive([channels])]


@generator("BatchNormalization")
def batch_normalization(s: Sketch) -> None:
    channels = s.between(1, 4)
    training = s.pick(None, 0, 1, 1) if s.takes("training_mode") else None
    x = s.terms([5, channels]) if s.chance(0.2) else _image(s, channels)
    s.node(
        x,
        *statistics(s, channels, untrained=0.6 if training else 0.2),
        outputs=3 if training else 1,
        training_mode=training,
    )
    s.shows_every_output = s.chance()


@generator("GroupNormalization InstanceNormalization")
def group_normalization(s: Sketch) -> None:
    groups = s.between(1, 3)
    channels = groups * s.between(1, 2)
    s.node(_image(s, channels), s.plain([channels]), s.plain([channels]), num_groups=groups)


@generator("LayerNormalization RMSNormalization")
def layer_normalization(s: Sketch) -> None:
    shape = [*s.shape(0, 3), s.pick(4, 7, 32)]
    axis = s.maybe(s.axis(len(shape)))
    x, scale, bias = s.terms(shape), *(s.plain(shape[-1 if axis is None else axis :]) for _ in range(2))
    if s.takes("B"):
        s.node(x, scale, s.maybe(bias), axis=axis, outputs=s.pick(1, 1, 3))
    else:
        s.node(x, scale, axis=axis)


@generator("MeanVarianceNormalization")
def mean_variance_normalization(s: Sketch) -> None:
    """ONNX's checker goes by the function body, which is valid only for float32 and with `axes` set."""
    s.node(s.plain(s.several(4, 3, 5), np.float32), axes=s.pick([0, 2, 3], [2, 3], [1, 2, 3], [0, 1]))


@generator("LpNormalization")
def lp_normalization(s: Sketch) -> None:
    shape = s.shape()
    s.node(s.plain(shape), axis=s.maybe(s.axis(len(shape))))


@generator("LRN")
def local_response_normalization(s: Sketch) -> None:
    s.node(s.plain([s.between(1, 2), s.between(1, 7), *s.several(2, 1, 4)]), size=s.pick(3, 5, 1, 2, 4))


@generator("RNN GRU LSTM")
def recurrent(s: Sketch) -> None:
    gates, defaults = _GATES[s.operator]
    direction, layout = s.maybe("forward", "reverse", "bidirectional"), s.pick(None, None, 1)
    ways = 2 if direction == "bidirectional" else 1
    steps, batch, inputs, hidden = s.between(1, 4), s.between(1, 3), s.between(1, 3), s.between(2, 4)
    order = slice(None, None, -1 if layout and s.takes("layout") else 1)
    state = [*[ways, batch][order], hidden]
    lstm = s.operator == "LSTM"
    activations = [s.pick(name, "Relu", "HardSigmoid", "Softsign") for name in defaults * ways]
    s.node(
        s.plain([*[steps, batch][order], inputs]),
        s.plain([ways, gates * hidden, inputs]) / 2,
        s.plain([ways, gates * hidden, hidden]) / 2,
        s.maybe(s.plain([ways, 2 * gates * hidden])),
        s.numbers.integers(1, steps + 1, batch, np.int32) if s.chance(0.3) else None,
        s.maybe(s.plain(state)),
        *([s.maybe(s.plain(state)), s.pick(None, None, s.plain([ways, 3 * hidden]))] if lstm else []),
        outputs=s.between(1, 3 if lstm else 2),
        hidden_size=hidden,
        direction=direction,
        layout=layout,
        activations=activations if s.chance(0.3) else None,
        clip=s.pick(None, None, None, 0.5),
        input_forget=s.pick(None, None, None, 0, 1),
    )


@generator("Attention")
def attention(s: Sketch) -> None:
    """A row that is masked with the lowest finite number, as exporters do for padding, still has a softmax."""
    batch, queries, keys, size = s.between(1, 2), s.between(1, 4), s.between(2, 5), s.pick(4, 8)
    shared = s.between(1, 2)
    heads = shared * s.between(1, 2)
    shapes = [[batch, heads, queries, size], [batch, shared, keys, size], [batch, shared, keys, s.pick(size, 3)]]
    counts = {"q_num_heads": heads, "kv_num_heads": shared} if s.chance(0.3) else {}
    visible = s.numbers.random((queries, keys)) < 0.6
    visible[-1, 0] = True  # rounding decides whether such a mask absorbs the scores, so not every row may have one
    lowest = [s.array(np.where(visible, 0, np.finfo(np.float32).min))] if s.dtype == np.float32 else []
    s.node(
        *(s.plain([b, length, h * width] if counts else [b, h, length, width]) for b, h, length, width in shapes),
        s.pick(None, visible, s.plain(visible.shape), *lowest),
        outputs=1,
        scale=s.maybe(0.2),
        softcap=s.pick(None, None, 2.0),
        **counts,
    )


@generator("RotaryEmbedding")
def rotary_embedding(s: Sketch) -> None:
    batch, heads, length = s.several(3, 1, 3)
    rotated, positions = s.maybe(4), s.maybe(s.numbers.integers(0, 6, (batch, length)))
    cache = [*([batch, length] if positions is None else [6]), (rotated or 8) // 2]
    flat = s.chance(0.3)
    x = s.plain([batch, length, heads * 8] if flat else [batch, heads, length, 8])
    s.node(
        x, s.plain(cache), s.plain(cache), positions, num_heads=heads if flat else None, rotary_embedding_dim=rotated
    )


@generator("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(s: Sketch) -> None:
    classes, positions = s.between(3, 5), [s.between(2, 4), *s.shape(0, 2)]
    labels = s.numbers.integers(0, classes, positions)
    labels.flat[0] = 0  # not all may be ignored
    scores, weights = s.plain([positions[0], classes, *positions[1:]]), s.maybe(s.positive([classes]))
    s.node(scores, labels, weights, reduction=s.maybe("none", "sum", "mean"), ignore_index=s.maybe(1))


@generator("Loop")
def loop(s: Sketch) -> None:
    """The body doubles a tensor, and asks to stop at once or never. A loop without `cond` ignores that."""
    x, go_on = s.plain(s.shape(), np.float32), helper.make_tensor("go_on", TensorProto.BOOL, [], [s.chance()])
    count, flag, data = (
        tensor_type(np.dtype(np.int64), []),
        tensor_type(np.dtype(bool), []),
        tensor_type(x.dtype, x.shape),
    )
    body = helper.make_graph(
        [helper.make_node("Identity", ["go_on"], ["again"]), helper.make_node("Add", ["old", "old"], ["new"])],
        "body",
        list(map(helper.make_value_info, ["i", "running", "old"], [count, flag, data])),
        list(map(helper.make_value_info, ["again", "new"], [flag, data])),
        [go_on],
    )
    start = s.tensor(x)
    s.node(Constant(np.array(s.between(0, 3))), s.maybe(np.array(True), np.array(False)), start, body=body)
