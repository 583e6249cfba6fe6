"""Einstein summation, as a chain of matrix products."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Step
from refinterp.oracle.allowances.sums import sum_of_terms
from refinterp.oracle.ops.integers import numeric_operator
from refinterp.oracle.ops.linear_algebra import matmul

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class _Operand(NamedTuple):
    data: Tensor
    labels: list[str]

    def arranged(self, *groups: list[str]) -> Tensor:
        """One axis for each group of labels."""
        sizes = dict(zip(self.labels, self.data.shape, strict=True))
        moved = self.data.transpose([self.labels.index(label) for group in groups for label in group])
        return moved.reshape([math.prod(sizes[label] for label in group) for group in groups])

    def summed_to(self, needed: Sequence[str]) -> "_Operand":
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        data = k.reduce("sum", self.data, axes, keepdims=False) if axes else self.data
        return _Operand(data, [label for label in self.labels if label in needed])


def _labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are labelled with numbers, counted from the last."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if not _TERM.fullmatch(term) or hidden < 0 or (hidden and not ellipsis):
        raise InvalidNode(f"the term {term!r} doesn't describe {rank} axes")
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def _parse(equation: str, tensors: Sequence[Tensor]) -> tuple[list[_Operand], list[str], dict[str, int]]:
    """The operands, the output's labels, and the size of every label."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(tensors):
        raise InvalidNode(f"the equation has {len(terms)} terms for {len(tensors)} inputs")
    operands = [_diagonal(x, _labels(term, x.ndim)) for term, x in zip(terms, tensors, strict=True)]
    sizes: dict[str, int] = {}
    for x, labels in operands:
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = np.broadcast_shapes(sizes.get(label, 1), size)
    if not arrow:
        right = "..." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha()))
    hidden = sum(map(str.isdigit, sizes)) if "..." in right else 0
    output = _labels(right, sum(map(str.isalpha, right)) + hidden)
    if len(set(output)) < len(output) or not sizes.keys() >= set(output):
        raise InvalidNode(f"each label of the output {right!r} must occur once there, and in an input")
    return operands, output, sizes


def _diagonal(x: Tensor, labels: list[str]) -> _Operand:
    """A label that is repeated within one term takes the diagonal."""
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if x.shape[first] != x.shape[second]:
                raise InvalidNode(f"the axes labelled {label!r} differ in length")
            x = x.diagonal(0, first, second)
            labels = [other for axis, other in enumerate(labels) if axis not in (first, second)] + [label]
    return _Operand(x, labels)


def _contract(a: _Operand, b: _Operand, needed: list[str], sizes: dict[str, int]) -> _Operand:
    a, b = a.summed_to(needed + b.labels), b.summed_to(needed + a.labels)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    product = matmul(a.arranged(batch, rows, inner), b.arranged(batch, inner, columns))
    return _Operand(product.reshape([sizes[label] for label in batch + rows + columns]), batch + rows + columns)


def _terms(step: Step) -> int:
    _, output, sizes = _parse(step.attributes["equation"], step.inputs)
    return math.prod(size for label, size in sizes.items() if label not in output) + len(step.inputs) - 1


@numeric_operator("Einsum", versions=(12, 28), allowance=replace(sum_of_terms(_terms), products=_terms))
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    operands, output, sizes = _parse(equation, tensors)
    result, *rest = (_Operand(np.broadcast_to(x, [sizes[label] for label in labels]), labels) for x, labels in operands)
    while rest:
        result = _contract(result, rest.pop(0), output + [label for later in rest for label in later.labels], sizes)
    return result.summed_to(output).arranged(*([label] for label in output))
