"""Pairs each iteration of a recording with the inputs that it was recorded on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.values import Trace, identical
from refinterp.targets.recorded import Recording
from refinterp.tensors.feeds import naming, resolve_feeds


@dataclass(frozen=True)
class Pairing:
    pairs: Sequence[tuple[Subject, Recording]]
    unrecorded: Sequence[str]
    """The input sets for which nothing was recorded."""
    notes: Sequence[str]


def pair(recording: Recording, model: Model, subjects: Sequence[Subject], settings: Settings) -> Pairing:
    """By name, else by the inputs that the recording holds, else in order. An iteration may bring its own inputs."""
    given = [subject for subject in subjects if not subject.feeds.generated]  # generated ones were never recorded
    iterations, pairs, notes = recording.iterations, [], []
    named = {source: _named_like(source, given) for source in iterations}
    is_in_order = not any(named.values()) and len(iterations) in (1, len(given))
    for position, (source, iteration) in enumerate(iterations.items()):
        holds_inputs = not iteration.tensors.keys().isdisjoint(model.inputs)
        fitting = [
            s for s in (*given[position : position + 1], *given) if holds_inputs and has_inputs_of(s, iteration.tensors)
        ]
        found = named[source] or next(iter(fitting), given[position] if given and is_in_order else None)
        if found is None:
            found = _own_inputs(model, source, iteration.tensors, settings, is_only=len(iterations) == 1)
        elif not has_inputs_of(found, iteration.tensors):
            notes.append(f"{source} holds other inputs than {found.name}, on which it was judged")
        pairs.append((found, iteration))
    return Pairing(pairs, [s.name for s in given if all(s is not paired for paired, _ in pairs)], notes)


def has_inputs_of(subject: Subject, recorded: Trace) -> bool:
    """True also of a recording that holds no inputs."""
    feeds = subject.feeds.values
    try:
        held = resolve_feeds(subject.model, feeds | {name: recorded[name] for name in feeds if name in recorded})[1]
    except BadInput:
        return False
    return all(identical(feeds[name], data) for name, data in held.values.items())


def _named_like(source: str, subjects: Sequence[Subject]) -> Subject | None:
    """The one input set with the name of the recorded file, or of the folder that holds the file."""

    def stem(name: str) -> str:
        return Path(name).name.removesuffix(".npz")

    for name in (stem(source), Path(source).absolute().parent.name):
        if len(alike := [subject for subject in subjects if stem(subject.name) == name]) == 1:
            return alike[0]
    return None


def _own_inputs(model: Model, source: str, recorded: Trace, settings: Settings, *, is_only: bool) -> Subject:
    missing = [name for name in model.inputs if name not in recorded]
    if missing and not any(Path(source).glob("input_*.pb")):
        advice = "pass the inputs that it was recorded with" if is_only else "pass one input set for each iteration"
        raise BadInput(f"{source} does not hold the input {missing[0]!r}; {advice}")
    with naming(source, is_needed=not is_only):
        inputs = Path(source) if missing else {name: recorded[name] for name in model.inputs}
        return Subject.of(*resolve_feeds(model, inputs), settings, source)
