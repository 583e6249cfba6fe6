"""How far a fault moves the model's outputs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from refinterp import progress
from refinterp.diagnosis.problem import Problem, shown_by
from refinterp.model.dtypes import is_float, round_to
from refinterp.model.extract import ancestors
from refinterp.model.graph import Model
from refinterp.model.values import Data, Tensor, Trace, identical, leaves, narrow, outline, relative_error, typed, widen
from refinterp.oracle.expectation import Oracle
from refinterp.text import count, percent

_SCORES = re.compile("logit|prob|score|class|pred|softmax", re.IGNORECASE)


@dataclass(frozen=True)
class Effect:
    size: float = 0.0
    """A relative RMS, or a share of the elements. Infinite for a change of shape, or of what is finite."""
    text: str = "does not move the model's outputs on these inputs"
    flips_a_label: bool = False


class Impacts:
    """Measures each cause alone: the oracle runs the model, and adds nothing but that cause's own errors on the way."""

    def __init__(self, oracle: Oracle, fixed: Trace, conversions: Sequence[Problem] = ()) -> None:
        """`fixed` holds the feeds and the random draws. The right outputs are those with all `conversions` undone."""
        self._oracle, self._fixed = oracle, fixed
        self._outputs = [name for name in oracle.model.outputs if name in oracle.model.producers]
        self._repairs = {problem: self._errors(problem) for problem in conversions}
        self._right = self._run(self._changes([]))

    def of(self, problems: Sequence[Problem]) -> Effect | None:
        """None if the oracle can't run the model to its outputs."""
        progress.working("measuring the effect on the outputs")
        if len(self._right) < len(set(self._outputs)):
            return None
        wrong = self._run(self._changes(problems))
        if len(wrong) < len(self._right):
            effect = Effect(math.inf, "keeps the rest of the model from running")
        else:
            effects = (effect_on(self._oracle.model, name, self._right[name], wrong[name]) for name in self._outputs)
            effect = max(effects, key=lambda effect: effect.size, default=Effect())
        subject = "this" if len(problems) == 1 else f"this cause, in all its {len(problems):,} places,"
        return replace(effect, text=f"{subject} {effect.text}")

    def _changes(self, problems: Sequence[Problem]) -> dict[str, tuple[Data, Data]]:
        """What makes a run have these problems and no other. A conversion's fault is in the model until repaired."""
        changes = [repair for problem, repair in self._repairs.items() if problem not in problems]
        changes += [self._errors(problem) for problem in problems if problem not in self._repairs]
        return {name: pair for change in changes for name, pair in change.items()}

    def _errors(self, problem: Problem) -> dict[str, tuple[Data, Data]]:
        """What the trace holds, and what the oracle gives on the same inputs."""
        names = shown_by(problem)
        nodes = ancestors(self._oracle.model, names, problem.trace)
        outcomes = self._oracle.expect(nodes, problem.trace, names, allowances=False)
        right = {name: narrow(x.value) for outcome in outcomes for name, x in outcome.expected.items()}
        return {name: (problem.trace[name], right.get(name)) for name in names}

    def _run(self, errors: dict[str, tuple[Data, Data]]) -> dict[str, Data]:
        known, wanted, found = dict(self._fixed), {*self._outputs, *errors}, dict[str, Data]()
        nodes = ancestors(self._oracle.model, self._outputs, known)
        for outcome in self._oracle.expect(nodes, known, wanted, allowances=False):
            found |= {name: narrow(expected.value) for name, expected in outcome.expected.items()}
            for name in errors.keys() & outcome.node.writes:  # the nodes that follow read it from `known`
                found[name] = known[name] = _with_error(found.get(name), *errors[name])
        return {name: found[name] for name in self._outputs if name in found}


def _with_error(value: Data, got: Data, right: Data) -> Data:
    """Floats move by the target's own error. Any other element that the target has wrong is replaced."""
    if not isinstance(value, np.ndarray) or not outline(value) == outline(got) == outline(right):
        return got
    if typed(got).dtype != typed(value).dtype:
        return got
    if not is_float(value.dtype):
        return np.where(got == right, value, got)
    with np.errstate(all="ignore"):
        error = widen(got) - widen(right)
        return np.where(np.isfinite(error), round_to(np.asarray(widen(value) + error), value.dtype), got)


def effect_on(model: Model, name: str, before: Data, after: Data) -> Effect:
    if identical(before, after):
        return Effect()
    if outline(before) != outline(after):
        return Effect(math.inf, f"changes the shape of output {name}")
    if not isinstance(before, np.ndarray):
        pairs = zip(leaves(before), leaves(after), strict=True)
        return max((effect_on(model, name, *pair) for pair in pairs), key=lambda effect: effect.size, default=Effect())
    if not is_float(before.dtype) or not is_float(after.dtype):
        changed = np.count_nonzero(before != after)
        text = f"changes {changed:,} of {count(before.size, 'element')} of output {name}"
        return Effect(changed / before.size, text, flips_a_label=True) if changed else Effect()
    before, after = before.astype(np.float64), after.astype(np.float64)
    if np.any(np.isfinite(before) != np.isfinite(after)):
        return Effect(math.inf, f"changes which elements of output {name} are finite")
    error, (flips, top_1) = relative_error(after, before), _top_1(model, name, before, after)
    return Effect(error, f"moves output {name} by {percent(error)} RMS{top_1}", flips) if error else Effect()


def holds_scores(model: Model, name: str, output: Tensor) -> bool:
    """Whether the output looks like a classifier's, by its name or by the node that gives it."""
    last = model.producers[name].op_type if name in model.producers else ""
    return bool(_SCORES.search(f"{name} {last}")) or (last == "Gemm" and output.shape[-1] in (10, 100, 1000, 1001))


def _top_1(model: Model, name: str, before: Tensor, after: Tensor) -> tuple[bool, str]:
    """For an output of shape [batch, classes] that looks like a classifier's: whether top-1 changes, and how."""
    if before.ndim < 2 or before.shape[1] < 2 or before.size != before.shape[0] * before.shape[1]:
        return False, ""
    if not holds_scores(model, name, before):
        return False, ""
    was, now = (scores.reshape(len(scores), -1).argmax(axis=1) for scores in (before, after))
    if np.array_equal(was, now):
        return False, "; top-1 is unchanged"
    if len(was) == 1:
        return True, f"; top-1 changes from class {was[0]} to {now[0]}"
    return True, f"; top-1 changes in {np.count_nonzero(was != now)} of {len(was)} rows"
