"""Finds where a converted model leaves its original, and takes the original's tensor from there on.

An open tensor may be wrong, or just have no counterpart, as inside an operator that was decomposed. So a tensor of the
original is put in its place on trial. It is the counterpart if the nodes that follow then agree again.
"""

import heapq
from collections.abc import Container, Iterator, Mapping, Sequence

from refinterp import progress
from refinterp.comparison.index import Match, aligned
from refinterp.comparison.likeness import in_type, is_numeric, is_telling, saturates
from refinterp.comparison.originals.interface import Entry
from refinterp.comparison.walk import Walk
from refinterp.model.dtypes import is_float
from refinterp.model.extract import ancestors, boundary
from refinterp.model.graph import Model, Node

READS_SIZES = ("Shape", "Size")
_REARRANGES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand")
_LOOKAHEAD = 12
_SIMILAR = 0.05
"""A gap below which two tensors are hardly alike by chance."""
_EVALUATIONS, _EVALUATIONS_PER_NODE = 3000, 10
"""How long to go on trying after the last success. Giving up makes a group larger, and never hides it."""


def repaired(walk: Walk) -> Walk:
    """A walk in which every result of the original is paired, if need be by assumption."""
    model, results = walk.model, [name for name in walk.run.results if name in walk.model.producers]
    for node in walk.steps_to(results):
        progress.working("comparing", model.position[node], len(model.nodes))
    unsettled = [name for name in (*results, *walk.pairs) if not _settles(walk, name)]
    suspects = ancestors(model, unsettled, walk.pairs)
    patience, since = _EVALUATIONS + _EVALUATIONS_PER_NODE * len(model.nodes), walk.effort.evaluations
    for done, node in enumerate(suspects):
        progress.working("locating the differences", done, len(suspects))
        for name in node.writes:
            walk.reach([name])
            if name in walk.pairs:
                continue
            if name in walk.run.results:
                walk = walk.assuming({name: walk.required(name)})
            elif walk.effort.evaluations - since < patience and (better := _with_counterpart(walk, node, name)):
                walk, since = better, walk.effort.evaluations
    return walk


def computing(model: Model, name: str, paired: Container[str]) -> list[Node]:
    """The tensor's segment, less what lies behind a node that reads only sizes."""
    found, pending = dict[Node, None](), [model.producers[name]] if name in model.producers else []
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            reads = () if node.op_type in READS_SIZES else node.reads
            pending += [model.producers[each] for each in reads if each in model.producers and each not in paired]
    return sorted(found, key=model.position.__getitem__)


def _settles(walk: Walk, name: str) -> bool:
    """Whether it shows that what leads to it is right. A label can agree although the floats before it differ."""
    return name in walk.pairs and is_float(walk.pairs[name].value.dtype)


def _with_counterpart(walk: Walk, node: Node, name: str) -> Walk | None:
    if node in walk.constants or node in walk.oracle.shape_arithmetic or node.op_type in READS_SIZES:
        return None
    ahead = _ahead(walk, name)
    if not ahead or _passes_through(walk, name):
        return None
    own, best, most = walk.values.get(name), None, 0
    candidates = [m for m in _candidates(walk, node, name) if own is None or not saturates(own, m.value)]
    for match in candidates:
        trial, gained = _tried(walk, {name: match}, ahead)
        if gained and (match.gap < _SIMILAR or gained == len(ahead)):
            return trial
        if gained > most:
            best, most = trial, gained
    nearest = min(candidates, key=lambda match: match.gap, default=None)
    if best is None and nearest and nearest.gap < _SIMILAR and (others := _beside(walk, name, ahead, nearest)):
        trial, gained = _tried(walk, {name: nearest, **others}, ahead)
        return trial if gained else None
    return best


def _ahead(walk: Walk, name: str) -> list[str]:
    """The next open tensors that follow from this one's values. Empty if they all lead to pairs, and so do no harm."""
    model, found, seen = walk.model, list[str](), set[Node]()
    pending, reaches_result = list[int](), False

    def follow(tensor: str) -> None:
        for node in model.consumers.get(tensor, ()):
            if node not in seen and node.op_type not in READS_SIZES:
                seen.add(node)
                heapq.heappush(pending, model.position[node])

    follow(name)
    while pending and len(found) < _LOOKAHEAD:
        node = model.nodes[heapq.heappop(pending)]
        walk.reach(node.writes)
        for tensor in (each for each in node.writes if not _settles(walk, each)):
            reaches_result |= tensor in walk.run.results or tensor in walk.pairs
            if tensor not in walk.pairs:
                found.append(tensor)
                follow(tensor)
    return found if pending or reaches_result else []


