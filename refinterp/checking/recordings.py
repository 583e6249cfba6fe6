"""Pairs each iteration of a recording with the inputs that it was recorded on."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.errors import BadInput
from refinterp.model.dtypes import is_float
from refinterp.model.graph import Model
from refinterp.model.values import Data, Trace, identical, relative_error, widen
from refinterp.results import Finding
from refinterp.targets.recorded import Recording
from refinterp.tensors.feeds import digest_of, naming, resolve_feeds
from refinterp.tensors.files import read_tensors
from refinterp.tensors.folders import numbered_files
from refinterp.tensors.raw import with_shapes
from refinterp.tensors.tensor_set import TensorSet

_ROUNDED = 2.0**-7
"""A device may dump its inputs as it stores them. bfloat16 moves them by half of this at most."""


@dataclass(frozen=True)
class Pairing:
    pairs: Sequence[tuple[Subject, Recording]]
    gaps: Sequence[Finding]
    """For the input sets of which nothing was recorded, and the iterations whose inputs are not known."""
    notes: Sequence[str]


def pair(recording: Recording, model: Model, subjects: Sequence[Subject], settings: Settings) -> Pairing:
    """By the inputs that an iteration holds. Where it holds none, by name, or else in order."""
    given = [subject for subject in subjects if not subject.feeds.generated]  # generated ones were never recorded
    iterations, pairs, unfed, notes = recording.iterations, list[tuple[Subject, Recording]](), [], list[str]()
    named = {source: _named_like(source, given) for source in iterations}
    is_one_file = len({source.rpartition("#")[0] or source for source in iterations}) == 1
    in_order = given if not any(named.values()) and (is_one_file or len(iterations) == len(given)) else []
    for position, (source, iteration) in enumerate(iterations.items()):
        likely = named[source] or next(iter(in_order[position:]), None)
        with naming(source, is_needed=len(iterations) > 1):
            if held := _inputs_in(source, iteration.tensors, model, settings):
                found, note = _by_inputs(source, held, [likely, *given] if likely else given, model, settings)
            else:
                found, note = _by_digest(source, iteration.tensors, likely, subjects)
        if found and found is likely and not (held or named[source] or note or position) and given[1:]:
            note = f"iterations were paired with input sets in order, starting with {source} and {found.name}"
        notes += filter(None, [note])
        if found:
            pairs.append((found, iteration.typed_like(found.values)))
        else:
            unfed.append(source)
    if not pairs:
        missing = next(name for name in model.inputs if name not in iterations[unfed[0]].tensors)
        advice = "pass one input set for each iteration" if unfed[1:] else "pass the inputs that it was recorded with"
        raise BadInput(f"{unfed[0]} does not hold the input {missing!r}; {advice}")
    unrecorded = [subject.name for subject in given if all(subject is not paired for paired, _ in pairs)]
    return Pairing(pairs, list(_gaps(unrecorded, unfed, len(iterations))), notes)


def _gaps(unrecorded: Sequence[str], unfed: Sequence[str], iterations: int) -> Iterator[Finding]:
    if absent := ", ".join(unrecorded):
        message = f"nothing was recorded for {absent}; give a folder with a recording named after each"
        yield Finding("unchecked", (), message)
    if unfed:
        message = (
            f"only {iterations - len(unfed)} of {iterations} iterations could be judged: the inputs of "
            f"{unfed[0]}{f' and {len(unfed) - 1} more' * bool(unfed[1:])} are not known; pass an input set for each"
        )
        yield Finding("unchecked", (), message)


def has_inputs_of(subject: Subject, recorded: Trace) -> bool:
    """True also of a recording that holds no inputs."""
    return _gap(subject, recorded) == 0


def _gap(subject: Subject, recorded: Trace) -> float:
    """How far the recorded inputs lie from the subject's, as the largest relative RMS."""
    feeds = subject.feeds.values
    recorded = recorded.typed_like(feeds) if isinstance(recorded, TensorSet) else recorded
    names = [name for name in feeds if name in recorded and name not in subject.model.outputs]  # an output is judged
    try:
        held = resolve_feeds(subject.model, feeds | {name: recorded[name] for name in names})[1]
    except BadInput:
        return math.inf
    return max((_gap_between(data, feeds[name]) for name, data in held.values.items()), default=0.0)


def _gap_between(recorded: Data, given: Data) -> float:
    if identical(recorded, given):
        return 0.0
    if not isinstance(given, np.ndarray) or not is_float(given.dtype) or recorded.shape != given.shape:
        return math.inf
    return relative_error(widen(recorded), widen(given)) or math.inf  # zero: they differ where one is not finite


def _inputs_in(source: str, recorded: Trace, model: Model, settings: Settings) -> Trace:
    """A recording that holds some of the inputs, or else the input files beside it."""
    if not recorded.keys().isdisjoint(model.inputs):
        return recorded
    has_files = model.inputs and numbered_files(Path(source), "input")
    return read_tensors(source, list(model.inputs), with_shapes(model.inputs, settings.shapes)) if has_files else {}


def _by_inputs(
    source: str, held: Trace, candidates: Sequence[Subject], model: Model, settings: Settings
) -> tuple[Subject | None, str]:
    """The input set that has these inputs, or one that they were rounded from. Else they are a set of their own."""
    if same := next((subject for subject in candidates if has_inputs_of(subject, held)), None):
        return same, ""
    if near := next((subject for subject in candidates if _gap(subject, held) < _ROUNDED), None):
        return near, f"{source} holds slightly other inputs than {near.name}, on which it was judged"
    if not held.keys() >= model.inputs.keys():
        return None, ""
    overridable = [info.name for info in model.proto.graph.input if info.name in model.weights and info.name in held]
    overrides = [name for name in overridable if _gap_between(held[name], model.weights[name]) >= _ROUNDED]
    own = resolve_feeds(model, {name: held[name] for name in (*model.inputs, *overrides)})
    return Subject.of(*own, settings, source), f"{source} was judged on the inputs that it holds" * bool(candidates)


def _by_digest(
    source: str, recorded: Trace, likely: Subject | None, subjects: Sequence[Subject]
) -> tuple[Subject | None, str]:
    """What `refinterp run` wrote says which inputs it had, and those may have been generated."""
    digest = recorded.oracle_inputs if isinstance(recorded, TensorSet) else ""
    if same := next((subject for subject in subjects if digest and digest_of(subject.feeds.values) == digest), None):
        return same, ""
    return likely, f"{source} was computed from other inputs than {likely.name}" if digest and likely else ""


def _named_like(source: str, subjects: Sequence[Subject]) -> Subject | None:
    """The one input set with the name of the recorded file, or of the folder that holds the file."""

    def stem(name: str) -> str:
        return re.sub(r"(?i)\.(npz|safetensors|npy|bin|raw|json)$", "", Path(name).name)

    for name in (stem(source), Path(source).absolute().parent.name):
        if len(alike := [subject for subject in subjects if stem(subject.name) == name]) == 1:
            return alike[0]
    return None
