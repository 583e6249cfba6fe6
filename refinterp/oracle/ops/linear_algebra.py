"""Matrix products and determinants. With `absolute`, a product gives the Σ|terms| that its allowance needs."""

import math
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Step, by_sensitivity
from refinterp.oracle.allowances.sums import equal_terms, sum_of_products
from refinterp.oracle.ops.broadcasting import require_fit, require_same_shape
from refinterp.oracle.ops.integers import like, numeric_operator, operand_for
from refinterp.oracle.registry import Stored, operator


def _row_length(step: Step) -> int:
    return int(step.inputs[0].shape[-1])


@numeric_operator(
    "MatMul", versions=(1, 9, 13), allowance=sum_of_products(_row_length, lambda step: equal_terms(*step.inputs))
)
def matmul(a: Stored, b: Stored, *, absolute: bool = False) -> Tensor:
    """As in NumPy, a vector is a row on the left and a column on the right."""
    if not (a.ndim and b.ndim):
        raise InvalidNode("scalars have no matrix product")
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    batch = left.shape[:-2] if right.ndim == 2 else np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    require_size((*batch, left.shape[-2], right.shape[-1]))
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return k.matmul(left, right, absolute=absolute).reshape(batch + a.shape[-2:-1] + columns)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else k.mul(x, operand_for(x, factor))


def gemm_terms(step: Step) -> int:
    return int(step.inputs[1].shape[1 if step.attributes["transB"] else 0]) + 1


@numeric_operator("Gemm", versions=(29,), allowance=sum_of_products(gemm_terms))
def gemm(
    a: Stored,
    b: Stored,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    absolute: bool = False,
) -> Tensor:
    if b.ndim != 2:
        raise InvalidNode(f"B must be a matrix, but has shape {list(b.shape)}")
    product = matmul(a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b, absolute=absolute)
    y = _scaled(product, abs(alpha) if absolute else alpha)
    if c is not None:
        require_fit(c, y.shape)
        if beta != 0:
            y = k.add(y, np.abs(_scaled(c, beta)) if absolute else _scaled(c, beta))
    return like(y, a)


@numeric_operator("Gemm", versions=(1, 6, 7, 9, 11, 13), allowance=sum_of_products(gemm_terms))
def gemm_of_matrices(a: Stored, b: Stored, c: Tensor | None = None, *, broadcast: int = 1, **attributes: Any) -> Tensor:
    """Before opset 29 A is a matrix, and before opset 7 C is broadcast only on request."""
    if a.ndim != 2:
        raise InvalidNode(f"A must be a matrix, but has shape {list(a.shape)}")
    y = gemm(a, b, c, **attributes)
    if not broadcast and c is not None:
        require_same_shape(y, c)
    return y


@operator("GroupedMatMul", versions=(29,), allowance=sum_of_products(_row_length))
def grouped_matmul(
    x: Stored, weights: Stored, groups: Tensor, bias: Tensor | None = None, *, transB: int, absolute: bool = False
) -> Tensor:
    if (x.ndim, weights.ndim, groups.ndim) != (2, 3, 2) or len(x) != len(groups):
        raise InvalidNode("the input must be [M, K], the weights [G, K, N] and the group indices [M, S]")
    matrices = weights.swapaxes(1, 2) if transB else weights
    count, _, width = matrices.shape
    if bias is not None and bias.shape != (count, width):
        raise InvalidNode(f"the bias must have shape {[count, width]}, not {list(bias.shape)}")
    if ((groups < 0) | (groups >= count)).any():
        raise InvalidNode(f"group indices must lie in [0, {count})")
    require_size((*groups.shape, width))
    y = np.empty((*groups.shape, width))
    for group in np.unique(groups):
        rows, selections = np.nonzero(groups == group)
        part = k.matmul(x[rows], matrices[group], absolute=absolute)
        y[rows, selections] = part if bias is None else k.add(part, np.abs(bias[group]) if absolute else bias[group])
    return y


@operator("Det", versions=(11, 22), allowance=by_sensitivity)
def det(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, on all the matrices at once."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise InvalidNode(f"shape {list(x.shape)} doesn't hold square matrices")
    rest = x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]).copy()
    each, product = np.arange(len(rest)), np.ones(len(rest))
    work.spend(x.shape[-1] * (work.PYTHON_STEP + work.VISIT * x.size))
    while rest.shape[1]:
        best = np.abs(rest[:, :, 0]).argmax(1)
        row = rest[each, best]
        rest[each, best] = rest[:, 0]
        pivot = row[:, 0]
        product = k.mul(product, np.where(best == 0, pivot, -pivot))
        factors = k.div(rest[:, 1:, :1], np.where(pivot == 0, 1.0, pivot)[:, None, None])
        rest = k.sub(rest[:, 1:, 1:], k.mul(factors, row[:, None, 1:]))
    return product.reshape(x.shape[:-2])
