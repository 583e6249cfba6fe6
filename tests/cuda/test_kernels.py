"""Every CUDA kernel against the CPU. These run on a GPU, and test_without_gpu runs them in the simulator."""

from typing import get_args

import ml_dtypes
import numpy as np
import pytest

from refinterp.oracle.kernels import open_device
from refinterp.oracle.kernels.cuda import gemm, rows, runtime
from refinterp.oracle.kernels.interface import Binary, Reduction, Unary, Window
from refinterp.oracle.kernels.packed import Blocks, Form
from tests import models

pytestmark = pytest.mark.gpu

SPECIAL = np.array([0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 7.0, 40.0, -720.0, 1e-310, 1e300, np.inf, -np.inf, np.nan])
LIBRARY_ULPS = 10  # NVIDIA's float64 functions are good to about 5 ulps (erfc), and so are the CPU's


def normal(*shape, seed=0):
    return models.normal(*shape, seed=seed, dtype=np.float64)


def with_nan(x):
    x.flat[x.size // 2] = np.nan
    return x


@pytest.fixture
def agree(gpu):
    """Asserts that a method gives the CPU's bits, apart from which NaN it is, or else its values to some ulps."""
    cpu = open_device("cpu")

    def compare(method, *arguments, ulps=0, **options):
        with np.errstate(all="ignore"):
            results = [getattr(device, method)(*arguments, **options) for device in (gpu, cpu)]
        for got, expected in zip(*(r if isinstance(r, tuple) else (r,) for r in results), strict=True):
            np.testing.assert_allclose(got, expected, rtol=ulps * 2.0**-52, atol=ulps * 5e-324, strict=True)
            assert np.all((np.signbit(got) == np.signbit(expected)) | np.isnan(got))

    return compare


@pytest.mark.parametrize("name", get_args(Unary))
def test_unary(agree, name):
    agree("unary", name, np.concatenate([SPECIAL, normal(11)]), ulps=0 if name == "sqrt" else LIBRARY_ULPS)


@pytest.mark.parametrize("name", get_args(Binary))
def test_binary(agree, name):
    agree("binary", name, SPECIAL[:, None], SPECIAL, ulps=LIBRARY_ULPS if name == "pow" else 0)


@pytest.mark.parametrize("exponent", [2.0, 3.0])
def test_square_and_cube(agree, exponent):
    agree("binary", "pow", np.concatenate([SPECIAL, normal(11)]), np.asarray(exponent))


STRIDED = {
    "scalar": np.asarray(1.5),
    "empty": normal(2, 0, 3),
    "transposed": normal(2, 3, 4).transpose(2, 0, 1),
    "reversed": normal(3, 5)[::-1, ::-2],
    "broadcast": np.broadcast_to(normal(3, 1), (2, 3, 4)),
    "overlapping": np.lib.stride_tricks.sliding_window_view(normal(6), 3),
}


@pytest.mark.parametrize("x", STRIDED.values(), ids=STRIDED)
def test_any_strides(agree, x):
    agree("unary", "sqrt", x)
    agree("binary", "sub", x, normal(2, *[1] * x.ndim))
    agree("affine", x, normal(*x.shape[-1:]), np.asarray(0.1))
    agree("reduce", "sum", x, tuple(range(x.ndim)))
    for axis in range(x.ndim):
        agree("accumulate", "sum", x, axis)
        agree("softmax", x, axis, ulps=2 * LIBRARY_ULPS)  # an exponential over a sum of them
        agree("standardize", x, (axis,), 1e-5)


@pytest.mark.parametrize("name", get_args(Reduction))
@pytest.mark.parametrize("axes", [(), (0,), (2,), (0, 2), (1, 2)], ids=str)
def test_reduce(agree, name, axes):
    agree("reduce", name, with_nan(normal(3, 4, 9)), axes)
    agree("reduce", name, normal(2, 3, 0), axes)
    agree("reduce", name, np.full((2, 1, 2), -0.0), axes)


@pytest.mark.parametrize("name", ["sum", "prod"])
def test_accumulate(agree, name):
    agree("accumulate", name, with_nan(normal(3, 7, 4)), 1)
    agree("accumulate", name, SPECIAL[1:], 0)


def test_rows_beyond_one_block(agree):
    x = normal(2 * rows.ROWS + 1, 2 * runtime.BLOCK_THREADS + 1)  # in the simulator, a block comes round again
    agree("reduce", "sum", x, (1,))
    agree("softmax", x, 1, ulps=2 * LIBRARY_ULPS)
    agree("standardize", x, (1,), 1e-5)


def test_softmax_of_special_values(agree):
    x = np.array([[1e3, 999, -1e3], [-np.inf, 0, 1], [-np.inf] * 3, [np.inf, 0, 1], [0, np.nan, 1]])
    agree("softmax", x, 1, ulps=2 * LIBRARY_ULPS)


@pytest.mark.parametrize("axes", [(0, 2), (1, 2)], ids=str)
def test_standardize(agree, axes):
    agree("standardize", with_nan(normal(3, 4, 9) + 1e6), axes, 1e-5)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 5), (5, 2)),  # the batch joins the rows
        ((1, 1), (1, 1)),
        ((2, 1, 2, 5), (3, 5, 1)),
        ((2, 0), (0, 3)),
        ((0, 2), (2, 3)),
        ((0, 2, 2), (2, 3)),
    ],
    ids=str,
)
def test_matmul(agree, left, right):
    agree("matmul", normal(*left), normal(*right))


