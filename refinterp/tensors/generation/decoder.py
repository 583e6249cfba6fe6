"""What a decoder's inputs have to agree on: how many tokens its cache holds, and how many are new."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from refinterp.model.dtypes import is_integer
from refinterp.model.graph import Node, element_type, free_names, subgraphs
from refinterp.model.tensors import Shape
from refinterp.tensors.generation.attention import Count, named, slots_of, table_rows, token_axis
from refinterp.tensors.generation.caches import (
    OF_THE_ENCODER,
    Growth,
    carried_by_name,
    find_caches,
    is_named_like_a_cache,
    length_axis,
)
from refinterp.tensors.generation.survey import Place, Survey, is_called, is_nameless

SEQUENCE, PAST, _CAPACITY = 16, 4, 64


class Stage(Enum):
    """How far a decoder has got, where the model and the given inputs leave that open."""

    PROMPT = auto()
    """Several tokens, and an empty cache."""
    CHUNK = auto()
    """Several tokens after a few in the cache, so that one run takes every path."""
    STEP = auto()
    """One token after a few in the cache."""


class Lengths(NamedTuple):
    held: int
    new: int

    def count(self, kind: Count) -> int:
        total = self.held + self.new
        return {Count.HELD: self.held, Count.NEW: self.new, Count.LAST: total - 1}.get(kind, total)


class Decoder:
    """The part that each input plays. For a model without a cache, none plays any."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        tensors = [name for name, type_ in survey.model.inputs.items() if type_.HasField("tensor_type")]
        self.declared = {name: survey.declared(name) for name in tensors}
        self.caches = find_caches(survey)
        self.growth = next((cache.growth for cache in self.caches), Growth.APPENDED)
        self.pasts: list[Place] = [(cache.past, cache.axis) for cache in self.caches]
        self._nodes = {cache.node for cache in self.caches if cache.node}
        self.carried = carried_by_name(survey, self.caches) if self._nodes else {}
        """Further state, with the output that each is fed from."""
        self.is_one_row = any(n.op_type == "GroupQueryAttention" and not named(n, (16,)) for n in self._nodes)
        """Several new tokens can follow a filled cache only in a batch of one."""
        state = {*(name for name, _ in self.pasts), *self.carried, *filter(is_named_like_a_cache, self.declared)}
        self._others = [name for name in self.declared if name not in state] if self.caches else []

    @cached_property
    def counts(self) -> dict[str, Count]:
        return {name: kind for name in self._others if (kind := self._count(name))}

    def _count(self, name: str) -> Count | None:
        if len(self.declared[name]) > 1 or not self._holds_integers(name):
            return None
        for node, slot, _ in self._survey.uses(name):
            if slot in slots_of(node).counts and self._sees_the_cache(node):
                return slots_of(node).counts[slot]
        if is_called(name, "(past|cache)( [a-z]+)* (len|length|seqlen)|start pos|offset"):
            return Count.HELD
        return Count.TOTAL if is_called(name, "total( [a-z]+)* (len|length|seqlen)") else None

    def _sees_the_cache(self, node: Node) -> bool:
        """Attention to an encoder does not."""
        is_outside = self.growth is Growth.SCATTERED or node.op_type == "RotaryEmbedding"
        return is_outside or node in self._nodes

    def _holds_integers(self, name: str) -> bool:
        dtype = element_type(self._survey.model.inputs[name])
        return dtype is not None and is_integer(dtype)

    @cached_property
    def positions(self) -> list[str]:
        return [name for name in self._others if name not in self.counts and holds_positions(self._survey, name)]

    @cached_property
    def masks(self) -> list[str]:
        """The masks and biases whose last axis has a column for each token, cached or new."""
        return [name for name in self._others if len(self.declared[name]) > 1 and self._is_mask(name)]

    def _is_mask(self, name: str) -> bool:
        for node, slot, _ in self._survey.uses(name):
            is_mask = slot in (*slots_of(node).masks, *slots_of(node).biases) and node.op_type.endswith("Attention")
            if is_mask and self._sees_the_cache(node):
                return True
        is_hinted = "mask" in name.lower() or re.search(r"total|past.*\+", str(self.declared[name][-1]).lower())
        return bool(is_hinted) and not OF_THE_ENCODER.search(name) and not self._is_encoders_mask(name)

    def _is_encoders_mask(self, name: str) -> bool:
        return bool(OF_THE_ENCODER.search(str(self.declared[name][-1]))) or (
            "decoder" not in name and any("decoder" in other and "mask" in other for other in self._others)
        )

    @cached_property
    def totals(self) -> list[Place]:
        return [(name, len(self.declared[name]) - 1) for name in self.masks]

    @cached_property
    def switches(self) -> dict[str, bool]:
        """The flags of a merged decoder, each with the value at which the cache is read."""
        found = {name: True for name in self.declared if self.caches and is_called(name, "use cache")}
        for name in self._others:
            for node in (use.node for use in self._survey.uses(name) if use.node.op_type == "If"):
                reading = [branch for branch, graph in subgraphs(node.proto) if self.pasts[0][0] in free_names(graph)]
                found |= {name: reading == ["then_branch"]} if len(reading) == 1 else {}
        return found

    @cached_property
    def tokens(self) -> list[Place]:
        """The axes that have a place for each new token."""
        found = list(self._fed_to_attention()) or list(self._of_the_first_layer())
        found += [(name, len(self.declared[name]) - 1) for name in self.positions if self.declared[name]]
        dims = {(self.declared[name][axis], axis) for name, axis in found}
        labels = {dim for dim, _ in dims if isinstance(dim, str) and not is_nameless(dim)}
        for name in self._others:
            shape = self.declared[name]
            if name in self.masks:
                has_queries = len(shape) > 2 or any(
                    w and at in slots_of(n).biases for n, at, w in self._survey.uses(name)
                )
                found += [(name, len(shape) - 2)] if has_queries and shape[-2] != 1 else []
            elif not OF_THE_ENCODER.search(name):
                is_like_ids = self._holds_integers(name) and len(shape) == 2 and (shape[1], 1) in dims
                found += [(name, axis) for axis, dim in enumerate(shape) if dim in labels or (is_like_ids and axis)]
        return list(dict.fromkeys(found))

    def _fed_to_attention(self) -> Iterator[Place]:
        """Of inputs that go straight to a node that extends a cache."""
        for name in self._others:
            for node, slot, whole in self._survey.uses(name):
                rank = len(self.declared[name])
                if not whole or rank < 3 or not self._sees_the_cache(node):
                    continue
                if slot in slots_of(node).tokens:
                    yield name, token_axis(node, rank)
                elif node.op_type == "Concat" and node in self._nodes:
                    yield name, next(cache.axis for cache in self.caches if cache.node is node) % rank

    def _of_the_first_layer(self) -> Iterator[Place]:
        """Token ids if there are any, or else embeddings."""
        names = [name for name in self._others if len(self.declared[name]) > 1 and not OF_THE_ENCODER.search(name)]
        names = [name for name in names if name not in (*self.masks, *self.positions) and "mask" not in name.lower()]
        names.sort(key=lambda name: ("decoder" not in name, not self._holds_integers(name), "embed" not in name))
        for name in names[:1]:
            hinted = (axis for axis, dim in enumerate(self.declared[name]) if re.search("seq|len|token", str(dim)))
            yield name, next(hinted, 2 if len(self.declared[name]) == 4 else 1)

    @cached_property
    def encoded(self) -> list[Place]:
        """The axes that count an encoder's tokens: first that of an input which is no cache, then those of caches."""
        names = [name for name, shape in self.declared.items() if OF_THE_ENCODER.search(name) and shape[1:]]
        caches = [(name, length_axis(self.declared[name])) for name in names if is_named_like_a_cache(name)]
        others = [(name, 1) for name in names if not is_named_like_a_cache(name) and len(self.declared[name]) < 4]
        return others[:1] + caches if others and self.caches else []

    @cached_property
    def stacked_rows(self) -> list[Place]:
        """Where keys and values share a tensor, the batch is not its first axis. These all count the batch."""
        inner = [(name, len(self.declared[name]) - 4) for name, _ in self.pasts if len(self.declared[name]) > 4]
        return [(self.tokens[0][0], 0), *inner] if inner and self.tokens else []

    def followers(self) -> set[str]:
        """The inputs whose shapes or values follow from the sizes of others."""
        return {*self.masks, *self.counts, *self.positions, *self.switches}

    def lengths(self, shapes: Mapping[str, Shape]) -> Lengths:
        """Those that inputs of these shapes stand for."""
        new = next((shapes[name][axis] for name, axis in self.tokens), 1)
        length = next((shapes[name][axis] for name, axis in self.pasts), 0)
        return Lengths(length if self.growth is Growth.APPENDED else _held_in_buffer(length, new), new)

    def sizes(self, known: Mapping[Place, int], stage: Stage) -> dict[Place, int]:
        """Sizes for the open axes that count tokens, in agreement with the known ones."""
        if not self.caches:
            return {}
        dims = {(name, axis): dim for name, shape in self.declared.items() for axis, dim in enumerate(shape)}
        known = {place: dim for place, dim in dims.items() if isinstance(dim, int)} | dict(known)
        new, past, total = (_first(known, places) for places in (self.tokens, self.pasts, self.totals))
        new = 1 if new is None and stage is Stage.STEP else new
        # A prompt takes half of the positions that the model has, to leave room for what follows.
        room = min(filter(None, (table_rows(self._survey, node) for node in self._nodes)), default=_CAPACITY)
        if self.growth is Growth.APPENDED:
            is_batch = self.is_one_row and (_first(known, [(name, 0) for name, _ in self.tokens]) or 1) > 1
            can_step = all(cache.present for cache in self.caches) and all(dims[at] != new for at in self.tokens)
            if past is None and total is not None and new is not None:
                past = max(total - new, 0)
            elif past is None:
                is_empty = new != 1 and (is_batch or (stage is Stage.PROMPT and can_step))
                past = 0 if is_empty else PAST if total is None else max(min(PAST, total - 1), 0)
            if new is None and total is not None:
                new = max(total - past, 1)
            elif new is None:
                new = 1 if past and (self.switches or is_batch) else max(min(SEQUENCE, (room - past) // 2), 1)
            total = past + new
        else:
            is_whole = self.growth is Growth.SCATTERED
            past = past or (total if is_whole else None) or max(_CAPACITY, 2 * (new or 0))
            new = max(min(SEQUENCE, room // 2, past // 2), 1) if new is None else new
            total = past if is_whole else _held_in_buffer(past, new) + new
        planned = dict.fromkeys(self.totals, total) | dict.fromkeys(self.pasts, past) | dict.fromkeys(self.tokens, new)
        planned |= dict.fromkeys(self.encoded, _first(known, self.encoded) or SEQUENCE)
        planned |= dict.fromkeys(self.stacked_rows, _first(known, self.stacked_rows) or 1)
        return {place: size for place, size in planned.items() if place not in known}


def _held_in_buffer(capacity: int, new: int) -> int:
    """Its shape does not say. It is taken to be empty before a prompt, and else to hold a few tokens."""
    return max(min(PAST, capacity - 2), 0) if new == 1 else 0


def _first(sizes: Mapping[Place, int], places: list[Place]) -> int | None:
    return next((sizes[place] for place in places if place in sizes), None)


def holds_positions(survey: Survey, name: str) -> bool:
    dtype = element_type(survey.model.inputs[name])
    if dtype is None or not is_integer(dtype):
        return False
    return is_called(name, "position|pos id|input pos") or any(
        slot in slots_of(node).positions for node, slot, _ in survey.uses(name)
    )
