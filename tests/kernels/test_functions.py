import mpmath
import numpy as np
import pytest

from refinterp.oracle.kernels.cpu import CpuKernels
from tests.kernels.plain import assert_same_bits

cpu = CpuKernels()
OWN = {"exp": mpmath.exp, "tanh": mpmath.tanh, "erf": mpmath.erf, "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x))}
LIMITS = {"exp": (0.0, np.inf), "tanh": (-1.0, 1.0), "erf": (-1.0, 1.0), "sigmoid": (0.0, 1.0)}


def worst_error_in_ulps(name, function, x):
    with mpmath.workprec(120):
        exact = [function(mpmath.mpf(float(value))) for value in x]
        pairs = zip(cpu.unary(name, x), exact, strict=True)
        return max(abs(float(got) - value) / float(np.spacing(abs(float(value)))) for got, value in pairs)


@pytest.mark.parametrize("name", OWN)
def test_within_two_ulps_over_the_whole_range(name):
    rng = np.random.default_rng(0)
    seams = np.array([0.625, 1.0, 6.0, 20.0, np.log(2) / 2, 708.39, 709.78])
    sizes = np.concatenate([
        rng.uniform(0, 2, 500), rng.uniform(0, 40, 300), rng.uniform(0, 709, 100), 10 ** rng.uniform(-323, 0, 100),
        seams, np.nextafter(seams, 0), np.nextafter(seams, np.inf),
    ])  # fmt: skip
    subnormal_results = rng.uniform(-750, -708, 100)
    assert worst_error_in_ulps(name, OWN[name], np.concatenate([sizes, -sizes, subnormal_results])) <= 2


@pytest.mark.parametrize("name", OWN)
def test_tails_infinities_and_nan(name):
    far = np.array([746.0, 1e4, 1e10, 1e19, 3.4e38, 1e308, np.inf] * 3)
    low, high = LIMITS[name]
    assert_same_bits(cpu.unary(name, -far), np.full_like(far, low))
    assert_same_bits(cpu.unary(name, far), np.full_like(far, high))
    payloads = np.array([0x7FF8 << 48, 0xFFF8 << 48, (0x7FF8 << 48) + 0xABC, (1 << 64) - 1] * 5, np.uint64)
    assert np.isnan(cpu.unary(name, payloads.view(np.float64))).all()


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_odd_functions_keep_the_sign_of_zero(name):
    assert_same_bits(cpu.unary(name, np.array([0.0, -0.0])), [0.0, -0.0])


@pytest.mark.parametrize(
    "name",
    [
        "expm1",
        "log",
        "log1p",
        "sqrt",
        "erfc",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "asinh",
        "acosh",
        "atanh",
    ],
)
def test_each_name_is_its_function(name):
    x = np.linspace(0.01, 0.99, 20) + (name == "acosh")
    assert worst_error_in_ulps(name, getattr(mpmath, name), x) <= 4
