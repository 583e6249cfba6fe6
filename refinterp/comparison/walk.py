"""Runs the converted model in float64, and goes on from the original's tensor wherever the two agree."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from refinterp.comparison.evidence import Evidence
from refinterp.comparison.index import Index, Match, aligned, is_same_sum
from refinterp.comparison.likeness import (
    in_type,
    is_close,
    is_numeric,
    is_telling,
    near_limit,
    saturates,
    signature,
    unit_of,
)
from refinterp.comparison.originals.interface import Entry, Run
from refinterp.errors import RefinterpError
from refinterp.model.analysis import constant_nodes
from refinterp.model.dtypes import FLOAT32, FLOAT64
from refinterp.model.extract import ancestors
from refinterp.model.graph import Node, element_type
from refinterp.model.values import Trace, typed
from refinterp.oracle.context import Evaluation
from refinterp.oracle.expectation import Oracle

_MOST_MATCHES = 3


@dataclass
class Effort:
    """Shared by a walk and those that branch from it."""

    evaluations: int = 0


class Walk:
    """A tensor is paired if it has a match in the original, and else open. Tensors are computed when asked for."""

    def __init__(self, oracle: Oracle, feeds: Trace, run: Run) -> None:
        self.oracle, self.model, self.run, self.index = oracle, oracle.model, run, Index(run)
        self.constants, self.effort = constant_nodes(self.model), Effort()
        self.values = {
            name: typed(data, element_type(self.model.inputs[name]) or FLOAT64) for name, data in feeds.items()
        }
        self.errors: dict[str, RefinterpError] = {}
        self.pairs = {name: Match(run.inputs.get(name, Entry(x, None)), x, 0.0) for name, x in self.values.items()}
        self.assumed: tuple[str, ...] = ()
        """The pairs that were not seen to agree."""
        self.idle: set[str] = set()
        """The tensors that equal an input of their node."""
        self.entered: dict[Node, frozenset[tuple[str, str]]] = {}
        """The bodies that each node ran, by their owner's name and their label."""
        self._doubted: set[str] = set()

    @property
    def taken(self) -> set[Entry]:
        return {match.entry for match in self.pairs.values()}

    def steps_to(self, names: Iterable[str]) -> Iterator[Node]:
        """Compute these tensors, node by node."""
        done = self.values.keys() | self.errors.keys()
        for node in ancestors(self.model, [name for name in names if name not in done], done):
            self._step(node)
            yield node

    def reach(self, names: Iterable[str]) -> None:
        for _ in self.steps_to(names):
            pass

    def assuming(self, matches: Mapping[str, Match]) -> "Walk":
        """Another walk, which goes on from these tensors of the original."""
        other = copy.copy(self)
        other.values, other.errors, other.entered = dict(self.values), dict(self.errors), dict(self.entered)
        other.idle, other._doubted = set(self.idle), set(self._doubted)
        other.pairs, other.assumed = {**self.pairs, **matches}, (*self.assumed, *matches)
        pending = list(matches)
        for name in pending:
            other._forget(name)
        while pending:
            for node in self.model.consumers.get(pending.pop(), ()):
                pending += [name for name in node.writes if name not in other.pairs and other._forget(name)]
        other.values |= {name: match.value for name, match in matches.items()}
        return other

    def _forget(self, name: str) -> bool:
        self.idle.discard(name)
        self._doubted.discard(name)
        return self.values.pop(name, None) is not None or self.errors.pop(name, None) is not None

    def required(self, name: str) -> Match:
        """What the original says that this result is."""
        entry, own = self.run.results[name], self.values.get(name)
        if own is None:
            declared = element_type(self.model.types[name]) if name in self.model.types else None
            return Match(entry, in_type(entry.value, declared or entry.value.dtype))
        return aligned(entry, own, rearrange=False) or Match(entry, in_type(entry.value, own.dtype))

    def evidence(self, name: str, match: Match) -> Evidence:
        return Evidence.of(self.oracle, name, match, self.values, self.pairs, self.index)

    def _step(self, node: Node) -> None:
        names = [name for name in node.writes if name not in self.pairs]
        if error := next((self.errors[name] for name in node.reads if name in self.errors), None):
            self.errors |= dict.fromkeys(names, error)
            return
        self.effort.evaluations += 1
        entered = set[tuple[str, str]]()
        evaluation = Evaluation(on_subgraph=lambda body, _: entered.add((body.owner.name, body.label)))
        [outcome] = self.oracle.expect([node], self.values, node.writes, allowances=False, evaluation=evaluation)
        if entered:
            self.entered[node] = frozenset(entered)
        if outcome.error is not None:
            self.errors |= dict.fromkeys(names, outcome.error)
            return
        for name in names:
            self.values[name] = outcome.expected[name].value
            if match := next((m for m in self._candidates(node, name) if self._agrees(name, m)), None):
                self.pairs[name], self.values[name] = match, match.value

    def _candidates(self, node: Node, name: str) -> list[Match]:
        own = self.values[name]
        if name in self.run.results:
            return [self.required(name)]
        if node in self.constants or not is_telling(own.data):
            return []
        own_sum, is_rearranged = signature(own.data), False
        for other in node.inputs:
            before = self.values.get(other)
            if before is None or not is_numeric(before.data) or before.data.size != own.data.size:
                continue
            if is_close(own, in_type(before, own.dtype), unit_of(own.dtype, before.dtype)):
                self.idle.add(name)
                if other in self.pairs or other in self.idle:
                    return []  # to go on from the original here would undo a Cast that loses digits
            is_rearranged = is_rearranged or is_same_sum(own_sum, signature(before.data))
        # Any Transpose is some layout of its input, so it has to give the very one that the original has.
        found = self.index.near(own, own_sum, rearrange=not is_rearranged)
        taken = self.taken if found[1:] else ()
        return sorted(found, key=lambda match: (match.gap, match.entry in taken))[:_MOST_MATCHES]

    def _agrees(self, name: str, match: Match) -> bool:
        """By the cheapest test that can tell."""
        own = self.values[name]
        if is_close(own, match.value, min(unit_of(own.dtype), unit_of(FLOAT32))):
            return True
        if not unit_of(own.dtype) or match.gap > near_limit(own.dtype, match.entry.value.dtype):
            return False
        if saturates(own, match.value):
            return False
        evidence = self.evidence(name, match)
        # A longer segment is allowed more, and must not absorb a difference that a shorter one has shown.
        if any(each in self._doubted for node in evidence.nodes for each in node.writes if each != name):
            return False
        if evidence.passes_quickly() or evidence.decided().status == "right":
            self._doubted.discard(name)
            return True
        self._doubted.add(name)
        return False
