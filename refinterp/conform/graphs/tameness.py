"""Which nodes a random graph may hold: those with one right result, whose values are far from any limit of a type."""

from collections.abc import Mapping

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.graph import Node
from refinterp.model.values import Tensor, narrow, typed
from refinterp.oracle import kernels
from refinterp.oracle.context import Evaluation
from refinterp.oracle.plan import Linker

LARGEST = 1e4
_SMALLEST = 1e-12
"""Of values other than zero. An optimiser may multiply three of them in any order without an underflow."""
_MOST_ELEMENTS = 2048
_MOST_AXES = 6


class Unfit(Exception):
    """A node, or a motif, does not suit the tensors that it was given."""


def tame_results(node: Node, known: Mapping[str, Tensor], linker: Linker) -> dict[str, Tensor]:
    """The node's results in their declared types. Raises `Unfit` if it is invalid, or is not tame."""
    evaluation = Evaluation(reliances={})
    try:
        with kernels.using(kernels.open_device("cpu")):
            results = linker.bind(node).run([typed(known[x]) if x else None for x in node.inputs], {}, evaluation)
    except InvalidNode as error:
        raise Unfit from error
    arrays = [np.asarray(narrow(result)) for result in results]
    if evaluation.open_points or evaluation.reliances or not all(map(_is_tame, arrays)):
        raise Unfit
    return dict(zip(node.outputs, arrays, strict=True))


def _is_tame(x: Tensor) -> bool:
    sizes = np.abs(x.astype(np.float64))
    is_in_range = (sizes <= LARGEST) & ((sizes >= _SMALLEST) | (sizes == 0))
    return 0 < x.size <= _MOST_ELEMENTS and x.ndim <= _MOST_AXES and bool(is_in_range.all())
