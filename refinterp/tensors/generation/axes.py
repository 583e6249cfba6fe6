"""The axes whose size a model leaves open, as far as they can be varied together."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from refinterp.model.tensors import Shape, declared_shape
from refinterp.tensors.generation.attention import needed_sizes, slots_of
from refinterp.tensors.generation.caches import Growth
from refinterp.tensors.generation.decoder import Decoder
from refinterp.tensors.generation.sizes import stride_along
from refinterp.tensors.generation.survey import Place, Survey, Use, is_nameless

_ODD_BATCH = 3


@dataclass(frozen=True)
class Axis:
    name: str
    places: tuple[Place, ...]
    size: int
    """The size that it has now."""
    other_size: int
    """An ordinary size that takes other paths through a kernel. It equals `size` if there is none."""


def dynamic_axes(survey: Survey, decoder: Decoder, shapes: Mapping[str, Shape]) -> list[Axis]:
    """Dimensions with one name are one axis. One with no name joins another of its position and size."""
    dims = {
        (name, position): (dim, size)
        for name, shape in shapes.items()
        for position, (dim, size) in enumerate(
            zip(declared_shape(survey.model.inputs[name]) or (), shape, strict=False)
        )
        if isinstance(dim, str) and not re.search(r"[+*]", dim)  # a sum or a product follows from its terms
    }
    of_decoder = list(_of_decoder(survey, decoder, dims))
    taken = {*decoder.totals, *decoder.stacked_rows[1:], *(place for axis in of_decoder for place in axis.places)}
    axes: dict[str, Axis] = {}
    for place, (dim, size) in sorted(dims.items(), key=lambda item: is_nameless(item[1][0])):
        if place in taken:
            continue
        label = dim
        if is_nameless(dim):
            alike = (axis.name for axis in axes.values() if (axis.places[0][1], axis.size) == (place[1], size))
            label = next(alike, f"axis {place[1]} of {place[0]}")
        axis = axes.get(label) or Axis(label, (), size, _other_size(survey, place, dim, size))
        along = [each for each in decoder.stacked_rows[1:] if each in dims and place == decoder.stacked_rows[0]]
        axes[label] = replace(axis, places=(*axis.places, place, *along))
    # Heads and their sizes have to agree with the weights, whatever the declaration says.
    free = [axis for axis in axes.values() if not any(_is_needed(survey, decoder, place) for place in axis.places)]
    return free + of_decoder


def _of_decoder(survey: Survey, decoder: Decoder, dims: Mapping[Place, tuple[str, int]]) -> Iterator[Axis]:
    """The axes that count the same tokens are one, whatever their names. The columns of a mask follow from them."""
    for group in (decoder.tokens, decoder.pasts, decoder.encoded):
        if not (places := [place for place in group if place in dims]):
            continue
        (dim, size), (name, position) = dims[places[0]], places[0]
        other = _other_size(survey, places[0], dim, size)
        if group is decoder.pasts and decoder.growth is Growth.APPENDED:
            # The second look has a batch of prompts, which these decoders take only with an empty cache.
            several = decoder.lengths(survey.shapes).new != 1
            other = 0 if several and (decoder.is_one_row or (decoder.switches and not size)) else other
        label = f"axis {position} of {name}" if is_nameless(dim) else dim
        yield Axis(label, tuple(place for place in places if dims[place][1] == size), size, other)


def _is_needed(survey: Survey, decoder: Decoder, place: Place) -> bool:
    name, axis = place
    rank = len(decoder.declared.get(name, ()))
    if any(name == past for past, _ in decoder.pasts) and axis == rank - 1:
        return True
    needs = (needed_sizes(survey, use, rank) for use in survey.uses(name) if use.whole and use.slot not in _masks(use))
    return any(found.get(axis) or found.get(axis - rank) for found in needs)


def _masks(use: Use) -> tuple[int, ...]:
    return (*slots_of(use.node).masks, *slots_of(use.node).biases)


def _other_size(survey: Survey, place: Place, dim: str, size: int) -> int:
    """A batch of 3, or a longer odd length. An image grows by its total stride, so that skip connections line up."""
    if size == 1:  # any other axis was made 1 for a reason, such as a decoder that takes one token at a time
        return _ODD_BATCH if place[1] == 0 or "batch" in dim.lower() else 1
    stride = stride_along(survey, place)
    return size + stride if stride > 1 else size + 3 - size % 2
