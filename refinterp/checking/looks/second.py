"""Step 6: the loaded model runs on other ordinary inputs, and then on the first ones again."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from refinterp import progress
from refinterp.checking.examination import Examination, examine
from refinterp.checking.layers import in_layers
from refinterp.checking.looks.trials import Trial, Trials, look_at, names_at_fault, news_in, problems_by
from refinterp.checking.settings import Settings
from refinterp.checking.subject import Subject
from refinterp.diagnosis.cautions import about_judgements
from refinterp.diagnosis.problem import Problem, problem_of
from refinterp.judge.judgement import Judgement
from refinterp.judge.verdicts import judge
from refinterp.model.values import Trace, largest_gap, same
from refinterp.results import FAULTS, Caution, Finding
from refinterp.tensors.generation.variations import Change, Resize

NAME = "the second look"
_KEEPS_STATE = "its result depends on what the loaded model ran before"
_AFTER_OTHERS = "only after the loaded model has run on other inputs"
_REFUSES_LATER = "a loaded model refuses inputs of the shapes that it first ran on, which a newly loaded one takes"
_FEW_GIVEN = 4


@dataclass(frozen=True)
class Plan:
    """The input sets of a second look. They suit any target."""

    trials: Trials
    sets: Sequence[Trial]
    cautions: Sequence[Caution]
    """On the axes that the model declares dynamic, but can't run at another size."""
    given: Sequence[Subject]
    """Those of the user's further sets that the loaded model runs too."""

    @property
    def subjects(self) -> list[Subject]:
        return [*self.given, *(trial.subject for trial in self.sets)]

    def feeds(self, repeat: int | None) -> list[Trace]:
        """What the loaded model runs after the first inputs. With no repeats, it runs only once."""
        subjects = [*self.subjects, self.trials.subject] if self.subjects and repeat != 0 else []
        return [subject.feeds.values for subject in subjects]

    @property
    def text(self) -> str:
        changes = [change.fact for trial in self.sets for change in trial.changes]
        return "a second look on other data" + (f", with {', '.join(changes)}" if changes else "")


@dataclass(frozen=True)
class SecondLook:
    problems: Sequence[Problem]
    cautions: Sequence[Caution]
    notes: Sequence[str]
    findings: Sequence[Finding]


def plan_second_look(subject: Subject, others: Sequence[Subject], settings: Settings) -> Plan:
    """Other data of the same sizes, which shows a result that is kept. For generated inputs, then other sizes."""
    progress.working("preparing a second look")
    trials, seed, sets = Trials(subject), settings.seed + 1, []
    changes, cautions = trials.variations.ordinary(settings.shapes), list[Caution]()
    if not subject.survey.is_random:  # a random model's results can't be held against each other
        other_data = trials.make_modest([], seed, NAME)
        is_other = not same(subject.feeds.values, subject.feeds.values, other_data.subject.feeds.values)
        sets += [other_data] if is_other and not other_data.rejection else []
    if changes:
        other_sizes = trials.make_modest(changes, seed, NAME)
        if other_sizes.rejection:
            changes, cautions = _runnable(trials, changes, seed)
            other_sizes = trials.make_modest(changes, seed, NAME)
        sets += [other_sizes] if changes and not other_sizes.rejection else []
    return Plan(trials, sets, cautions, _varied_ones(subject, others))


def _varied_ones(first: Subject, others: Sequence[Subject]) -> list[Subject]:
    """The first few sets, and a few more of other shapes. One that replaces a weight needs a model of its own."""
    others = [subject for subject in others if subject.model is first.model]
    by_shapes = {subject.shapes: subject for subject in reversed(others)}
    chosen = {*others[:_FEW_GIVEN], *list(by_shapes.values())[-_FEW_GIVEN:]}
    return [subject for subject in others if subject in chosen]


def _runnable(trials: Trials, changes: Sequence[Change], seed: int) -> tuple[list[Change], list[Caution]]:
    """The changes that the model can run with. Axes of one size are tried together, since they may have to agree."""
    groups, kept, cautions = dict[object, list[Change]](), list[Change](), []
    for change in changes:
        groups.setdefault(change.axis.size if isinstance(change, Resize) else change, []).append(change)
    for group in groups.values():
        trial = trials.make([*kept, *group], seed, NAME)
        node, axes = trial.subject.survey.invalid_node, [c for c in group if isinstance(c, Resize)]
        if not trial.rejection:
            kept += group
        elif axes and node and not trial.is_too_large:
            names, facts = " and ".join(c.axis.name for c in axes), " and ".join(c.fact for c in axes)
            message = f"the model declares {names} dynamic, but can't run with {facts}: {trial.rejection}"
            cautions.append(Caution("unreached", (node.name,), message))
    return kept, cautions


