"""Operators of the user's own."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import refinterp.oracle.ops  # noqa: F401  (registers the operators, so that the user's come later and win)
from refinterp.errors import BadInput
from refinterp.model.dtypes import FLOAT32, FLOAT64, is_float, precision
from refinterp.model.graph import canonical_domain
from refinterp.model.values import Data, Tensor, Typed, map_tensors, widen
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step, exact
from refinterp.oracle.context import Context
from refinterp.oracle.registry import REFUSED, newest_opsets, operator

REGISTRATIONS: dict[tuple[str, str], Callable[[], None]] = {}
"""By domain and name, a call that repeats the registration in another process."""


def register_operator(
    domain: str, name: str, function: Callable[..., Any], *, ulps: float = 0, absolute: float = 0
) -> None:
    """Teach the oracle an operator of your own domain, at every version of that domain.

    It holds for this process, and for the workers that `--jobs` and `--scheduler` use.

    `function` gets the node's inputs, floats in float64, and its attributes as keywords. It returns an array, or a
    tuple of them. A float64 result is declared with the type of the first float input, or else as float32.

    A target's float results may be off by `ulps` units in the last place of that type, plus `absolute`. With neither,
    they must equal the function's once rounded. Registering a name again replaces the earlier function.
    """
    if canonical_domain(domain) in newest_opsets():
        raise BadInput(f"can't register {name!r} in ONNX's own domain {domain!r}; use a domain like 'com.example'")
    if not callable(function) or not all(0 <= amount < math.inf for amount in (ulps, absolute)):
        raise BadInput(f"{domain}.{name} needs a function, and finite ulps and absolute that are not negative")

    def run(*inputs: Data, ctx: Context, **attributes: Any) -> tuple[Data, ...]:
        declared = next((t for t in ctx.input_types if t is not None and is_float(t)), FLOAT32)
        returned = function(*(map_tensors(_protected, x) for x in inputs), **attributes)
        results = map(np.asarray, returned if isinstance(returned, tuple) else (returned,))
        return tuple(Typed(x, declared) if x.dtype == FLOAT64 else x for x in results)

    def bound(step: Step) -> Bounds:
        return [
            Bound(np.abs(widen(x)) * (2 * ulps * precision(dtype).unit) + absolute) if is_float(dtype) else Bound()
            for x, dtype in zip(step.outputs, step.output_types, strict=True)
        ]

    rule = Rule("elementwise", bound) if ulps or absolute else exact
    operator(name, versions=(1,), allowance=rule, domain=domain)(run)
    REGISTRATIONS[domain, name] = partial(register_operator, domain, name, function, ulps=ulps, absolute=absolute)
    REFUSED.pop((domain, name), None)


def _protected(x: Tensor) -> Tensor:
    """Other nodes read the same array, so a function that writes to it must fail."""
    view = x.view()
    view.flags.writeable = False
    return view
