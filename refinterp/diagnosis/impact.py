"""How far a fault moves the model's outputs."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from refinterp import progress
from refinterp.diagnosis.problem import Problem, shown_by
from refinterp.model.dtypes import is_float
from refinterp.model.extract import ancestors
from refinterp.model.graph import Model
from refinterp.model.values import Data, Tensor, Trace, identical, narrow, outline, relative_error, typed
from refinterp.oracle.expectation import Oracle

_SCORES = re.compile("logit|prob|score|class|pred|softmax", re.IGNORECASE)


def impact_of(oracle: Oracle, fixed: Trace, problems: Sequence[Problem], *, only_cause: bool) -> str:
    """The oracle runs on from the wrong tensors and from the right ones. `fixed` holds the feeds and random draws.

    Among several causes, only the first node is followed, because later ones may carry the others' errors too.
    """
    progress.working("measuring the effect on the outputs")
    followed = problems if only_cause else problems[:1]
    wrong = {name: problem.trace[name] for problem in followed for name in shown_by(problem)}
    right = {} if only_cause else _evaluate(oracle, list(wrong), followed[0].trace)
    outputs = [name for name in oracle.model.outputs if name in oracle.model.producers]
    before, after = (_evaluate(oracle, outputs, {**fixed, **known}) | known for known in (right, wrong))
    subject = "the first of these alone" if len(followed) < len(problems) else "this"
    if not all(name in before for name in outputs):
        return ""
    if not all(name in after for name in outputs):
        return f"{subject} keeps the rest of the model from running"
    effects = [_effect(oracle.model, name, before[name], after[name]) for name in outputs]
    size, effect = max(effects, default=(0.0, ""))
    return f"{subject} {effect}" if size else f"{subject} does not move the model's outputs on these inputs"


def _evaluate(oracle: Oracle, names: Sequence[str], known: Mapping[str, Data]) -> dict[str, Data]:
    outcomes = oracle.expect(ancestors(oracle.model, names, known), known, names, allowances=False)
    return {name: narrow(e.value) for outcome in outcomes for name, e in outcome.expected.items() if name in names}


def _effect(model: Model, name: str, before: Data, after: Data) -> tuple[float, str]:
    if identical(before, after):
        return 0.0, ""
    if not isinstance(before, np.ndarray) or outline(before) != outline(after) or before.dtype != typed(after).dtype:
        return np.inf, f"changes the {'shape' if outline(before) != outline(after) else 'contents'} of output {name}"
    if not is_float(before.dtype):
        share = float(np.mean(before != after))
        return share, f"changes {_percent(share)} of the elements of output {name}"
    before, after = before.astype(np.float64), after.astype(np.float64)
    if np.any(np.isfinite(before) != np.isfinite(after)):
        return np.inf, f"changes which elements of output {name} are finite"
    error = relative_error(after, before)
    return error, f"moves output {name} by {_percent(error)} RMS{_top_1(model, name, before, after)}"


def _percent(share: float) -> str:
    return f"{share:.1e}" if share < 1e-4 else f"{float(f'{100 * share:.2g}'):g}%"


def _top_1(model: Model, name: str, before: Tensor, after: Tensor) -> str:
    """For an output of shape [batch, classes] that looks like a classifier's."""
    last = model.producers[name].op_type
    is_scores = _SCORES.search(f"{name} {last}") or (last == "Gemm" and before.shape[-1] in (10, 100, 1000, 1001))
    if not is_scores or before.ndim < 2 or before.shape[1] < 2 or before.size != before.shape[0] * before.shape[1]:
        return ""
    was, now = (scores.reshape(len(scores), -1).argmax(axis=1) for scores in (before, after))
    if np.array_equal(was, now):
        return "; top-1 is unchanged"
    if len(was) == 1:
        return f"; top-1 changes from class {was[0]} to {now[0]}"
    return f"; top-1 changes in {np.count_nonzero(was != now)} of {len(was)} rows"
