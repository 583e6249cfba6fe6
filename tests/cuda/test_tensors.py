"""A tensor on the device does what the same NumPy array does."""

import ml_dtypes
import numpy as np
import pytest

from refinterp.oracle.kernels.cuda.scalars import ON_FLOATS
from tests.cuda.test_kernels import SPECIAL, normal

pytestmark = pytest.mark.gpu

PICKS = np.array([[2, -1], [0, 2]])

STAYS = {
    "transpose": lambda x: x.transpose(2, 0, 1),
    "reshape of a transpose": lambda x: x.swapaxes(0, 2).reshape(6, -1),
    "slices": lambda x: x[::-1, 1:, ::-2][None, ..., 0],
    "squeeze": lambda x: np.expand_dims(x, (0, 2)).squeeze(0),
    "broadcast": lambda x: np.broadcast_to(x[:, :1], (2, 2, 3, 4)).reshape(-1),
    "tile": lambda x: np.tile(x[:, ::-2], [2, 1, 2]),
    "concatenation": lambda x: np.concatenate([x[:, 1:], np.ones((2, 1, 4), x.dtype), x[:, :0], x[::-1]], -2),
    "gather": lambda x: x[::-1, ::-1][:, PICKS, ...],
    "gather by a scalar": lambda x: x[:, :, np.array(-1), ...],
    "gather along two axes": lambda x: x[np.array([[1], [0]]), PICKS],
    "take": lambda x: x.take(np.array([3, 0], np.int32), -1),
    "take and clip": lambda x: x.take(np.array([-2, 1, 7]), 1, mode="clip"),
    "any along an axis": lambda x: (x.astype(np.float64) > 0).any(1),
    "all along an axis": lambda x: (x.astype(np.float64) == 0)[..., :2].all(axis=-1, keepdims=True),
    "to float32": lambda x: x.astype(np.float32),
    "to float64 and back": lambda x: (x.astype(np.float64) * 0.1).astype(np.float32),
    "where": lambda x: np.where(x.astype(np.float64) > 0, 2.5, x[0, 0].astype(np.float64)),
}
IS_FETCHED = {
    "mask": lambda x: x[x > 0],
    "separate indices": lambda x: x[PICKS[1] // 2, :, PICKS[0]],
    "element": lambda x: x[1, 2, 3],
    "sort": lambda x: np.sort(x, axis=1),
    "method": lambda x: x.argmax(1),
    "to integers": lambda x: x.astype(np.int8),
    "to float16": lambda x: x.astype(np.float16),
    "reduction by a ufunc": lambda x: np.logical_or.reduce(x != 0, 1),
    "root": lambda x: abs(x) ** 0.5,
    "as a keyword": lambda x: np.ones(x.shape).sum(where=x != 0),
    "nested": lambda x: np.stack([x, x]),
    "list": lambda x: np.array(list(x[0, 0])),
}


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
    if expected.dtype.kind == "f":
        assert np.all((np.signbit(got) == np.signbit(expected)) | np.isnan(got))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.bool_])
@pytest.mark.parametrize("function", STAYS.values(), ids=STAYS)
def test_what_stays_on_the_device(gpu, on_device, function, dtype):
    x = np.maximum(normal(2, 3, 4), 0).astype(dtype)
    result = function(on_device(x))
    assert gpu.resident.holds(result)
    assert_same(gpu.resident.fetch(result), function(x))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("function", IS_FETCHED.values(), ids=IS_FETCHED)
def test_what_numpy_does_on_the_host(on_device, function, dtype):
    x = normal(2, 3, 4).astype(dtype)
    result, expected = function(on_device(x)), function(x)
    assert type(result) is type(expected)
    assert_same(result, expected)


@pytest.mark.parametrize("ufunc", [*ON_FLOATS, np.add, np.subtract, np.multiply, np.divide, np.sqrt], ids=str)
def test_exact_functions(gpu, on_device, ufunc):
    values = np.concatenate([SPECIAL, [0.5, 1.5, -0.2]])
    others = [values[::3, None]] * (ufunc.nin - 1)
    result = ufunc(on_device(values), *others)
    assert gpu.resident.holds(result)
    with np.errstate(all="ignore"):
        assert_same(gpu.resident.fetch(result), ufunc(values, *others))


def test_logic(gpu, on_device):
    a, b = np.array([True, False]), np.array([[True], [False]])
    result = (~on_device(a) & b) | (a & ~on_device(b))
    assert gpu.resident.fetch(result).tolist() == [[False, True], [True, False]]
    assert on_device(a).any() and on_device(a)[::-1].any() and not on_device(a)[1:].any()
    assert on_device(a)[:1].all() and not on_device(a).all()


def test_float32_arithmetic_keeps_its_type(on_device):
    x = normal(5).astype(np.float32)
    assert_same(on_device(x) * 0.1, x * 0.1)


def test_rounding_to_float32(gpu, on_device):
    x = np.array([1 + 2.0**-24, 1 + 3 * 2.0**-24, 1e39, -1e-46, 1e-44, np.nan])
    expected = np.array([1, 1 + 2.0**-22, np.inf, -0.0, 7 * 2.0**-149, np.nan], np.float32)
    assert_same(gpu.resident.fetch(on_device(x).astype(np.float32)), expected)


def test_a_narrow_float_keeps_its_type_through_a_copy(gpu):
    x = normal(3, 4).astype(ml_dtypes.bfloat16)
    assert_same(gpu.resident.fetch(gpu.resident.adopt(x).T.reshape(-1)), x.T.reshape(-1))


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_bounds_reaches_no_kernel(on_device, index):
    with pytest.raises(IndexError):
        on_device(normal(3, 2))[np.array([0, index])]


WRITES = {
    "assignment": lambda x: x.__setitem__(0, 1.0),
    "in place": lambda x: x.__iadd__(1.0),
    "at": lambda x: np.add.at(x, [0], 1.0),
    "method": lambda x: x.fill(1.0),
    "through an array": lambda x: np.asarray(x).fill(1.0),
    "through a function": lambda x: np.copyto(x, 1.0),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_it_refuses_to_be_written_to(on_device, write):
    x = on_device(np.zeros(3))
    with pytest.raises((TypeError, ValueError, AttributeError)):
        write(x)
    assert x.tolist() == [0, 0, 0]
