"""Prints the coefficients in refinterp/oracle/kernels/cpu/native/functions.py, lowest power first."""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60
Function = Callable[[mp.mpf], mp.mpf]


def fit(name: str, function: Function, weight: Function, low: float, high: float, terms: int) -> None:
    """Weighted least squares at Chebyshev nodes. Each coefficient is rounded before the next ones are fitted."""
    nodes = [(low + high + (high - low) * mp.cospi(mp.mpf(2 * i + 1) / 160)) / 2 for i in range(80)]
    weights, left = [weight(t) for t in nodes], [function(t) * weight(t) for t in nodes]
    coefficients = []
    for power in range(terms):
        basis = mp.matrix([[w * t**p for p in range(power, terms)] for t, w in zip(nodes, weights, strict=True)])
        coefficients.append(float(mp.lu_solve(basis.T * basis, basis.T * mp.matrix(left))[0]))
        left = [value - coefficients[-1] * basis[row, 0] for row, value in enumerate(left)]
    print(f"{name} = {tuple(coefficients)}  # error {float(max(map(abs, left))):.0e}")


def erfc_scaled(t: mp.mpf) -> mp.mpf:
    x = 1 / (t + 0.25) - 2.5
    return mp.erfc(x) * mp.exp(x * x)


if __name__ == "__main__":
    fit("_EXP", lambda r: (mp.exp(r) - 1 - r) / r**2, lambda r: r**2, -0.347, 0.347, 10)
    fit("_TANH", lambda s: (mp.tanh(mp.sqrt(s)) / mp.sqrt(s) - 1) / s, lambda s: s, 0, 0.625**2, 11)
    fit("_ERF", lambda s: mp.erf(mp.sqrt(s)) / mp.sqrt(s) - 1, lambda s: 1, 0, 1, 12)
    fit("_ERFC", erfc_scaled, lambda t: mp.exp(-((1 / (t + 0.25) - 2.5) ** 2)), 1 / 8.5 - 0.25, 1 / 3.5 - 0.25, 11)
