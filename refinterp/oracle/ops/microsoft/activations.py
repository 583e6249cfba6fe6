"""Gelu and its relatives."""

from dataclasses import replace

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Bounds, Rule, Step
from refinterp.oracle.ops.activations import by_gelu, by_sigmoid, gelu, swish
from refinterp.oracle.ops.microsoft.schemas import vendor


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    if not x.ndim or bias.shape != x.shape[-1:]:
        raise InvalidNode(f"a bias of shape {list(bias.shape)} does not fit the last axis of {list(x.shape)}")
    return k.add(x, bias)


def _as_gelu(approximate: str) -> Rule:
    """The standard operator's allowance. It is 8 u of the gate's input or more, and rounding that input costs 1.2 u."""

    def bound(step: Step) -> Bounds:
        x = _biased(step.input(0), step.input(1))
        assert by_gelu.bound is not None
        return by_gelu.bound(replace(step, inputs=[x], attributes={"approximate": approximate}))

    return replace(by_gelu, bound=bound)


@vendor("Gelu", allowance=_as_gelu("none"))
def plain_gelu(x: Tensor) -> Tensor:
    return gelu(x, approximate="none")


@vendor("BiasGelu", allowance=_as_gelu("none"))
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return gelu(_biased(x, bias), approximate="none")


@vendor("FastGelu", allowance=_as_gelu("tanh"))
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The document prints the constants to six digits, which moves the result by less than its allowance."""
    return gelu(_biased(x, bias), approximate="tanh")


@vendor("QuickGelu", allowance=by_sigmoid)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)