def _passes_through(walk: Walk, name: str) -> bool:
    """Whether its reader leaves it as it is. That may be the fault, and would confirm any counterpart of its own."""
    readers = [node for node in walk.model.consumers[name] if node.op_type not in READS_SIZES]
    return all(node.op_type not in ("Identity", "Cast") and node.writes[0] in walk.idle for node in readers)


def _tried(walk: Walk, matches: Mapping[str, Match], ahead: Sequence[str]) -> tuple[Walk, int]:
    """The walk with these assumptions, and how many tensors they bring into agreement.

    A flag or a label agrees for many floats, so it confirms only those that are similar anyway.
    """
    trial, taken = walk.assuming(matches), walk.taken | {match.entry for match in matches.values()}
    trial.reach(ahead)
    paired = [name for name in ahead if name in trial.pairs and name not in matches]
    if any(is_float(match.value.dtype) and match.gap >= _SIMILAR for match in matches.values()):
        paired = [name for name in paired if _settles(trial, name) or name in walk.run.results]
    return trial, sum(name in walk.run.results or trial.pairs[name].entry not in taken for name in paired)


def _candidates(walk: Walk, node: Node, name: str) -> Iterator[Match]:
    """A few of the original's tensors that follow from those which the segment reads, the most likely first."""
    segment, own, taken = ancestors(walk.model, [name], walk.pairs), walk.values.get(name), walk.taken
    start = [walk.pairs[each].entry for each in boundary(segment) if each in walk.pairs]
    steps = dict(sorted(walk.index.after(start, taken), key=lambda item: item[1]))
    hinted = [entry for entry in steps if entry.hint == name or (entry.place and entry.place.name == node.name)]
    # Another view of what the segment reads could make a later node's wrong axis look right.
    following = [entry for entry, count in steps.items() if count or node.op_type in _REARRANGES]

    def as_it_is(entries: Sequence[Entry]) -> list[Match]:
        values = ((entry, entry.value if own is None else in_type(entry.value, own.dtype)) for entry in entries)
        return [Match(entry, value) for entry, value in values if own is None or value.dtype == own.dtype]

    if own is None or not is_numeric(own.data):
        yield from as_it_is(list(dict.fromkeys([*hinted, *following]))[:8])
        return
    sized = [m for entry in walk.index.of_size(own.data.size) if entry in steps and (m := aligned(entry, own))]
    sized.sort(key=lambda match: steps[match.entry])
    shaped = [match for match in sized if match.entry.value.data.shape == own.data.shape]
    level = sorted(shaped, key=lambda match: abs(steps[match.entry] - len(segment)))
    similar = sorted((match for match in sized if match.gap < 10 * _SIMILAR), key=lambda match: match.gap)
    named = [match for match in sized if match.entry in hinted]
    chosen = {m.entry: m for m in (*similar[:2], *named, *shaped[:4], *level[:2], *sized[:3])}
    yield from (match for match in chosen.values() if match.gap or match.entry.value.data.shape == own.data.shape)
    kept = {m.entry for m in chosen.values() if m.value.data.strides == m.entry.value.data.strides and m in shaped}
    others = [entry for entry in following if entry not in kept and is_numeric(entry.value.data)]
    others.sort(key=lambda entry: (entry not in hinted, steps[entry], entry.value.data.ndim != own.data.ndim))
    yield from as_it_is(others)[:4]


def _beside(walk: Walk, name: str, ahead: Sequence[str], nearest: Match) -> dict[str, Match]:
    """For faults in branches that join at once: the other branches' open tensors, each with a similar counterpart."""
    found, taken = dict[str, Match](), walk.taken | {nearest.entry}
    for other in boundary(list(dict.fromkeys(walk.model.producers[each] for each in ahead[:3]))):
        own = walk.values.get(other)
        if other == name or other in walk.pairs or own is None or not is_telling(own.data):
            continue
        matches = (aligned(entry, own) for entry in walk.index.of_size(own.data.size) if entry not in taken)
        match = min(filter(None, matches), key=lambda match: match.gap, default=None)
        if match and match.gap < _SIMILAR:
            found[other] = match
            taken.add(match.entry)
    return found
