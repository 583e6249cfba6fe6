"""Mixtures of experts. Each token goes through the feed-forward networks that its router ranks highest."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.values import Tensor
from refinterp.oracle import kernels
from refinterp.oracle.allowances.rules import Edge, Rule, Step, by_sensitivity
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.activations import gelu, relu, swish
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.registry import Stored

TANH_GELU = Reading(
    "MoE, QMoE",
    'Which function is the activation "gelu"?',
    default="the one with erf",
    alternative="the approximation with tanh",
)
LAST_EXPERT = Reading(
    "MoE, QMoE",
    "Which of two experts with equal scores gets a token's last place?",
    default="the first, as in TopK",
    alternative="the last",
)

Activation: TypeAlias = Literal["relu", "gelu", "silu", "swiglu", "identity", "relu2", "geglu"]


@dataclass(frozen=True)
class Layer:
    """One linear layer of every expert."""

    shape: tuple[int, ...]
    """The experts, the outputs and the inputs."""
    multiply: Callable[[Tensor, int], Tensor]
    bias: Tensor | None

    def __call__(self, x: Tensor, expert: int) -> Tensor:
        y = self.multiply(x, expert)
        return y if self.bias is None else kernels.add(y, self.bias[expert])

    def require(self, name: str, *shape: int) -> None:
        if self.shape != shape:
            raise InvalidNode(f"{name} must have weights of shape {list(shape)}, but they hold {list(self.shape)}")
        if self.bias is not None and self.bias.shape != shape[:2]:
            raise InvalidNode(f"the bias of {name} must have shape {list(shape[:2])}, not {list(self.bias.shape)}")


@dataclass(frozen=True)
class Gate:
    """What lies between an expert's two layers."""

    kind: Activation
    alpha: float
    beta: float
    fusion: int
    limit: float | None
    limits_afterwards: int

    @property
    def is_fused(self) -> bool:
        return self.kind in ("swiglu", "geglu") and self.fusion != 0

    def require(self, has_fc3: bool) -> None:
        if self.fusion not in (0, 1, 2) or (self.limits_afterwards and self.kind != "swiglu"):
            raise InvalidNode("swiglu_fusion must be 0, 1 or 2, and swiglu_limit_after_activation needs swiglu")
        if self.is_fused and has_fc3:
            raise InvalidNode(f"a fused {self.kind} takes no fc3")
        if self.kind in ("swiglu", "geglu") and not (self.is_fused or has_fc3):
            raise UnsupportedOperator(f"{self.kind} with neither fc3 nor swiglu_fusion has no documented meaning")

    def __call__(self, g: Tensor, linear: Tensor | None, ctx: Context) -> Tensor:
        if self.is_fused:
            g, linear = (g[:, 0::2], g[:, 1::2]) if self.fusion == 1 else np.split(g, 2, 1)
        if self.kind == "swiglu" and linear is not None:
            limit = math.inf if self.limit is None else self.limit
            g = swish(g if self.limits_afterwards else np.minimum(g, limit), alpha=self.alpha)
            g = np.minimum(g, limit) if self.limits_afterwards else g
            return kernels.mul(g, kernels.add(np.clip(linear, -limit, limit), self.beta))
        g = self._plain(g, ctx)
        return g if linear is None else kernels.mul(g, linear)

    def _plain(self, x: Tensor, ctx: Context) -> Tensor:
        match self.kind:
            case "relu":
                return relu(x)
            case "relu2":
                return kernels.mul(relu(x), relu(x))
            case "silu":
                return swish(x, alpha=1.0)
            case "gelu" | "geglu":
                return gelu(x, approximate="tanh" if self.kind == "geglu" or ctx.takes(TANH_GELU) else "none")
            case "identity":
                return x
        raise InvalidNode(f"activation_type can't be {self.kind!r}")


