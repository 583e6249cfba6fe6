"""Every transcendental operator and activation against mpmath, over the whole range of float64."""

import mpmath as mp
import numpy as np
import pytest

from tests.models import evaluate

INF, NAN = np.inf, np.nan
_rng = np.random.default_rng(0)
_SIZES = np.concatenate([10.0 ** _rng.uniform(-300, 300, 30), 10.0 ** _rng.uniform(-17, 3, 40), [5e-324, 1e308]])
_TAILS = np.concatenate([_rng.uniform(0, 6, 40), _rng.uniform(6, 40, 30), _rng.uniform(690, 750, 20)])
_NEAR_ONE = 1 + np.outer([-1, 1], 2.0 ** -_rng.uniform(1, 52, 12)).ravel()
_POSITIVE = np.concatenate([_SIZES, _TAILS, _NEAR_ONE, np.pi / 2 * np.arange(1, 5)])
POINTS = np.concatenate([[0.0], _POSITIVE, -_POSITIVE])


def tamed(x):
    """Beyond this nothing changes in float64, and mpmath is slow."""
    return max(min(x, 2000), -2000)


def sigmoid(x):
    return 1 / (1 + mp.exp(-tamed(x)))


def softplus(x):
    return x if x > 2000 else mp.log1p(mp.exp(tamed(x)))


def gelu(x):
    return x * mp.erfc(-tamed(x) / mp.sqrt(2)) / 2


def elu(x, alpha):
    return x if x > 0 else alpha * mp.expm1(tamed(x))


# The operator, its attributes, its definition, and its values at -inf and +inf.
FUNCTIONS = [
    ("Exp", {}, lambda x: mp.exp(tamed(x)), 0, INF),
    ("Expm1", {}, lambda x: mp.expm1(tamed(x)), -1, INF),
    ("Log", {}, mp.log, NAN, INF),
    ("Log1p", {}, mp.log1p, NAN, INF),
    ("Sqrt", {}, mp.sqrt, NAN, INF),
    ("Erf", {}, lambda x: mp.erf(tamed(x)), -1, 1),
    ("Sin", {}, mp.sin, NAN, NAN),
    ("Cos", {}, mp.cos, NAN, NAN),
    ("Tan", {}, mp.tan, NAN, NAN),
    ("Asin", {}, mp.asin, NAN, NAN),
    ("Acos", {}, mp.acos, NAN, NAN),
    ("Atan", {}, mp.atan, -np.pi / 2, np.pi / 2),
    ("Sinh", {}, lambda x: mp.sinh(tamed(x)), -INF, INF),
    ("Cosh", {}, lambda x: mp.cosh(tamed(x)), INF, INF),
    ("Tanh", {}, lambda x: mp.tanh(tamed(x)), -1, 1),
    ("Asinh", {}, mp.asinh, -INF, INF),
    ("Acosh", {}, mp.acosh, NAN, INF),
    ("Atanh", {}, mp.atanh, NAN, NAN),
    ("Sigmoid", {}, sigmoid, 0, 1),
    ("Softplus", {}, softplus, 0, INF),
    ("Softsign", {}, lambda x: x / (1 + abs(x)), -1, 1),
    ("Mish", {}, lambda x: x * mp.tanh(tamed(softplus(x))), 0, INF),
    ("Swish", {}, lambda x: x * sigmoid(x), 0, INF),
    ("Swish", {"alpha": -0.5}, lambda x: x * sigmoid(-x / 2), -INF, 0),
    ("Gelu", {}, gelu, 0, INF),
    ("Elu", {"alpha": 1.5}, lambda x: elu(x, 1.5), -1.5, INF),
    ("Selu", {"alpha": 1.5, "gamma": 0.75}, lambda x: 0.75 * elu(x, 1.5), -1.125, INF),
    ("Celu", {"alpha": 3.0}, lambda x: 3 * elu(x / 3, 1), -3, INF),
    ("LeakyRelu", {"alpha": 0.375}, lambda x: max(x, 0.375 * x), -INF, INF),
    ("HardSigmoid", {"alpha": 0.25}, lambda x: max(0, min(1, x / 4 + 0.5)), 0, 1),
    ("HardSwish", {}, lambda x: x * max(0, min(1, (x + 3) / 6)), 0, INF),
]


def exactly(function, *columns):
    with mp.workprec(120):
        values = [function(*map(mp.mpf, row)) for row in zip(*(column.tolist() for column in columns), strict=True)]
        return np.array([float(value.real) if value.imag == 0 else NAN for value in map(mp.mpc, values)])


def assert_within(ulps, got, expected):
    """A factor that is subnormal has lost digits, so results that small are compared absolutely."""
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    allowed = (ulps * np.spacing(np.abs(np.where(finite, expected, 0))))[finite] + 1e-320
    np.testing.assert_array_less(np.abs(got[finite] - expected[finite]) / allowed, 1.001)


@pytest.mark.parametrize(("name", "attributes", "definition", "lowest", "highest"), FUNCTIONS)
def test_within_a_few_ulps(name, attributes, definition, lowest, highest):
    got = evaluate(name, np.append(POINTS, [-INF, INF, NAN]), opset=29, **attributes)
    assert_within(5, got, np.append(exactly(definition, POINTS), [lowest, highest, NAN]))


def test_gelu_by_tanh():
    """Its tail is exp(2z) of a z that takes several roundings, so those count |2z| times."""

    def twice_z(x):
        return 2 * mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3)

    got = evaluate("Gelu", POINTS, opset=20, approximate="tanh")
    ulps = 5 + 4 * np.clip(-exactly(twice_z, POINTS), 0, 750)
    assert_within(ulps, got, exactly(lambda x: x * sigmoid(twice_z(x)), POINTS))


@pytest.mark.parametrize(("name", "gate"), [("GeGLU", gelu), ("SwiGLU", lambda x: x * sigmoid(x))])
def test_gated_units(name, gate):
    values = _rng.uniform(-1, 1, POINTS.shape)
    assert_within(6, evaluate(name, POINTS, values, opset=29), exactly(lambda a, b: gate(a) * b, POINTS, values))


def test_pow():
    bases = np.concatenate([_POSITIVE, _NEAR_ONE, -_TAILS, -_TAILS])
    exponents = np.concatenate(
        [_rng.uniform(-3, 3, _POSITIVE.size), 1 / (_NEAR_ONE - 1), _rng.integers(-9, 9, _TAILS.size), _TAILS]
    )
    assert_within(2, evaluate("Pow", bases, exponents), exactly(mp.power, bases, exponents))
    special = evaluate("Pow", np.array([NAN, 1, 0, -INF, 0.5]), np.array([0, NAN, -1, 3, INF]))
    np.testing.assert_array_equal(special, [1, 1, INF, -INF, 0])


def test_sums_of_exponentials_neither_overflow_nor_lose_early_terms():
    x = np.array([-INF, -INF, -2000, -2001, -40, 3, 2.5, 900, 900, -5, 899])
    expected = exactly(lambda n: mp.log(mp.fsum(map(mp.exp, x[: int(n)].tolist()))), np.arange(1, 12))
    assert_within(4, evaluate("LogCumSumExp", x, opset=29), expected)
    assert_within(4, evaluate("ReduceLogSumExp", x), expected[-1:])
    special = evaluate("LogCumSumExp", np.array([0, INF, INF, -INF, NAN, INF]), opset=29)
    np.testing.assert_array_equal(special, [0, INF, INF, INF, NAN, NAN])
