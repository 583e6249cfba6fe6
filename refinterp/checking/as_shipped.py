"""Step 1: run the model as its users run it, again and again on one loaded model."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from refinterp import progress
from refinterp.checking.subject import Subject
from refinterp.model.values import Trace, largest_gap, same
from refinterp.targets.interface import TargetFailure
from refinterp.targets.runner import Runner
from refinterp.waiting import meanwhile

_FEW = 3
_MANY = 40
"""MXNet 1.2.1's race shows in about one run of five on an idle machine, which three repeats often miss."""
_MIDDLING_BYTES = range(1 << 20, 64 << 20)
"""A smaller model's work is not split between threads. A larger one gives a race many chances in each run."""
_SECONDS = 2.0


@dataclass(frozen=True)
class Shipped:
    traces: Sequence[Trace] = ()
    """The first run, and the repeat that differs most from it, if any does. Empty if the model did not run."""
    repeats: int = 0
    """How often a loaded model is run again."""
    failure: TargetFailure | None = None
    later: Sequence[Trace | None] = ()
    """The runs on further inputs that followed. None stands for one that failed."""


def run_as_shipped(runner: Runner, subject: Subject, repeat: int | None, then: Iterable[Trace] = ()) -> Shipped:
    """Run the subject `repeat` more times, or with None as often as suits its size. Then run each of `then`.

    Those are worked out while the model loads. The runs have the processor to themselves, as a race needs.
    """
    least, most = _planned_repeats(subject) if repeat is None else (repeat, repeat)
    if not runner.target.can.runs:
        return Shipped()
    progress.working(f"running {runner.target.name} as shipped")
    feeds = subject.feeds.values
    try:
        if not most and not then:
            return Shipped([runner.run(runner.model.nodes, feeds, (), optimize=True)])
        with ExitStack() as stack:
            with meanwhile(then) as further:
                run = stack.enter_context(runner.loaded(runner.model.nodes, feeds, (), optimize=True))
            progress.working(f"running {runner.target.name} as shipped")
            traces, runs = furthest_apart(_while_quick(map(run, itertools.repeat(feeds)), least, most))
            later: list[Trace | None] = []
            for values in further.results:
                try:
                    later.append(run(values))
                except TargetFailure:
                    later.append(None)
    except TargetFailure as failure:
        return Shipped(repeats=least, failure=failure)
    return Shipped(traces, runs - 1, None, later)


def furthest_apart(series: Iterable[Trace]) -> tuple[list[Trace], int]:
    """The first trace, then the one that differs most from it if any does, and how many there were."""
    remaining = iter(series)
    first = furthest = next(remaining)
    largest, runs = 0.0, 1
    for trace in remaining:
        runs += 1
        if not same(first, first, trace) and (gap := largest_gap(first, first, trace)) >= largest:
            furthest, largest = trace, gap
    return [first] if furthest is first else [first, furthest], runs


def _planned_repeats(subject: Subject) -> tuple[int, int]:
    return _FEW, _MANY if subject.survey.total_bytes in _MIDDLING_BYTES else _FEW


def _while_quick(runs: Iterable[Trace], least: int, most: int) -> Iterator[Trace]:
    """The first run and at least `least` repeats, and up to `most` while they take little time."""
    deadline = 0.0
    for repeats, trace in enumerate(runs):
        yield trace
        deadline = deadline or time.monotonic() + _SECONDS
        if repeats >= most or (repeats >= least and time.monotonic() > deadline):
            return