def _route(logits: Tensor, given: Tensor | None, count: int, normalize: int, ctx: Context) -> tuple[Tensor, Tensor]:
    """The experts of each token, and their weights: the softmax over all experts, unless weights are `given`."""
    if not 1 <= count <= logits.shape[1]:
        raise InvalidNode(f"k must lie in [1, {logits.shape[1]}], not {count}")
    if given is not None and given.shape != logits.shape:
        raise InvalidNode(f"router_weights must have shape {list(logits.shape)}, not {list(given.shape)}")
    first = np.argsort(-logits, 1, kind="stable")[:, :count]
    last = logits.shape[1] - 1 - np.argsort(-logits[:, ::-1], 1, kind="stable")[:, :count]
    chosen = last if (np.sort(first) != np.sort(last)).any() and ctx.takes(LAST_EXPERT) else first
    weights = np.take_along_axis(kernels.softmax(logits, 1) if given is None else given, chosen, 1)
    return chosen, kernels.div(weights, kernels.reduce("sum", weights, 1)) if normalize else weights


def mixture(
    x: Tensor,
    logits: Tensor,
    given: Tensor | None,
    layers: tuple[Layer, Layer, Layer | None],
    gate: Gate,
    routing: tuple[int, int, int],
    ctx: Context,
) -> Tensor:
    (fc1, fc2, fc3), (count, normalize, is_sparse) = layers, routing
    if is_sparse:
        raise UnsupportedOperator("the oracle lacks the sparse mixer, which the documents don't define")
    if x.ndim not in (2, 3) or logits.ndim != 2 or len(logits) != math.prod(x.shape[:-1]):
        raise InvalidNode(f"router_probs {list(logits.shape)} must have a row for each token of {list(x.shape)}")
    experts, hidden, inner = logits.shape[1], x.shape[-1], fc2.shape[2]
    gate.require(fc3 is not None)
    fc1.require("fc1", experts, inner * (2 if gate.is_fused else 1), hidden)
    fc2.require("fc2", experts, hidden, inner)
    if fc3:
        fc3.require("fc3", experts, inner, hidden)
    tokens = x.reshape(len(logits), hidden)
    chosen, weights = _route(logits, given, count, normalize, ctx)
    results = np.empty((*chosen.shape, hidden))
    for expert in np.unique(chosen).tolist():
        rows, places = np.nonzero(chosen == expert)
        some = tokens[rows]
        results[rows, places] = fc2(gate(fc1(some, expert), fc3(some, expert) if fc3 else None, ctx), expert)
    return kernels.matmul(weights[:, None], results).reshape(x.shape)


def _dense(weights: Tensor, bias: Tensor | None) -> Layer:
    if weights.ndim != 3:
        raise InvalidNode(f"the weights of experts must have rank 3, not shape {list(weights.shape)}")
    return Layer(weights.shape, lambda x, expert: kernels.matmul(x, weights[expert].T), bias)


def by_experts(*positions: int) -> Rule:
    """`positions` are those of the weights among the inputs. A near-tie of the router amplifies any error."""

    def products(step: Step) -> int:
        weights = [step.inputs[at] for at in positions if at < len(step.inputs) and step.inputs[at] is not None]
        inner = weights[0].shape[1] // (2 if step.attributes["swiglu_fusion"] and len(weights) == 2 else 1)
        return int(step.attributes["k"] * (inner + sum(x.shape[1] for x in weights[::2])))

    return replace(by_sensitivity, edge=Edge.ORDER, products=products)


@vendor("MoE", allowance=by_experts(2, 4, 6), outputs=("output",))
def moe(
    input: Tensor,
    router_probs: Tensor,
    fc1_experts_weights: Stored,
    fc1_experts_bias: Tensor | None,
    fc2_experts_weights: Stored,
    fc2_experts_bias: Tensor | None = None,
    fc3_experts_weights: Stored | None = None,
    fc3_experts_bias: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: Activation = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    ctx: Context,
) -> Tensor:
    """`router_probs` holds logits. With fc3, its result multiplies the activated one of fc1, as in Mixtral."""
    if fc3_experts_weights is None and fc3_experts_bias is not None:
        raise InvalidNode("fc3 has a bias, but no weights")
    fc1, fc2 = _dense(fc1_experts_weights, fc1_experts_bias), _dense(fc2_experts_weights, fc2_experts_bias)
    fc3 = None if fc3_experts_weights is None else _dense(fc3_experts_weights, fc3_experts_bias)
    gate = Gate(
        activation_type, activation_alpha, activation_beta, swiglu_fusion, swiglu_limit, swiglu_limit_after_activation
    )
    routing = k, normalize_routing_weights, use_sparse_mixer
    return mixture(input, router_probs, None, (fc1, fc2, fc3), gate, routing, ctx)
