"""For a model with a key-value cache: one more token, on the cache that an input set produced."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from refinterp import progress
from refinterp.checking.as_shipped import run_as_shipped
from refinterp.checking.examination import Examination, examine_further
from refinterp.checking.looks.second import faults_of_state
from refinterp.checking.nodes import judge_nodes
from refinterp.checking.subject import Subject
from refinterp.diagnosis.problem import Problem, describe_failure
from refinterp.model.dtypes import is_float
from refinterp.model.values import Data, narrow, widen
from refinterp.tensors.generation.decoder import Decoder
from refinterp.tensors.generation.step import NoStep, step_after
from refinterp.tensors.generation.survey import Survey

NAME = "the decoding step"
TRIED = "a one-token step on the cache that the prompt produced"
_TRIGGER = "one new token on the cache that the prompt produced"


@dataclass(frozen=True)
class Stepped:
    found: Examination | None = None
    """None if no step was taken."""
    problems: Sequence[Problem] = ()
    """Those that the prompt did not show."""
    notes: Sequence[str] = ()


def take_step(prompt: Examination, blamed: Collection[str], repeat: int | None) -> Stepped:
    """`blamed` names the nodes whose fault is known."""
    try:
        subject = _next_subject(prompt)
        if subject is None:
            return Stepped()
        with progress.within(NAME):
            found = _examine(prompt, subject, repeat)
            problems = [_triggered(p) for p in found.problems if not any(name in blamed for name in p.names)]
            if repeat != 0 and prompt.shipped.traces and found.shipped.traces and not (blamed or found.has_fault):
                problems += _on_one_loaded_model(prompt, found)
    except NoStep as reason:
        return Stepped(notes=[f"no one-token step was checked on the key-value cache, since {reason}"])
    return Stepped(found, problems)


def _next_subject(prompt: Examination) -> Subject | None:
    """None for a model without a cache."""
    subject, feeds = prompt.subject, prompt.subject.feeds.values
    shapes = {name: data.shape for name, data in feeds.items() if isinstance(data, np.ndarray)}
    decoder = Decoder(Survey(subject.model).with_shapes(shapes))
    if not any(cache.node or "past" in cache.past.lower() for cache in decoder.caches):
        return None
    step = subject.fed(step_after(decoder, feeds, partial(_produced, prompt)), NAME)
    if step.survey.invalid:
        raise NoStep(f"the model rejects it: {step.survey.invalid}")
    return step


def _produced(prompt: Examination, output: str) -> Data:
    """The target's own cache, as its users would feed it back. One that is ruined would show nothing more."""
    own, right = prompt.outputs.get(output), prompt.subject.survey.outputs.get(output)
    if right is None:
        return own
    is_alike = isinstance(own, np.ndarray) and (own.shape, own.dtype) == (np.shape(right[0]), right[1])
    return own if is_alike and (not is_float(right[1]) or np.isfinite(widen(own)).all()) else narrow(right)


def _examine(prompt: Examination, subject: Subject, repeat: int | None) -> Examination:
    """A refusal counts against the target only if the oracle has shown the whole step to be valid.

    A native model may also have limits on its sizes that the oracle's graph lacks.
    """
    runner, model = prompt.runner, subject.model
    shipped = run_as_shipped(runner, subject, repeat)
    is_valid = subject.survey.outputs.keys() >= {name for name in model.outputs if name in model.producers}
    if shipped.failure and not (is_valid and runner.target.can.runs_any_graph):
        raise NoStep(f"it may be invalid, and {describe_failure(shipped.failure)}")
    return examine_further(subject, shipped, judge_nodes(runner, subject, shipped))


def _triggered(problem: Problem) -> Problem:
    return replace(problem, trigger=", ".join(filter(None, [_TRIGGER, problem.trigger])))


def _on_one_loaded_model(prompt: Examination, step: Examination) -> list[Problem]:
    """Users run the step on the model that ran the prompt. A refusal of other sizes is the second look's to report."""
    shipped = run_as_shipped(prompt.runner, prompt.subject, 0, [step.subject.feeds.values])
    later = next(iter(shipped.later), None)
    return [] if later is None else faults_of_state(step, [prompt.subject], later)
