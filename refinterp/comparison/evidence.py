"""Puts a segment of the converted model before the judge, with the original's tensors around it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from refinterp.checking.choices import held_to_choice
from refinterp.comparison.index import Index, Match, laid_out_as_entry
from refinterp.comparison.likeness import has_long_digits, is_numeric, is_rounded, near_limit, unit_of
from refinterp.comparison.originals.interface import Entry
from refinterp.judge.compare import compare
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import decide, screen
from refinterp.judge.verdicts import judge
from refinterp.model.dtypes import is_float, type_name
from refinterp.model.extract import ancestors, boundary
from refinterp.model.graph import Node
from refinterp.model.lowering import Format, Lowering
from refinterp.model.values import Trace, Typed, narrow, typed
from refinterp.oracle.allowances.expected import Expectation
from refinterp.oracle.context import Evaluation
from refinterp.oracle.expectation import Oracle

_LOWERINGS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Evidence:
    oracle: Oracle
    name: str
    """The tensor at which the segment ends."""
    nodes: list[Node]
    trace: Trace
    """What the segment reads, and the original's value for `name`, in the declared types."""
    read: Mapping[str, Typed]
    match: Match
    index: Index
    taken: Container[Entry]
    """The original's tensors at which its own segment starts."""

    @classmethod
    def of(
        cls,
        oracle: Oracle,
        name: str,
        match: Match,
        values: Mapping[str, Typed],
        paired: Mapping[str, Match],
        index: Index,
    ) -> Self:
        """`values` holds the converted model's tensors, of which those that are `paired` are the original's."""
        model = oracle.model
        nodes = ancestors(model, [name], paired)
        nodes = [
            node for node in nodes if node.op_type != "Constant" or name in node.writes or node.writes[0] not in values
        ]
        read = {each: values[each] if each in values else typed(model.weights[each]) for each in boundary(nodes)}
        trace = {each: narrow(value) for each, value in read.items() if each in values}
        own, declared = match.value.dtype, type_name(match.entry.value.dtype)
        if not index.run.is_exact and declared in _LOWERINGS and unit_of(match.entry.value.dtype) > unit_of(own):
            oracle = oracle.admitting([Lowering(cast(Format, declared), "the original's type")])
        taken = {each.entry for each in paired.values()} - {match.entry}
        return cls(oracle, name, nodes, trace | {name: narrow(match.value)}, read, match, index, taken)

    def passes_quickly(self) -> bool:
        """Within what the last node alone may round."""
        [screened] = screen(self.oracle, self.trace, [self.name])
        is_judged = screened.status in ("right", "undecided") and not screened.open and not screened.worst.vacuous
        return is_judged and screened.worst.passed

    def decided(self) -> Judgement:
        """Both tests, against the twin of the whole segment, or else against that of the original's segment."""
        judgement = self._closed(decide(self.oracle, self.trace, [self.name], Evaluation(blurred=self._blurred())))
        if judgement.status != "wrong" or not judgement.worst.mismatch or self._own is None:
            return judgement
        value = laid_out_as_entry(self._own, self.match)
        is_honest = value is not None and self.index.run.could_give(self.match.entry, value, self.taken)
        return Judgement(judgement.node, "right") if is_honest else judgement

    def judged(self) -> Judgement:
        """With the appeals. An original that ran in float64 used no imprecise technique, so that one is not heard."""
        decided = self.decided()
        if decided.status != "wrong":
            return decided
        appealed = self._closed(*judge(self.oracle, self.trace, [self.name]))
        is_heard = appealed.status == "right" or (appealed.status == "imprecise" and not self.index.run.is_exact)
        return appealed if is_heard else decided

    @cached_property
    def _own(self) -> Typed | None:
        """What the segment gives in float64."""
        [outcome] = self.oracle.expect(self.nodes, self.read, [self.name], allowances=False)
        return None if outcome.error else outcome.expected[self.name].value

    def _closed(self, judgement: Judgement) -> Judgement:
        """Takes back the liberties that a runtime has, and a conversion has not."""
        if judgement.status == "wrong":
            return judgement
        if judgement.rule.random:
            return replace(judgement, status="unchecked", reason="its random values are not the original's")
        if self._has_no_rounding() and self._own is not None:
            comparison = compare(self.name, self.trace[self.name], Expectation(self._own, [0.0]))
            if not comparison.passed and judgement.rule.objection is None:
                return Judgement(judgement.node, "wrong", (comparison,), "the original computes it without floats")
        return held_to_choice(self.oracle, self.trace, judgement) if judgement.open else judgement

    def _has_no_rounding(self) -> bool:
        """Whether the original's segment has only whole numbers, in which no difference is rounding."""
        if not self.index.run.is_exact or is_float(self.match.value.dtype) or not is_numeric(self.match.value.data):
            return False
        entries = self.index.before(self.match.entry, self.taken)
        return not any(is_float(each.value.dtype) for entry in entries for each in (entry, *entry.parents))

    def _blurred(self) -> frozenset[str]:
        """What stands for any value that rounds to it.

        The original's float64 tensors were rounded for the judge. And a constant that a converter folded was rounded
        once more than the original's. That moves a float a little, so it is no excuse for anything further off,
        nor for a constant that is stored in a coarser type than the result.
        """
        may_be_folded = is_float(self.match.value.dtype) and self.match.gap <= near_limit(
            self.match.value.dtype, self.match.entry.value.dtype
        )
        model = self.oracle.model

        def is_blurred(name: str, value: Typed) -> bool:
            if not isinstance(value.data, np.ndarray) or not is_float(value.dtype):
                return False
            if name in model.weights or (name in model.producers and model.producers[name].op_type == "Constant"):
                is_as_fine = unit_of(value.dtype) <= unit_of(self.match.value.dtype)
                return may_be_folded and is_as_fine and has_long_digits(value.data)
            return not is_rounded(value)

        return frozenset(name for name, value in self.read.items() if is_blurred(name, value))
