"""Holds tensors against the stored ones of a data set."""

from collections.abc import Iterator

import numpy as np

from refinterp import progress
from refinterp.checking.examination import Examination
from refinterp.diagnosis.cautions import lowered_nodes
from refinterp.errors import RefinterpError
from refinterp.golden.expected import values_of
from refinterp.golden.folder import DataSet, Stored
from refinterp.judge.compare import compare
from refinterp.judge.elements import is_vacuous
from refinterp.judge.judgement import Comparison, Waiver
from refinterp.model.graph import Model
from refinterp.model.values import Data, Trace, leaves, narrow
from refinterp.oracle.allowances.expected import Expectation
from refinterp.results import Finding, Kind, Mismatch


def disagreements(data_set: DataSet, trace: Trace, judged: Examination) -> Iterator[Finding]:
    """The first tensors that differ from the stored ones, and the outputs that can't be compared.

    What follows a tensor that differs carries its error, and is passed over. So is what follows a segment that passed
    with a caution on its precision or range, since stored allowances hold plain rounding only.
    """
    model = data_set.subject.oracle.model
    unusual = [j for j in judged.segments if j.status == "imprecise" or Waiver.OUT_OF_RANGE in j.waivers]
    spoilt = {name for judgement in unusual for name in judgement.node.writes}
    spoilt.update(name for node in lowered_nodes(data_set.subject.oracle, judged.lowerings) for name in node.writes)
    for done, name in enumerate([*(name for name in model.outputs if name not in model.producers), *model.producers]):
        if name in model.producers and spoilt.intersection([name, *model.producers[name].reads]):
            spoilt.add(name)
        elif name in data_set.stored and name in trace:
            progress.working("comparing with the stored tensors", done, len(model.producers))
            stored = data_set.stored[name]()
            # Two frameworks' results may lie on opposite sides of the allowance.
            found = _compare(name, trace[name], stored, 2 if data_set.foreign else 1)
            if found and not found.passed:
                spoilt.add(name)
                message = ": ".join(filter(None, [f"differs from the stored {stored.source}", found.malformed]))
                yield _finding("wrong", model, name, message, found.mismatch)
            elif name in model.outputs and (found is None or _is_vacuous(stored)):
                reason = stored.allowance.missing or "its allowance is so wide that all zeros would pass"
                yield _finding("unchecked", model, name, f"{stored.source} can't be verified: {reason}")


def disputes(data_set: DataSet) -> Iterator[str]:
    """A note for each stored output that today's oracle does not give."""
    oracle, feeds = data_set.subject.oracle, data_set.subject.feeds
    for name, value in values_of(oracle, feeds.values, oracle.model.outputs):
        stored = data_set.stored[name]()
        found = None if isinstance(value, RefinterpError) else _compare(name, narrow(value), stored, 1)
        if found and not found.passed:
            yield f"the stored {stored.source} itself disagrees with the oracle, so the folder may be at fault"


def _compare(name: str, got: Data, stored: Stored, factor: int) -> Comparison | None:
    if stored.allowance.missing:
        return None
    return compare(name, got, Expectation(stored.value, [factor * limit for limit in stored.allowance.limits]))


def _is_vacuous(stored: Stored) -> bool:
    """Each node has been judged sharply already, so a wide allowance is no gap unless it says nothing at all."""
    with np.errstate(all="ignore"):
        return is_vacuous(
            list(zip(leaves(stored.value.data), stored.allowance.limits, strict=True)), stored.value.dtype
        )


def _finding(kind: Kind, model: Model, name: str, message: str, mismatch: Mismatch | None = None) -> Finding:
    """Named after the node that writes the tensor. Reports show an explanation beside a mismatch, and no message."""
    node = model.producers.get(name)
    names, operator = ((node.name,), node.op_type) if node else ((name,), "")
    return Finding(kind, names, message, operator, mismatch=mismatch, explanation=message if mismatch else "")