def test_matmul_beyond_one_block(agree):
    """Three tiles with two loads each, with the terms contiguous in one operand and then in the other."""
    a, b = normal(3, gemm.SIDE + 1), normal(gemm.SIDE + 1, 2 * gemm.TILE + 1)
    agree("matmul", a, b)
    agree("matmul", b.T[: gemm.TILE + 1], a.T)


@pytest.mark.parametrize(
    ("left", "right"),
    [(np.float64, np.float32), (np.float16, np.float64), (ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16)],
)
def test_matmul_of_stored_and_strided_operands(agree, left, right):
    a, b = normal(3, 10).astype(left)[::-1, ::2], normal(4, 5).astype(right).T
    agree("matmul", a, b)
    agree("matmul", a, b, absolute=True)


@pytest.mark.parametrize("form", get_args(Form))
def test_matmul_with_a_packed_weight(agree, form):
    codes = np.random.default_rng(0).integers(0, 256, (3, 2, 8), np.uint8)
    agree("packed_matmul", normal(2, 19), Blocks(codes, 4, normal(3, 2), normal(3, 2, seed=1), 19), form)


def test_matmul_of_special_values(agree):
    agree("matmul", SPECIAL[:, None], SPECIAL[None])
    agree("matmul", np.array([[-1e-200]]), np.array([[1e-200]]))  # a padded sum would lose the sign of this zero


def test_products_are_fused_and_affine_is_not(gpu):
    """(1 + e)(1 - e) rounds to 1, so -1 plus that product is -e² only if it is fused."""
    e = 2.0**-30
    assert gpu.matmul(np.array([[-1, 1 + e]]), np.array([[1], [1 - e]])) == -(e**2)
    assert gpu.affine(np.array([1 + e]), np.array([1 - e]), np.array([-1.0])) == 0


WINDOWS = {
    "1-D": ((37,), Window((3,), (1,), (2,), (2,), (37,))),
    "2-D": ((5, 6), Window((3, 2), (2, 1), (1, 2), (1, 0), (3, 5))),
    "3-D": ((3, 2, 3), Window((2, 1, 2), (1, 1, 2), (1, 1, 1), (0, 0, 1), (2, 2, 2))),
    "cropped": ((6,), Window((2,), (1,), (1,), (-2,), (3,))),
    "missing the input": ((2,), Window((2,), (2,), (1,), (3,), (4,))),
    "no output": ((2,), Window((3,), (1,), (1,), (0,), (0,))),
}


@pytest.mark.parametrize(("space", "window"), WINDOWS.values(), ids=WINDOWS)
def test_conv(agree, space, window):
    agree("conv", with_nan(normal(1, 3, *space)), normal(2, 3, *window.kernel), None, window, 1)


@pytest.mark.parametrize("absolute", [False, True])
def test_grouped_conv_with_bias(agree, absolute):
    space, window = WINDOWS["2-D"]
    x, w = normal(2, *space, 4).transpose(0, 3, 1, 2), normal(6, 2, *window.kernel).astype(np.float32)
    agree("conv", x, w, normal(6), window, 2, absolute=absolute)


@pytest.mark.parametrize(("space", "window"), WINDOWS.values(), ids=WINDOWS)
def test_depthwise_conv(agree, space, window):
    x, w = normal(2, 3, *space), normal(6, 1, *window.kernel)
    agree("conv", with_nan(x.copy()), w[:3], None, window, 3)
    agree("conv", x[:, ::-1].astype(np.float32), w.astype(np.float32), normal(6), window, 3, absolute=True)
    agree("conv", x[:1], w[:3].astype(np.float32), normal(3), window, 3)


def test_depthwise_conv_has_a_kernel_of_its_own(gpu, monkeypatch):
    monkeypatch.delitem(runtime.KERNELS, "gemm")
    y = gpu.conv(np.ones((1, 2, 3), np.float32), np.ones((2, 1, 2)), None, Window((2,), (1,), (1,), (1,), (3,)), 2)
    assert y.tolist() == [[[1, 2, 2]] * 2]


def test_conv_with_nothing_to_sum(agree):
    space, window = WINDOWS["cropped"]
    agree("conv", normal(1, 0, *space), normal(2, 0, 2), normal(2), window, 1)
    agree("conv", normal(0, 1, *space), normal(2, 1, 2), normal(2), window, 1)


def test_infinite_weight_on_padding(agree):
    space, window = WINDOWS["missing the input"]
    agree("conv", normal(1, 1, *space), np.array([[[np.inf, 1.0]]]), None, window, 1)
    agree("conv", normal(1, 2, *space), np.array([[[np.inf, 1.0]] * 2] * 2), None, window, 1)


@pytest.mark.parametrize("name", ["sum", "max"])
@pytest.mark.parametrize(("space", "window"), WINDOWS.values(), ids=WINDOWS)
def test_pool(agree, name, space, window):
    agree("pool", name, with_nan(normal(3, 2, *space)).swapaxes(0, 1), window)
