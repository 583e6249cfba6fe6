"""Pairs each iteration of a recording with the inputs that it was recorded on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.values import Trace, identical
from refinterp.targets.recorded import Recording
from refinterp.tensors.feeds import digest_of, naming, resolve_feeds
from refinterp.tensors.tensor_set import TensorSet


@dataclass(frozen=True)
class Pairing:
    pairs: Sequence[tuple[Subject, Recording]]
    unrecorded: Sequence[str]
    """The input sets for which nothing was recorded."""
    unfed: Sequence[str]
    """The iterations whose inputs are not known."""
    notes: Sequence[str]


def pair(recording: Recording, model: Model, subjects: Sequence[Subject], settings: Settings) -> Pairing:
    """By name, else by the inputs that the recording holds, else in order. An iteration may bring its own inputs."""
    given = [subject for subject in subjects if not subject.feeds.generated]  # generated ones were never recorded
    iterations, pairs, unfed, notes = recording.iterations, [], [], []
    named = {source: _named_like(source, given) for source in iterations}
    is_one_file = len({source.rpartition("#")[0] or source for source in iterations}) == 1
    in_order = given if not any(named.values()) and (is_one_file or len(iterations) == len(given)) else []
    for position, (source, iteration) in enumerate(iterations.items()):
        holds_inputs = not iteration.tensors.keys().isdisjoint(model.inputs)
        fitting = [
            s for s in (*given[position : position + 1], *given) if holds_inputs and has_inputs_of(s, iteration.tensors)
        ]
        if isinstance(iteration.tensors, TensorSet) and (digest := iteration.tensors.oracle_inputs):
            fitting += [subject for subject in subjects if digest_of(subject.feeds.values) == digest]
        found = named[source] or next(iter((*fitting, *in_order[position:])), None)
        if found and not has_inputs_of(found, iteration.tensors):
            notes.append(f"{source} holds other inputs than {found.name}, on which it was judged")
        with naming(source, is_needed=len(iterations) > 1):
            found = found or _own_inputs(model, source, iteration.tensors, settings)
        if found:
            pairs.append((found, iteration.typed_like(found.values)))
        else:
            unfed.append(source)
    if not pairs:
        missing = next(name for name in model.inputs if name not in iterations[unfed[0]].tensors)
        advice = "pass one input set for each iteration" if unfed[1:] else "pass the inputs that it was recorded with"
        raise BadInput(f"{unfed[0]} does not hold the input {missing!r}; {advice}")
    return Pairing(pairs, [s.name for s in given if all(s is not paired for paired, _ in pairs)], unfed, notes)


def has_inputs_of(subject: Subject, recorded: Trace) -> bool:
    """True also of a recording that holds no inputs."""
    feeds = subject.feeds.values
    recorded = recorded.typed_like(feeds) if isinstance(recorded, TensorSet) else recorded
    try:
        held = resolve_feeds(subject.model, feeds | {name: recorded[name] for name in feeds if name in recorded})[1]
    except BadInput:
        return False
    return all(identical(feeds[name], data) for name, data in held.values.items())


def _named_like(source: str, subjects: Sequence[Subject]) -> Subject | None:
    """The one input set with the name of the recorded file, or of the folder that holds the file."""

    def stem(name: str) -> str:
        return re.sub(r"(?i)\.(npz|safetensors|npy|bin|raw|json)$", "", Path(name).name)

    for name in (stem(source), Path(source).absolute().parent.name):
        if len(alike := [subject for subject in subjects if stem(subject.name) == name]) == 1:
            return alike[0]
    return None


def _own_inputs(model: Model, source: str, recorded: Trace, settings: Settings) -> Subject | None:
    missing = [name for name in model.inputs if name not in recorded]
    if missing and not any(Path(source).glob("input_*")):
        return None
    inputs = Path(source) if missing else {name: recorded[name] for name in model.inputs}
    return Subject.of(*resolve_feeds(model, inputs, shapes=settings.shapes if missing else {}), settings, source)