def look_again(plan: Plan, first: Examination, given: Sequence[Trace | None], blamed: Collection[str]) -> SecondLook:
    """`first` has the runs of the loaded model on the plan's feeds, and `given` what a newly loaded one gave for each
    of the plan's given sets. `blamed` names the nodes whose fault is known.
    """
    problems, cautions, notes, findings = list[Problem](), list(plan.cautions), list[str](), list[Finding]()
    subjects, fresh = [first.subject, *plan.subjects], list(given)
    for trial in plan.sets:
        known = {*blamed, *names_at_fault(problems)}
        look = look_at(trial, first, known, each_node=bool(trial.changes))
        find = partial(problems_by, partial(look_at, first=first, blamed=known))
        problems += plan.trials.with_triggers(trial, look.problems, find)
        cautions += _forgiven(look.exposed.judgements.values()) if look.exposed else []
        fresh.append(next(iter(look.shipped.traces), None))
        del look  # its trace is not held while the next one is taken
    pairs = zip([*fresh, first.shipped.traces[0]], first.shipped.later, strict=False)
    for position, (expected, later) in enumerate(pairs, 1):
        if expected is not None and _keeps_state(first, expected, later):
            subject = [*subjects, first.subject][position]
            found = list(_of_state(first, subject, subjects[:position], later, {*blamed, *names_at_fault(problems)}))
            problems += found
            if later is None and not problems and subject.shapes == first.subject.shapes:
                findings.append(Finding("unsupported", (), _REFUSES_LATER, trigger=_AFTER_OTHERS))
            elif later is None and not problems:
                notes.append("a loaded model refuses other shapes than its first, so each set got a newly loaded one")
    return SecondLook(problems, cautions, notes, findings)


def faults_of_state(fresh: Examination, earlier: Sequence[Subject], later: Trace) -> list[Problem]:
    """`later` is the run of an input set that has no fault on a newly loaded model, after the earlier sets."""
    if not _keeps_state(fresh, fresh.shipped.traces[0], later):
        return []
    return list(_of_state(fresh, fresh.subject, earlier, later, ()))


def _forgiven(judgements: Iterable[Judgement]) -> list[Caution]:
    return [caution for caution in about_judgements(list(judgements)) if caution.kind != "sensitive"]


def _keeps_state(first: Examination, fresh: Trace, later: Trace | None) -> bool:
    """Whether a run that followed others differs from that of a newly loaded model, by more than repeats do."""
    outputs, runs = first.subject.model.outputs, first.shipped.traces
    if later is None:
        return True
    if first.subject.survey.is_random or same(outputs, fresh, later):
        return False
    return len(runs) == 1 or largest_gap(outputs, fresh, later) > 4 * largest_gap(outputs, *runs)


def _of_state(
    first: Examination, subject: Subject, earlier: Sequence[Subject], later: Trace | None, blamed: Collection[str]
) -> Iterator[Problem]:
    """Every step again, with each part that is loaded first run on the earlier inputs."""
    runner = replace(first.runner, earlier=[each.values for each in earlier])
    found = [problem for problem in news_in(examine(subject, runner, 0), blamed) if problem.kind in FAULTS]
    if not found and not blamed and later is not None:  # it did not happen again, but the run that was seen counts
        oracle = runner.oracle.admitting(runner.target.lowerings(optimize=True))
        judgements = judge(oracle, later, [name for name in subject.model.outputs if name in subject.model.producers])
        found = [
            in_layers(problem_of(oracle, later, j), runner.target.layers) for j in judgements if j.status == "wrong"
        ]
    for problem in found:
        if problem.judgement is not None:
            yield replace(problem, kind="nondeterministic", message=_KEEPS_STATE, trigger=_AFTER_OTHERS)
        elif problem.kind == "crashed":
            yield replace(problem, trigger=_AFTER_OTHERS)
