import math
from functools import reduce

import numpy as np
import pytest

from refinterp.oracle.kernels.cpu import CpuKernels
from refinterp.oracle.kernels.interface import Kernels
from tests.kernels.plain import assert_same_bits, layouts, normal

cpu = CpuKernels()
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "max": np.maximum, "min": np.minimum}
REDUCTIONS = {
    "sum": (np.add, 0.0),
    "prod": (np.multiply, 1.0),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
}
SHAPES = [
    ((), ()), ((3,), ()), ((0, 5000), (5000,)), ((20011,), ()), ((), (20011,)), ((31, 701), (701,)),
    ((2, 301, 49), (301, 1)), ((4000, 3), (4000, 1)), ((7, 1, 900), (5, 1)), ((9, 4, 600), (9, 4, 600)),
]  # fmt: skip


@pytest.mark.parametrize("name", BINARY)
def test_binary_broadcasts_in_any_layout(name):
    for left, right in SHAPES:
        a, b = normal(*left), np.asarray(normal(*right) + 1)
        for view in layouts(a):
            assert_same_bits(cpu.binary(name, view, b), BINARY[name](a, b))
            assert_same_bits(cpu.binary(name, b, view), BINARY[name](b, a))


@pytest.mark.parametrize("name", ["max", "min"])
def test_nan_wins_on_either_side(name):
    values = np.array([np.nan, -np.inf, -1.0, 2.0, np.inf] * 5)
    assert_same_bits(cpu.binary(name, values, values[:, None]), BINARY[name](values, values[:, None]))


def test_a_numpy_scalar_serves_as_an_array():
    assert cpu.binary("max", np.float64(3), np.array(2.0)) == cpu.reduce("sum", np.float64(3), ()) == 3


def test_shapes_that_do_not_broadcast_are_refused():
    with pytest.raises(ValueError, match="broadcast"):
        cpu.binary("max", normal(3), normal(4))


@pytest.mark.parametrize("exponent", [2.0, 3.0, 0.0, -1.0, 0.5, 2.5, np.inf, np.nan])
def test_pow(exponent):
    x = np.array([*normal(50), 0.0, -0.0, 1.0, -1.0, 1e200, -1e200, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        expected = np.float_power(x, np.full_like(x, exponent))
    np.testing.assert_allclose(cpu.binary("pow", x, np.array(exponent)), expected, rtol=4e-16)
    assert cpu.binary("pow", x, np.array([[exponent]])).shape == (1, len(x))


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((), ()), ((5, 3), ()), ((700,), (0,)), ((37, 300), (1,)), ((300, 37), (0,)), ((3, 4, 5, 6), (0, 2)),
        ((3, 4, 5, 6), (1, 3)), ((2100, 2, 17), (1,)), ((4, 0, 3), (1,)), ((4, 0, 3), (2,)),
    ],
)  # fmt: skip
def test_reduce_in_ascending_order(name, shape, axes):
    x, (step, identity) = normal(*shape) / 8 + 1, REDUCTIONS[name]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    terms = np.moveaxis(x, axes, range(len(axes))).reshape(math.prod(shape[axis] for axis in axes), *kept)
    for view in layouts(np.asarray(x)):
        assert_same_bits(cpu.reduce(name, view, axes), reduce(step, terms, np.full(kept, identity)))


@pytest.mark.parametrize("name", ["sum", "prod"])
@pytest.mark.parametrize(("shape", "axis"), [((50,), 0), ((3, 9, 2), 1), ((4, 40), 0), ((0, 3), 1), ((2, 1), 1)])
def test_accumulate(name, shape, axis):
    for view in layouts(normal(*shape)):
        assert_same_bits(cpu.accumulate(name, view, axis), REDUCTIONS[name][0].accumulate(view, axis))


@pytest.mark.parametrize("shape", [(1,), (5, 1), (3, 7), (2, 3, 129), (70, 300), (0, 4), (4, 0)])
def test_fused_kernels_equal_their_definitions(shape):
    x = normal(*shape) * 30
    if x.size > 100:
        x.reshape(-1, shape[-1])[:4, 5] = [np.nan, np.inf, -np.inf, 1e300]
    with np.errstate(all="ignore"):
        for view in layouts(x):
            for axis in range(x.ndim):
                assert_same_bits(cpu.softmax(view, axis), Kernels.softmax(cpu, x, axis))
                axes = tuple(range(axis, x.ndim))
                for pair in zip(
                    cpu.standardize(view, axes, 1e-5), Kernels.standardize(cpu, x, axes, 1e-5), strict=True
                ):
                    assert_same_bits(*pair)
            assert_same_bits(cpu.affine(view, x[..., :1], np.array(0.1)), x * x[..., :1] + 0.1)
