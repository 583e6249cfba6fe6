"""The optimisers of ai.onnx.preview.training."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import by_sensitivity
from refinterp.oracle.registry import REFUSED, operator

DOMAIN = "ai.onnx.preview.training"
REFUSED[DOMAIN, "Gradient"] = "it differentiates the graph around it, so it is not a function of its own inputs"

_optimiser = partial(operator, domain=DOMAIN, versions=(1,), allowance=by_sensitivity)


def _update_each(update: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], roles: int) -> tuple[Tensor, ...]:
    """Inputs and outputs list all the optimised tensors, then all their gradients, and so on for each role."""
    count, extra = divmod(len(inputs), roles)
    if extra:
        raise InvalidNode(f"it needs {roles} inputs for each optimised tensor, but has {len(inputs)}")
    return tuple(chain(*zip(*(update(*inputs[index::count]) for index in range(count)), strict=True)))


def _blend(a: k.Operand, x: Tensor, b: k.Operand, y: Tensor) -> Tensor:
    return k.add(k.mul(a, x), k.mul(b, y))


def _descend(x: Tensor, rate: Tensor, direction: Tensor, squares: Tensor, epsilon: float) -> Tensor:
    return k.sub(x, k.div(k.mul(rate, direction), k.add(k.sqrt(squares), epsilon)))


@_optimiser("Adagrad")
def adagrad(
    rate: Tensor, count: Tensor, *inputs: Tensor, decay_factor: float, epsilon: float, norm_coefficient: float
) -> tuple[Tensor, ...]:
    rate = k.div(rate, k.add(1.0, k.mul(count, decay_factor)))

    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> Sequence[Tensor]:
        gradient = _blend(norm_coefficient, x, 1.0, gradient)
        squares = k.add(squares, k.mul(gradient, gradient))
        return _descend(x, rate, gradient, squares, epsilon), squares

    return _update_each(update, inputs, 3)


@_optimiser("Adam")
def adam(
    rate: Tensor,
    count: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Tensor, ...]:
    if count.item() > 0:
        rate = k.div(k.mul(rate, k.sqrt(k.sub(1.0, k.power(beta, count)))), k.sub(1.0, k.power(alpha, count)))

    def update(x: Tensor, gradient: Tensor, velocity: Tensor, squares: Tensor) -> Sequence[Tensor]:
        gradient = _blend(norm_coefficient, x, 1.0, gradient)
        velocity = _blend(alpha, velocity, 1 - alpha, gradient)
        squares = _blend(beta, squares, 1 - beta, k.mul(gradient, gradient))
        return k.mul(1 - norm_coefficient_post, _descend(x, rate, velocity, squares, epsilon)), velocity, squares

    return _update_each(update, inputs, 4)


@_optimiser("Momentum")
def momentum(
    rate: Tensor, count: Tensor, *inputs: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Tensor, ...]:
    if mode not in ("standard", "nesterov"):
        raise InvalidNode(f"mode {mode!r} is not defined")

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> Sequence[Tensor]:
        gradient = _blend(norm_coefficient, x, 1.0, gradient)
        velocity = _blend(alpha, velocity, beta if count.item() > 0 else 1.0, gradient)
        direction = _blend(alpha, velocity, 1.0, gradient) if mode == "nesterov" else velocity
        return k.sub(x, k.mul(rate, direction)), velocity

    return _update_each(update, inputs, 3)
