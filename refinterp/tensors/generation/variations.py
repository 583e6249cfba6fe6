"""Further input sets that differ from a first one in named ways."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refinterp.errors import BadInput
from refinterp.model.dtypes import is_float, is_integer, round_to
from refinterp.model.graph import Model
from refinterp.model.values import Data, Tensor, Trace, map_tensors, tensors_in, widen
from refinterp.tensors.generation import extremes, generate
from refinterp.tensors.generation.attention import slots_of
from refinterp.tensors.generation.axes import Axis, dynamic_axes
from refinterp.tensors.generation.decoder import Decoder
from refinterp.tensors.generation.draws import Request, Role, role_of
from refinterp.tensors.generation.survey import Survey


@dataclass(frozen=True)
class Resize:
    axis: Axis
    size: int

    @property
    def fact(self) -> str:
        return f"{self.axis.name} = {self.size}"

    @property
    def text(self) -> str:
        """Completes "only"."""
        size = f"{self.axis.name} is {self.size}"
        return f"when {size}" if self.size else f"for an empty input ({size})"


@dataclass(frozen=True)
class Revalue:
    what: str
    twist: extremes.Twist
    inputs: tuple[str, ...]

    @property
    def fact(self) -> str:
        others = f" and {len(self.inputs) - 3} more" if len(self.inputs) > 3 else ""
        return f"{self.what} in {', '.join(self.inputs[:3])}{others}"

    @property
    def text(self) -> str:
        return f"for {self.fact}"


Change = Resize | Revalue


def simpler_than(changes: Sequence[Change]) -> Iterator[tuple[Change, ...]]:
    """Parts of these changes, from the least to the most: none, each one on a single input, each one, and each pair."""
    singles = [(replace(c, inputs=(name,)),) for c in changes if isinstance(c, Revalue) for name in c.inputs[:8]]
    pairs = [(first, second) for at, first in enumerate(changes) for second in changes[at + 1 :]]
    parts: list[tuple[Change, ...]] = [(), *singles, *((change,) for change in changes), *pairs]
    return (part for part in dict.fromkeys(parts) if part != tuple(changes))


class Variations:
    def __init__(self, model: Model, feeds: Trace, generated: Collection[str]) -> None:
        self._model, self._feeds, self._generated = model, feeds, generated
        self._shapes = {name: data.shape for name, data in feeds.items() if isinstance(data, np.ndarray)}
        survey = Survey(model).with_shapes(self._shapes)
        self._decoder = decoder = Decoder(survey)
        self._axes = dynamic_axes(survey, decoder, self._shapes)
        self._examples = {name: x for name, data in feeds.items() for x in list(tensors_in(data))[:1]}
        rng = np.random.default_rng(0)
        self._roles = {
            name: role_of(Request(survey, decoder, name, x.dtype, x.shape, rng)) for name, x in self._examples.items()
        }
        self._counting = decoder.followers() | {
            name
            for name, x in self._examples.items()
            if x.ndim < 2 and any(slot in slots_of(node).counts for node, slot, _ in survey.uses(name))
        }

    def ordinary(self, chosen_shapes: Collection[str]) -> list[Change]:
        """For inputs that were generated: a batch of 3, odd lengths and a padded mask. A chosen shape stays."""
        free = set(self._generated).difference(chosen_shapes)
        axes = [axis for axis in self._axes if free.issuperset(name for name, _ in axis.places)]
        if not free.issuperset(self._decoder.masks):  # the columns that stay must still cover the tokens
            axes = [axis for axis in axes if {*self._decoder.tokens, *self._decoder.pasts}.isdisjoint(axis.places)]
        changes: list[Change] = [Resize(axis, axis.other_size) for axis in axes if axis.other_size != axis.size]
        return changes + self._padding(self._generated)

    def extreme(self) -> list[Change]:
        """Every single change that a search tries."""
        changes: list[Change] = [
            Resize(axis, size)
            for axis in self._axes
            for size in dict.fromkeys((0, 1, 2, axis.other_size))
            if size != axis.size
        ]
        types = {name: x.dtype for name, x in self._examples.items()}
        data, indices = ([name for name in types if self._roles[name] is role] for role in (Role.DATA, Role.INDICES))
        masks = [name for name in types if self._roles[name] is Role.MASK]
        for twists, names in (
            (extremes.FLOATS, [name for name in data if is_float(types[name]) and types[name].itemsize > 1]),
            (extremes.INTEGERS, [name for name in data if is_integer(types[name]) and types[name].itemsize > 1]),
            (extremes.INDICES, [name for name in indices if is_integer(types[name])]),
            (extremes.BOOLEANS, [name for name in types if types[name] == np.bool_ and name not in masks]),
        ):
            changes += [Revalue(what, twist, tuple(names)) for what, twist in twists.items() if names]
        return changes + self._padding(self._feeds)

    def alternatives(self, change: Change) -> list[Change]:
        """Like changes, which tell whether a fault needs just this one."""
        if isinstance(change, Resize):
            return [
                Resize(change.axis, change.size + step) for step in (1, 2) if change.size + step != change.axis.size
            ]
        others = (each for each in self.extreme() if isinstance(each, Revalue) and each.what != change.what)
        return [replace(each, inputs=change.inputs) for each in others if set(change.inputs) <= set(each.inputs)]

    def apply(self, changes: Sequence[Change], seed: int) -> dict[str, Data]:
        """Other data with these changes. What was generated is drawn anew, and what was given is varied."""
        rng = np.random.default_rng(seed)
        resized = {change.axis: change.size for change in changes if isinstance(change, Resize)}
        sizes = {place: resized.get(axis, axis.size) for axis in self._axes for place in axis.places}
        # Masks and counts of tokens are only valid at the sizes that they were made for.
        stale = self._counting if resized else set()
        given = {
            name: self._varied(name, _resized(data, {axis: n for (of, axis), n in sizes.items() if of == name}), rng)
            for name, data in self._feeds.items()
            if name not in self._generated and name not in stale
        }
        open_inputs = {*stale, *(name for name, _ in sizes)} if resized else set()
        kept = {
            name: shape for name, shape in self._shapes.items() if name in self._generated and name not in open_inputs
        }
        values = given | generate(self._model, given, seed, kept, sizes)[0]
        for change in changes:
            if isinstance(change, Revalue):
                values |= {name: _twisted(change.twist, values[name], rng) for name in change.inputs}
        self._require_one_row(values, changes)
        return {name: values[name] for name in self._feeds}

    def _require_one_row(self, values: Trace, changes: Sequence[Change]) -> None:
        """GroupQueryAttention takes several tokens after a filled cache only as one row, and without padding."""
        decoder = self._decoder
        if not (changes and decoder.is_one_row and decoder.tokens):
            return
        held, new = decoder.lengths({name: values[name].shape for name in self._shapes})
        is_padded = any(isinstance(change, Revalue) and change.twist is extremes.padded for change in changes)
        if held and new > 1 and (is_padded or len(values[decoder.tokens[0][0]]) > 1):
            raise BadInput("several new tokens can follow a filled cache only in a batch of one, without padding")

    def _padding(self, names: Collection[str]) -> list[Change]:
        masks = tuple(name for name, role in self._roles.items() if role is Role.MASK and name in names)
        return [Revalue("padding", extremes.padded, masks)] if masks else []

    def _varied(self, name: str, data: Data, rng: np.random.Generator) -> Data:
        """Floats keep their signs, zeros and range, unless all are zero. Integers and strings change places."""

        def vary(x: Tensor) -> Tensor:
            if is_float(x.dtype) and self._roles[name] is Role.DATA and not x.any():  # such as a first state
                return round_to(np.asarray(rng.normal(0, 0.1, x.shape)), x.dtype)
            if is_float(x.dtype) and self._roles[name] is not Role.INDICES:
                return round_to(np.asarray(widen(x) * rng.uniform(0.5, 1, x.shape)), x.dtype)
            return np.roll(x, 1, -1) if x.ndim else x

        return map_tensors(vary, data) if self._roles.get(name) in (Role.DATA, Role.INDICES, Role.BOUNDED) else data


def _twisted(twist: extremes.Twist, data: Data, rng: np.random.Generator) -> Data:
    return map_tensors(lambda x: twist(x, rng), data)


def _resized(data: Data, sizes: Mapping[int, int]) -> Data:
    """Cut short, or continued from the start."""
    for axis, size in sizes.items():
        if data.shape[axis] not in (0, size):
            data = np.take(data, np.arange(size), axis, mode="wrap")
    return data
