"""MatMulNBits and MatMulBnb4: their results, and what their allowances let through."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import ml_dtypes
import numpy as np
import pytest

import refinterp
from refinterp.errors import InvalidNode, UnsupportedOperator
from tests.models import normal
from tests.ops.microsoft.block_loops import codes, dequantised, pack, rounded_to_integers, scales, with_weights
from tests.ops.microsoft.nodes import assert_sharp, vendor_node, vendor_result
from tests.ops.statuses import runtime_outputs, verdicts


@dataclass(frozen=True)
class Weight:
    values: np.ndarray
    factors: np.ndarray
    zeros: np.ndarray | None
    bits: int
    size: int
    length: int

    @classmethod
    def random(cls, rows=48, length=128, *, bits=4, size=32, zeros="packed", dtype=np.float32):
        blocks = -(-length // size)
        centres = 2 ** (bits - 1) - codes(rows, blocks, bits=1, seed=1)
        centres = {"packed": centres, "float": (centres + 0.375).astype(dtype), None: None}[zeros]
        return cls(
            codes(rows, blocks * size, bits=bits), scales(rows, blocks, dtype=dtype), centres, bits, size, length
        )

    def times(self, x, groups=None):
        groups = np.arange(self.length) // self.size if groups is None else groups
        zeros = 2 ** (self.bits - 1) if self.zeros is None else self.zeros
        return x.astype(float) @ dequantised(self.values, self.factors, zeros, groups).T

    @property
    def inputs(self):
        is_packed = self.zeros is not None and self.zeros.dtype.kind == "i"
        zeros = pack(self.zeros, self.bits) if is_packed else self.zeros
        return pack(self.values.reshape(*self.factors.shape, self.size), self.bits), self.factors, zeros

    @property
    def attributes(self):
        return {"K": self.length, "N": len(self.values), "bits": self.bits, "block_size": self.size}

    def node(self, x, *more, **attributes):
        return with_weights(*vendor_node("MatMulNBits", x, *self.inputs, *more, **self.attributes, **attributes))

    def judged(self, x, y, **attributes):
        [status] = verdicts(*self.node(x, **attributes), {"y0": y.astype(x.dtype)})
        return status


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-12, atol=1e-11, strict=True)


def test_a_product_worked_out_by_hand():
    x, b = np.zeros((1, 16), np.float32), np.full((1, 1, 8), 0x88, np.uint8)
    x[0, :2], b[0, 0, 0] = (1, 10), 0x3F
    y = vendor_result("MatMulNBits", x, b, np.float32([[0.5]]), K=16, N=1, block_size=16)
    assert y.tolist() == [[((15 - 8) * 1 + (3 - 8) * 10) * 0.5]]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
@pytest.mark.parametrize(("size", "length"), [(16, 48), (32, 75), (512, 1100)])
def test_nbits(bits, zeros, size, length):
    w, x, bias = Weight.random(7, length, bits=bits, size=size, zeros=zeros), normal(2, 3, length), normal(7)
    assert_close(vendor_result("MatMulNBits", x, *w.inputs, None, bias, **w.attributes), w.times(x) + bias)


@pytest.mark.parametrize("zeros", ["packed", "float"])
def test_older_files_have_flat_scales_and_zero_points(zeros):
    w, x = Weight.random(5, 96, zeros=zeros), normal(96)
    b, *parameters = w.inputs
    assert_close(vendor_result("MatMulNBits", x, b, *(p.reshape(-1) for p in parameters), **w.attributes), w.times(x))


@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_g_idx_names_the_block_of_each_column(zeros):
    w, x, groups = Weight.random(5, 90, zeros=zeros), normal(3, 90), np.arange(90, dtype=np.int32) % 3
    assert_close(vendor_result("MatMulNBits", x, *w.inputs, groups, **w.attributes), w.times(x, groups))


def test_an_omitted_projection_gives_the_bias():
    inputs = np.full((3, 32), np.nan, np.float32), np.zeros((0, 2, 8), np.uint8), normal(0), None, None, normal(5)
    model, feeds = vendor_node("MatMulNBits", *inputs, K=32, N=5, block_size=16)
    assert refinterp.Interpreter(model).run(feeds)["y0"].tolist() == [normal(5).tolist()] * 3
    assert_sharp(model, feeds)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"block_size": 24}, InvalidNode, "power of two"),
        ({"N": 6}, InvalidNode, "B must have shape"),
        ({"K": -1}, InvalidNode, "negative"),
        ({"accuracy_level": 5}, InvalidNode, "accuracy_level"),
        ({"bits": 3}, UnsupportedOperator, "2, 4 or 8 bits"),
        ({"weight_prepacked": 1}, UnsupportedOperator, "prepacked"),
        ({0: normal(2, 63)}, InvalidNode, "can't multiply"),
        ({1: np.zeros((5, 2, 16), np.int8)}, InvalidNode, "uint8"),
        ({2: normal(2, 5)}, InvalidNode, "scales must have shape"),
        ({3: np.zeros((5, 2), np.uint8)}, InvalidNode, "zero points must have shape"),
        ({4: np.full(64, 2, np.int32)}, InvalidNode, "g_idx"),
        ({5: normal(1)}, InvalidNode, "bias"),
    ],
)
def test_invalid_nbits(changes, error, words):
    w = Weight.random(5, 64)
    inputs = [changes.get(i, x) for i, x in enumerate([normal(2, 64), *w.inputs, None, None])]
    attributes = w.attributes | {name: value for name, value in changes.items() if isinstance(name, str)}
    with pytest.raises(error, match=words):
        vendor_result("MatMulNBits", *inputs, **attributes)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(("rows", "dtype"), [(1, np.float32), (9, np.float32), (9, np.float16)])
def test_the_plain_levels_are_sharp(bits, level, rows, dtype):
    w, x = Weight.random(bits=bits, dtype=dtype), normal(rows, 128, dtype=dtype)
    assert_sharp(*w.node(x, None, normal(48, dtype=dtype), accuracy_level=level))


def test_codes_and_zero_points_may_be_summed_apart():
    """Codes next to their zero point leave a small difference of large sums. That forgives no wrong result."""
    w, x = Weight.random(bits=8, zeros=None), np.abs(normal(4, 128))
    w = replace(w, values=127 + codes(48, 128, bits=1))
    groups = np.arange(128) // 32
    parts = [dequantised(values, w.factors, 0, groups).astype(np.float32) for values in (w.values, w.values * 0 + 128)]
    first, second = (np.cumsum(x[:, None] * part, -1)[..., -1] for part in parts)
    assert w.judged(x, first - second) == "right"
    assert w.judged(x, w.times(x) * 1.001) == "wrong"
    assert w.judged(x, w.times(rounded_to_integers(x, 32))) == "wrong"


def with_outliers(rows):
    x = normal(rows, 512)
    x[:, [3, 200]] = 60
    return x


ACTIVATIONS = {
    "one token": normal(1, 512),
    "prompt": normal(16, 512),
    "outliers": with_outliers(16),
    "after a Relu": np.maximum(normal(16, 512), 0),
    "few values": np.float32([0.3, 1, 0.004])[codes(16, 512, bits=8) % 3],
}
WIDE = Weight.random(256, 512)


@pytest.mark.parametrize("x", ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_level_4_permits_int8_activations_and_needs_none(x):
    y = runtime_outputs(*WIDE.node(x, accuracy_level=4))["y0"]
    assert [WIDE.judged(x, y, accuracy_level=level) for level in (4, 0)] == ["right", "wrong"]
    for seen in (x, rounded_to_integers(x, 32), rounded_to_integers(x, 32, top=120)):
        assert WIDE.judged(x, WIDE.times(seen), accuracy_level=4) == "right"


def changed(array, index, change):
    array = array.copy()
    array[index] = change(array[index])
    return array


FAULTS = {
    "zero points ignored": lambda w, x: replace(w, zeros=None).times(x),
    "one block's zero points are off by one": lambda w, x: replace(
        w, zeros=changed(w.zeros, np.s_[:, 5], lambda z: z + 1)
    ).times(x),
    "the last block has its neighbour's scales": lambda w, x: replace(
        w, factors=changed(w.factors, np.s_[:, -1], lambda _: w.factors[:, -2])
    ).times(x),
    "one scale is doubled": lambda w, x: replace(w, factors=changed(w.factors, (7, 3), lambda s: 2 * s)).times(x),
    "the last eight columns are dropped": lambda w, x: w.times(changed(x, np.s_[:, -8:], np.zeros_like)),
    "1% too large": lambda w, x: w.times(x) * 1.01,
    "1% too small": lambda w, x: w.times(x) * 0.99,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", ["one token", "prompt", "outliers"])
def test_bugs_behind_int8_activations_are_caught(fault, name):
    x = ACTIVATIONS[name]
    y = FAULTS[fault](WIDE, rounded_to_integers(x, 32))
    assert WIDE.judged(x, y, accuracy_level=4) == "wrong"


@pytest.mark.parametrize(
    ("name", "seen"),
    [
        ("prompt", lambda x: rounded_to_integers(x, 32, top=31)),
        ("prompt", lambda x: rounded_to_integers(x, 32, to_integer=np.trunc)),
        ("outliers", lambda x: rounded_to_integers(x, 512)),
    ],
    ids=["six bits", "truncated", "one scale for a row"],
)
def test_level_4_permits_no_coarser_activations(name, seen):
    x = ACTIVATIONS[name]
    assert WIDE.judged(x, WIDE.times(seen(x)), accuracy_level=4) == "wrong"


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("name", ["one token", "prompt", "outliers"])
def test_the_other_levels_permit_no_int8_activations(level, name):
    x = ACTIVATIONS[name]
    assert WIDE.judged(x, WIDE.times(rounded_to_integers(x, 32)), accuracy_level=level) == "wrong"


@pytest.mark.parametrize(("level", "dtype", "factor"), [(2, np.float16, 1.01), (3, ml_dtypes.bfloat16, 1.05)])
def test_levels_2_and_3_permit_their_half_type(level, dtype, factor):
    x = ACTIVATIONS["prompt"]
    y = WIDE.times(x.astype(dtype))
    assert WIDE.judged(x, y, accuracy_level=level) == "right"
    assert WIDE.judged(x, y * factor, accuracy_level=level) == "wrong"
    assert WIDE.judged(x, y, accuracy_level=level - 1) == "wrong"


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_level_4_leaves_open_only_the_rows_that_no_int8_scale_fits(value):
    x = changed(ACTIVATIONS["prompt"], (2, 7), lambda _: value)
    y = runtime_outputs(*WIDE.node(x, accuracy_level=4))["y0"]
    assert WIDE.judged(x, y, accuracy_level=4) == "right"
    assert WIDE.judged(x, changed(y, (3, 0), lambda _: value), accuracy_level=4) == "wrong"
    assert WIDE.judged(x, y * 1.01, accuracy_level=4) == "wrong"
    assert WIDE.judged(x, changed(y, 2, np.zeros_like)) == "wrong"


def normal_floats():
    """QLoRA's construction: eight quantiles above zero and seven below, scaled into [-1, 1]."""
    top = 1 - (1 / 30 + 1 / 32) / 2
    above, below = ([NormalDist().inv_cdf(p) for p in np.linspace(top, 0.5, n + 1)[:-1]] for n in (8, 7))
    return np.sort([*above, 0, *np.negative(below)]) / above[0]


