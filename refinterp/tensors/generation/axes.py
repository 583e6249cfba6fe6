"""The axes whose size a model leaves open, as far as they can be varied together."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from refinterp.model.tensors import Shape, declared_shape
from refinterp.tensors.generation.sizes import Place, stride_along
from refinterp.tensors.generation.survey import Survey

_ODD_BATCH = 3


@dataclass(frozen=True)
class Axis:
    name: str
    places: tuple[Place, ...]
    size: int
    """The size that it has now."""
    other_size: int
    """An ordinary size that takes other paths through a kernel. It equals `size` if there is none."""


def dynamic_axes(survey: Survey, shapes: Mapping[str, Shape]) -> list[Axis]:
    """Dimensions with one name are one axis. One with no name joins another of its position and size."""
    dims = {
        (name, position): (dim, size)
        for name, shape in shapes.items()
        for position, (dim, size) in enumerate(
            zip(declared_shape(survey.model.inputs[name]) or (), shape, strict=False)
        )
        if isinstance(dim, str) and not re.search(r"[+*]", dim)  # a sum or a product follows from its terms
    }
    axes: dict[str, Axis] = {}
    for place, (dim, size) in sorted(dims.items(), key=lambda item: _is_nameless(item[1][0])):
        label = dim
        if _is_nameless(dim):
            alike = (axis.name for axis in axes.values() if (axis.places[0][1], axis.size) == (place[1], size))
            label = next(alike, f"axis {place[1]} of {place[0]}")
        axis = axes.get(label) or Axis(label, (), size, _other_size(survey, place, dim, size))
        axes[label] = replace(axis, places=(*axis.places, place))
    return list(axes.values())


def _is_nameless(dim: str) -> bool:
    return bool(re.fullmatch(r"\??|unk__\d+", dim))


def _other_size(survey: Survey, place: Place, dim: str, size: int) -> int:
    """A batch of 3, or a longer odd length. An image grows by its total stride, so that skip connections line up."""
    if size == 1:  # any other axis was made 1 for a reason, such as a decoder that takes one token at a time
        return _ODD_BATCH if place[1] == 0 or "batch" in dim.lower() else 1
    stride = stride_along(survey, place)
    return size + stride if stride > 1 else size + 3 - size % 2
