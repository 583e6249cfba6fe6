"""A target whose importer needs rewrites. The model is tried at its own opset first, and at another only if refused."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from refinterp.errors import BadInput
from refinterp.model.graph import Model, tensor_type
from refinterp.model.values import Data, Trace, identical, typed
from refinterp.targets.interface import Refused, Session, TargetFailure
from refinterp.targets.onnx_target import OnnxSession, OnnxTarget
from refinterp.targets.rewrites.draft import Draft
from refinterp.targets.rewrites.opsets import CannotLower, lower_opset, raise_opset
from refinterp.targets.rewrites.passes import PASSES
from refinterp.targets.rewrites.verify import verify
from refinterp.tensors.feeds import resolve_feeds


@dataclass(frozen=True)
class Rewritten:
    model: Model
    notes: tuple[str, ...] = ()
    """Empty if the graph is as it was."""

    def through(self, passes: Sequence[str], *, as_shipped: bool = True) -> "Rewritten":
        model, notes = self.model, list(self.notes)
        for name in passes:
            draft = Draft(model, as_shipped=as_shipped)
            PASSES[name](draft)
            notes += draft.changes
            model = draft.finish()
        return Rewritten(model, tuple(notes))


class RewritingTarget(OnnxTarget):
    _noted: Sequence[str] = ()

    def load(self, model: Model, *, optimize: bool) -> Session:
        """The import waits for the first run, because old importers need the inputs' shapes."""
        self.description()
        return RewritingSession(self, model, optimize)

    def standalone(self, model: Model) -> Model:
        """Only a run tells which rewrites the importer needs."""
        session = RewritingSession(self, model, optimize=True)
        with session, suppress(BadInput, TargetFailure):
            session.run(resolve_feeds(model, None)[1].values)
        return super().standalone(session.rewritten.model)

    def note_rewrites(self, rewrites: Sequence[str]) -> None:
        """All of them share one note."""
        if _note_on(self._noted) in self.notes:
            self.notes.remove(_note_on(self._noted))
            rewrites = [*self._noted, *rewrites]
        self._noted = list(dict.fromkeys(rewrites))
        if rewrites:
            self.notes.append(_note_on(self._noted))

    def candidates(self, model: Model, *, as_shipped: bool) -> Iterator[Rewritten]:
        """The least rewritten first."""
        least = Rewritten(model).through(self.framework.rewrites, as_shipped=as_shipped)
        yield least
        if (newer := self.description().get("newer_opset")) and raise_opset(draft := Draft(least.model), newer):
            yield Rewritten(draft.finish(), (*least.notes, f"opset raised to {newer}"))
        for opset in self.description().get("opsets", ()):
            draft = Draft(least.model)
            try:
                if not lower_opset(draft, opset):
                    continue
            except CannotLower:
                return
            draft.fold()
            notes = (*least.notes, f"opset lowered to {opset}", *draft.changes)
            yield Rewritten(draft.finish(), notes).through(self.framework.rewrites)


class RewritingSession(Session):
    def __init__(self, target: RewritingTarget, model: Model, optimize: bool) -> None:
        self._target, self._model, self._optimize = target, model, optimize
        self.rewritten = Rewritten(model)
        """What ran last, or else what was tried first."""
        self._session: Session | None = None
        self._feeds: list[Data] = []
        self._takes_any_shape = target.description().get("takes_any_shape", False)

    def run(self, feeds: Mapping[str, Data]) -> Trace:
        values = [feeds[name] for name in self._model.inputs]
        shapes_fit = self._takes_any_shape or list(map(_shape, values)) == list(map(_shape, self._feeds))
        if self._session is not None and shapes_fit:
            trace = self._run(self.rewritten.model, values)
            if self.rewritten.notes and not identical(values, self._feeds):
                verify(self._model, self.rewritten.model, feeds)
        else:
            trace = self._import(feeds, values)
        self._feeds = values
        return trace

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()

    def _import(self, feeds: Mapping[str, Data], values: list[Data]) -> Trace:
        refusals: list[Refused] = []
        model = self._model if self._takes_any_shape else _with_shapes(self._model, feeds)
        for candidate in self._target.candidates(model, as_shipped=self._optimize):
            self.close()
            if not refusals:
                self.rewritten = candidate
            try:
                trace = self._run(candidate.model, values)
                if candidate.notes:
                    verify(self._model, candidate.model, feeds)
            except Refused as refusal:
                refusals.append(refusal)
                continue
            self.rewritten = candidate
            self._target.note_rewrites(candidate.notes)
            return trace
        self.close()
        raise refusals[0]

    def _run(self, model: Model, values: list[Data]) -> Trace:
        """Outputs that are weights by now don't go through the importer, which might change their type."""
        results = {**model.weights}
        if computed := [info for info in model.proto.graph.output if info.name not in model.weights]:
            if self._session is None:
                draft = Draft(model)
                draft.graph.ClearField("output")
                draft.graph.output.extend(computed)
                self._session = OnnxSession(self._target, draft.finish(), self._optimize)
            results |= self._session.run(dict(zip(model.inputs, values, strict=True)))
        names = dict(zip(self._model.outputs, model.outputs, strict=True))
        self.precomputed = [old for old, new in names.items() if new in model.weights]
        return {old: results[new] for old, new in names.items()}


def _shape(data: Data) -> tuple[int, ...] | None:
    return data.shape if isinstance(data, np.ndarray) else None


def _with_shapes(model: Model, feeds: Mapping[str, Data]) -> Model:
    draft = Draft(model)
    for info in draft.graph.input:
        if info.name in model.inputs and info.type.HasField("tensor_type"):
            info.type.CopyFrom(tensor_type(typed(feeds[info.name]).dtype, feeds[info.name].shape))
    return draft.finish()


def _note_on(rewrites: Sequence[str]) -> str:
    return "rewritten for the importer, and verified by the oracle: " + "; ".join(rewrites)
