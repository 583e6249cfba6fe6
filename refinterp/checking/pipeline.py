"""The one pipeline: each input set and its decoding step are examined, then come the second look and any search."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from refinterp import progress
from refinterp.checking import decoding
from refinterp.checking.choices import other_choices
from refinterp.checking.conclusion import Tally, conclude
from refinterp.checking.conversion import Conversion
from refinterp.checking.examination import Examination, examine, runner_for
from refinterp.checking.layers import cautions_in_layers
from refinterp.checking.looks import second
from refinterp.checking.looks.search import search
from refinterp.checking.nodes import TRACE_BYTES
from refinterp.checking.recordings import pair
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.checking.summary import summarise, unexamined
from refinterp.checking.witness import Witness
from refinterp.diagnosis.problem import Problem
from refinterp.model.graph import Model, subgraphs
from refinterp.model.values import Trace
from refinterp.results import Finding, Result
from refinterp.targets import open_target, validate_target
from refinterp.targets.interface import Target, TargetUnavailable
from refinterp.targets.recorded import Recording
from refinterp.targets.runner import Runner
from refinterp.tensors.feeds import naming
from refinterp.text import count

Further: TypeAlias = Callable[[Examination], Iterable[Finding]]
"""A caller's own test of an input set that has been examined."""


class Pipeline:
    """For one model with its input sets. What the oracle has worked out serves every target."""

    def __init__(
        self, model: Model, subjects: Sequence[Subject], settings: Settings, witness: Witness | None = None
    ) -> None:
        """With the `witness` of a native model, its conversion is judged too."""
        self._model, self._subjects, self._settings, self._witness = model, subjects, settings, witness

    def check(self, heading: Result, spec: str, further: Further | None = None) -> Result:
        """Open the target that `spec` names, and fill in `heading` with its result."""
        try:
            with self._open(spec) as target:
                return self.judge(heading, target, further)
        except TargetUnavailable as error:
            choice = validate_target(spec)
            return replace(heading, target=choice.name, version=choice.version or "", error=str(error))

    def judge(self, heading: Result, target: Target, further: Further | None = None) -> Result:
        witness = self._witness
        if witness and witness.is_own(target) and further is None:
            tally = self._on_own_framework
        elif witness and not target.layers:  # a target can run a wrong export correctly
            tally = self._without_a_valid_export(target) or self._take_steps(target, further)
            self._conversion.add_to(tally)
        else:
            tally = self._take_steps(target, further)
        if witness and any(kind == "conversion" for kind, _ in tally.problems):
            tally.notes.append(f"the conversion is that of {witness.exporter}, and was held against {witness.name}")
        return conclude(heading, tally, target, self._settings, next(iter(self._subjects), None))

    def _open(self, spec: str) -> AbstractContextManager[Target]:
        if self._witness and self._witness.is_named_by(spec):
            return nullcontext(self._witness.target())
        settings = self._settings
        return open_target(
            spec,
            self._model,
            options=settings.options,
            python=settings.python,
            timeout=settings.timeout,
            allow_code=settings.allow_code,
        )

    def _take_steps(self, target: Target, further: Further | None = None) -> Tally:
        tally = Tally()
        (subject, showing), *others = self._runs(target, tally)
        is_several = bool(others)
        first = self._examine(subject, showing, tally, further, is_several=is_several, is_first=True)
        fresh: dict[Subject, Trace] = {}
        self._decode(first, tally, is_several=is_several)
        stepped = {subject.shapes}
        for subject, showing in others:
            found = self._examine(subject, showing, tally, further, is_several=is_several, is_first=False)
            if found.shipped.traces and subject in self._second_look.given:
                fresh[subject] = found.shipped.traces[0]
            if subject.shapes not in stepped:
                stepped.add(subject.shapes)
                self._decode(found, tally, is_several=is_several)
            del found  # its trace is not held while the next one is taken
        if is_several:
            tally.tried.append(count(1 + len(others), "input set"))
        if target.can.runs:
            self._look_again(first, fresh, tally)
        if target.can.runs and self._settings.search:
            searched = search(first, self._settings.search, self._settings.seed, tally.blamed)
            for name, problem in searched.found:
                tally.add(name, self._attributed([problem], target))
            tally.tried.append(searched.text)
            tally.notes += searched.notes
        tally.skipped += self._skipped(target, first)
        return tally

    @cached_property
    def _on_own_framework(self) -> Tally:
        """It serves that target, and the conversion for all others. Raises `TargetUnavailable`."""
        assert self._witness is not None
        return self._take_steps(self._witness.target())

    @cached_property
    def _conversion(self) -> Conversion:
        assert self._witness is not None
        try:
            with progress.within("the conversion"):
                return Conversion(self._witness, self._on_own_framework)
        except TargetUnavailable as error:
            return Conversion(self._witness, Tally(), str(error))

    def _without_a_valid_export(self, target: Target) -> Tally | None:
        """Where the exporter has made an input set invalid, that is no bad input. But no importer can be judged."""
        invalid = {subject.survey.invalid_node for subject in self._subjects if subject.survey.invalid}
        if not invalid or not target.can.runs_any_graph:
            return None
        if not invalid <= {node for fault in self._conversion.faults for node in fault.nodes}:
            return None
        skipped = f"running {target.name}, since the export is invalid on these inputs"
        return Tally(list(map(unexamined, self._subjects)), skipped=[skipped])

    def _attributed(self, problems: Sequence[Problem], target: Target) -> Sequence[Problem]:
        """An importer is given the export, so it has to follow that. Any other target may follow the original."""
        if self._witness is None or target.can.runs_any_graph:
            return problems
        found = self._witness.attributed(problems)
        return found if target.layers else [problem for problem in found if not self._conversion.accounts_for(problem)]

    @cached_property
    def _second_look(self) -> second.Plan:
        return second.plan_second_look(self._subjects[0], self._subjects[1:], self._settings)

    def _runs(self, target: Target, tally: Tally) -> Sequence[tuple[Subject, Target]]:
        """Each input set, with the target that shows its tensors."""
        if not isinstance(target, Recording):
            return [(subject, target) for subject in self._subjects]
        pairing = pair(target, self._model, self._subjects, self._settings)
        tally.notes += pairing.notes
        tally.add("", findings=pairing.gaps)
        return pairing.pairs

    def _examine(
        self,
        subject: Subject,
        target: Target,
        tally: Tally,
        further: Further | None,
        *,
        is_several: bool,
        is_first: bool,
    ) -> Examination:
        repeat = self._settings.repeat
        with progress.within(subject.name) if is_several else nullcontext(), naming(subject.name, is_needed=is_several):
            runner = runner_for(subject, target)
            then = self._after_the_first(runner) if is_first and target.can.runs else ()
            found = examine(subject, runner, repeat, then)
            problems = self._attributed(found.problems, target)
            if self._witness and target.layers:
                problems = self._witness.with_choices(problems, other_choices(found))
            found = replace(found, problems=problems)
            tally.summaries.append(summarise(found, accumulate=self._settings.accumulate))
            tally.add(subject.name if is_several else "", found.problems, further(found) if further else ())
        return found

    def _after_the_first(self, runner: Runner) -> Iterable[Trace]:
        """What the loaded model runs next. It is worked out while the model loads, unless memory is short: both
        processes would then hold all the weights at once.
        """
        if self._model.weight_bytes > TRACE_BYTES.value():
            return self._second_look.feeds(self._settings.repeat)
        return self._planning_the_second_look(runner)

    def _planning_the_second_look(self, runner: Runner) -> Iterator[Trace]:
        """Each made-up set will also be run on a newly loaded model."""
        plan = self._second_look
        for trial in reversed(plan.sets) if plan.trials.subject.survey.is_large else ():
            runner.plan(trial.subject.feeds.values, ())
        yield from plan.feeds(self._settings.repeat)

    def _decode(self, prompt: Examination, tally: Tally, *, is_several: bool) -> None:
        target = prompt.runner.target
        if not target.can.runs:
            return
        step = decoding.take_step(prompt, tally.blamed, self._settings.repeat)
        tally.notes += step.notes
        if step.found is not None:
            problems = [p for p in self._attributed(step.problems, target) if (p.kind, p.names) not in tally.problems]
            tally.summaries.append(summarise(step.found, accumulate=self._settings.accumulate))
            tally.add(f"{decoding.NAME} after {prompt.subject.name}" if is_several else decoding.NAME, problems)
            tally.tried += [] if decoding.TRIED in tally.tried else [decoding.TRIED]

    def _look_again(self, first: Examination, fresh: Mapping[Subject, Trace], tally: Tally) -> None:
        if not first.shipped.traces:
            return
        plan = self._second_look
        with progress.within(second.NAME):
            found = second.look_again(plan, first, list(map(fresh.get, plan.given)), tally.blamed)
        tally.add(second.NAME, self._attributed(found.problems, first.runner.target), found.findings)
        tally.cautions += cautions_in_layers(first.subject.model, first.runner.target.layers, found.cautions)
        tally.notes += found.notes
        tally.tried += [plan.text] if plan.subjects else []

    def _skipped(self, target: Target, first: Examination) -> Iterator[str]:
        looks = "the second look and the search" if self._settings.search else "the second look"
        has_bodies = any(any(subgraphs(node.proto)) for node in self._model.nodes)
        if not target.can.runs:
            bodies = "bodies, " if has_bodies else ""
            yield f"repeats, fusions, {bodies}{looks}, since a recording can't be run again"
        elif not first.shipped.traces:
            yield f"{looks} on the whole model, since the target does not run it"
        elif not self._second_look.subjects:
            yield "the second look, since no other valid inputs could be derived"
        elif first.subject.survey.is_random:
            yield "the test for results that a loaded model keeps, since the model is random"
        if not target.can.switches_optimiser:
            is_module = target.name.startswith("backend:")
            why = "the module's prepare has no parameter `optimize`" if is_module else "the target has no switch for it"
            yield f"turning the optimiser off, since {why}"