def small_floats():
    """A sign, two bits of exponent and one of fraction, as bitsandbytes documents them, over their largest."""
    sizes = [0, 0.0625, 8, 12, 4, 6, 2, 3]
    return np.array([*sizes, *np.negative(sizes)]) / 12


@pytest.mark.parametrize(("quant_type", "levels"), [(0, small_floats()), (1, normal_floats())])
@pytest.mark.parametrize("transposes", [1, 0])
@pytest.mark.parametrize(("rows", "length", "size"), [(5, 7, 16), (6, 64, 32)])
def test_bnb4(quant_type, levels, transposes, rows, length, size):
    b, absmax = codes((rows * length + 1) // 2, bits=8).astype(np.uint8), scales(-(-rows * length // size))
    flat = [levels[b[i // 2] % 16 if i % 2 else b[i // 2] // 16] * absmax[i // size] for i in range(rows * length)]
    weight, x = np.reshape(flat, (rows, length)), normal(2, 3, length if transposes else rows)
    attributes = {"K": length, "N": rows, "block_size": size, "quant_type": quant_type, "transB": transposes}
    y = vendor_result("MatMulBnb4", x, b, absmax, **attributes, training_mode=1)
    np.testing.assert_allclose(y, x @ (weight.T if transposes else weight), atol=5e-7, strict=True)  # NF4 is float32
    if transposes:
        assert_sharp(*vendor_node("MatMulBnb4", x, b, absmax, **attributes))


@pytest.mark.parametrize(
    ("changes", "words"), [({"quant_type": 2}, "quant_type"), ({"N": 5}, "B must"), ({"block_size": 32}, "absmax")]
)
def test_invalid_bnb4(changes, words):
    attributes = {"K": 16, "N": 4, "block_size": 16, "quant_type": 0} | changes
    with pytest.raises(InvalidNode, match=words):
        vendor_result("MatMulBnb4", normal(2, 16), np.zeros(32, np.uint8), scales(4), **attributes)
