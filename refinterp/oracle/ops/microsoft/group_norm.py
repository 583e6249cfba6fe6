"""The group normalisations of diffusion models, with their skip connection and their SiLU."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step
from refinterp.oracle.ops.microsoft.normalization import bound_of_total, carried_through, rounding_of_total, total
from refinterp.oracle.ops.microsoft.parts import Part, channels_back, channels_in_front, require_shape
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.normalization import Rows, groups_of, row_bounds

_SILU = Part("Swish", {"alpha": 1.0})


def _terms(x: Tensor, skip: Tensor | None, bias: Tensor | None, channels_last: int) -> list[Tensor]:
    """What is added up, with the channels in front."""
    if x.ndim != 4:
        raise InvalidNode(f"X must have four axes, but has the shape {list(x.shape)}")
    front = channels_in_front(x, channels_last)
    batch, channels = front.shape[:2]
    require_shape("skip", skip, x.shape, (batch, 1, 1, channels), (batch, channels))
    require_shape("bias", bias, (channels,))
    terms = [front]
    if skip is not None:
        is_whole = skip.shape == x.shape
        terms.append(channels_in_front(skip, channels_last) if is_whole else skip.reshape(batch, channels, 1, 1))
    return terms if bias is None else [*terms, bias.reshape(-1, 1, 1)]


def _rows(x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float, groups: int, **_: Any) -> Rows:
    return groups_of(x, gamma, beta, epsilon=epsilon, num_groups=groups, stash_type=TensorProto.FLOAT)


def _bound(step: Step) -> Bounds:
    last = step.attributes["channels_last"]
    terms = _terms(step.input(0), step.input(3), step.input(4), last)
    x, error = total(terms), rounding_of_total(terms, step.unit) * (len(terms) > 1)
    rows = _rows(x, step.input(1), step.input(2), **step.attributes)
    z = rows.normalize()[0]
    of_z = row_bounds(rows, replace(step, outputs=[z]))[0].plus(carried_through(rows, error.reshape(z.shape))[0])
    of_y = _SILU.following(step, z, of_z) if step.attributes["activation"] else of_z
    errors = (np.broadcast_to(e, z.shape).reshape(x.shape) for e in (of_y.limit, of_y.own_error, of_y.shared_error))
    limit, noise, drift = (channels_back(e, last) for e in errors)
    return [Bound(limit, noise, drift, of_y.lean), bound_of_total(channels_back(error, last))]


@vendor("SkipGroupNorm", allowance=Rule("normalisation", _bound), outputs=("Y", "S"))
def skip_group_norm(
    X: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
    groups: int,
) -> tuple[Tensor, Tensor]:
    x = channels_back(total(_terms(X, skip, bias, channels_last)), channels_last)
    return group_norm(
        x, gamma, beta, activation=activation, channels_last=channels_last, epsilon=epsilon, groups=groups
    ), x


@vendor("GroupNorm", allowance=Rule("normalisation", _bound))
def group_norm(
    X: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
    groups: int,
) -> Tensor:
    if activation not in (0, 1):
        raise InvalidNode(f"activation must be 0 or 1, not {activation}")
    [x] = _terms(X, None, None, channels_last)
    z = _rows(x, gamma, beta, epsilon=epsilon, groups=groups).normalize()[0].reshape(x.shape)
    return channels_back(_SILU(z) if activation else z, channels_last)
