"""Whole runs of the oracle: before a target sees the model, and to measure accumulated error."""

from collections.abc import Iterator, Mapping

import numpy as np

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.model.dtypes import is_float
from refinterp.model.graph import Node
from refinterp.model.values import Data, Trace, outline, relative_error, tensors_in, widen
from refinterp.oracle.expectation import Oracle, Outcome


def _run(oracle: Oracle, feeds: Mapping[str, Data]) -> Iterator[Outcome]:
    model = oracle.model
    for done, outcome in enumerate(oracle.expect(model.nodes, feeds, model.producers, allowances=False)):
        progress.working("running the oracle", done, len(model.nodes))
        yield outcome


def survey(oracle: Oracle, feeds: Mapping[str, Data]) -> dict[Node, int]:
    """The bytes that each node writes.

    An invalid node or an exceeded limit is raised here, so that no target is blamed for it or exhausted by it.
    """
    sizes = {}
    for outcome in _run(oracle, feeds):
        if isinstance(outcome.error, BadInput):
            raise outcome.error
        values = [expected.value for expected in outcome.expected.values()]
        sizes[outcome.node] = sum(x.size * value.dtype.itemsize for value in values for x in tensors_in(value.data))
    return sizes


def accumulated_errors(oracle: Oracle, feeds: Mapping[str, Data], trace: Trace) -> dict[Node, float]:
    """Each node's RMS error against an end-to-end float64 run, relative to the RMS of its result."""
    errors = {}
    for outcome in _run(oracle, feeds):
        for name, expected in outcome.expected.items():
            got, (value, dtype) = trace.get(name), expected.value
            if isinstance(got, np.ndarray) and is_float(dtype) and outline(got) == outline(value):
                errors[outcome.node] = relative_error(widen(got), widen(value))
    return errors
