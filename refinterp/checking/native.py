"""Checks a model in its framework's own format. The nodes that a layer was converted to are its segment."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from refinterp import progress
from refinterp.checking.conclusion import conclude
from refinterp.checking.examination import Examination
from refinterp.checking.native_repro import with_reproducers
from refinterp.checking.recorded import examine_recording
from refinterp.checking.repeats import Repeats
from refinterp.checking.subject import Subject
from refinterp.checking.unsteady import MOVES, beyond_rounding, jitter_note, same
from refinterp.diagnosis.problem import Problem, changed_on_the_way, describe_failure, problem_of
from refinterp.judge.judgement import Judgement
from refinterp.judge.verdicts import judge
from refinterp.model.extract import ancestors, boundary
from refinterp.model.values import Trace
from refinterp.oracle.expectation import Oracle
from refinterp.results import FAULTS, Caution, Finding, Kind, NodeScore, Result
from refinterp.targets.catalog import Choice
from refinterp.targets.interface import Crashed, TargetFailure
from refinterp.targets.native import Backend, Layer, NativeModel

_URGENCY = ("crashed", "nondeterministic", "wrong", "optimizer", "unsupported", "unchecked")


def check_native(model: NativeModel, subject: Subject, choice: Choice) -> Result:
    settings = subject.settings
    choice.settings(settings.options)  # refuses any option, since these targets take none
    progress.working(f"running {choice.name}")
    with Backend(model, choice, settings.python, settings.timeout, settings.allow_code) as backend:
        about = backend.description()
        examiner = _Examiner(model, subject.oracle, subject.feeds.values, backend, settings.repeat)
        found = examiner.examine()
        notes = (*model.notes, *about.get("notes", ()))
        heading = Result(model.name, choice.name, about["version"], notes=notes, settings=about.get("settings", {}))
        result = _in_layers(conclude(heading, subject, found), model, found, examiner.blamed)
        return with_reproducers(result, settings.repro, model, found.problems, backend) if settings.repro else result


class _Examiner:
    def __init__(self, model: NativeModel, oracle: Oracle, feeds: Trace, backend: Backend, repeat: int | None) -> None:
        self._model, self._oracle, self._feeds, self._backend = model, oracle, feeds, backend
        self._repeats = Repeats.plan(repeat, feeds, model.weights)
        self._layer_of = {name: layer for layer in model.layers for name in layer.tensors}
        self._problems: dict[str, Problem] = {}
        """One for each layer, however often it is called."""
        self._notes: list[str] = []
        self._as_shipped: list[Judgement] = []
        self.blamed: dict[str, list[Layer]] = {}
        """By a problem's label, its layer, after any that could not be traced and so share its segment."""

    def examine(self) -> Examination:
        shipped = self._distinct(self._repeats.take(self._backend.outputs(self._feeds)), "unsupported")
        runs = self._backend.layers(self._feeds)
        exposed = self._distinct(itertools.islice(runs, 1), "unchecked")
        if not exposed and not shipped:
            return Examination({}, {}, list(self._problems.values()), self._notes)
        found = examine_recording(self._oracle, self._feeds, (exposed or shipped)[0])
        for problem in found.problems:
            self._record(problem)
        if exposed and (len(shipped) > 1 or any(problem.kind == "wrong" for problem in found.problems)):
            for trace in self._distinct(itertools.islice(runs, self._repeats.most), "unchecked"):
                self._compare_runs(found, {**self._feeds, **trace})
        for trace in shipped:
            self._judge_as_shipped(found, {**self._feeds, **trace}, moves=len(shipped) > 1)
        if len(shipped) > 1 and not any(problem.kind in FAULTS for problem in self._problems.values()):
            self._notes.append(jitter_note(self._problems.values()))
        problems, outputs = list(self._problems.values()), next(iter(shipped), found.outputs)
        return replace(found, problems=problems, notes=self._notes, outputs=outputs, as_shipped=self._as_shipped)

    def _distinct(self, runs: Iterator[Trace], refusal: Kind) -> list[Trace]:
        """The different results of the runs. A failure ends them, and is recorded."""
        traces: list[Trace] = []
        try:
            for trace in runs:
                if not any(same(trace, trace, earlier) for earlier in traces):
                    traces.append(trace)
        except TargetFailure as failure:
            self._record_failure(failure, "crashed" if isinstance(failure, Crashed) else refusal)
        return traces

    def _record_failure(self, failure: TargetFailure, kind: Kind) -> None:
        if kind == "unchecked" and any(problem.kind == "unsupported" for problem in self._problems.values()):
            return
        layers = [layer for layer in self._model.layers if str(failure).startswith(f"in layer {layer.name!r}")]
        message = "with its layers exposed, " * (kind == "unchecked") + describe_failure(failure)
        self._keep(Problem(kind, self._oracle, (), {}, None, message), layers)
        self._notes = [f"the framework's output is in {self._backend.worker.kept_log}"]

    def _record(self, problem: Problem) -> None:
        written = [self._layer_of[name] for node in problem.nodes for name in node.writes if name in self._layer_of]
        layers = list({layer.name: layer for layer in written}.values()) or [Layer(problem.names[-1], "", {})]
        self._keep(problem, layers[-1:] if problem.as_shipped else layers)

    def _keep(self, problem: Problem, layers: list[Layer]) -> None:
        """A layer keeps its first problem, unless a later one says more."""
        label = layers[-1].name if layers else ""
        if label not in self._problems or _URGENCY.index(problem.kind) < _URGENCY.index(self._problems[label].kind):
            self._problems[label], self.blamed[label] = replace(problem, label=label), layers

    def _compare_runs(self, first: Examination, trace: Trace) -> None:
        moved = [name for name in trace if not same([name], first.trace, trace)]
        for second in judge(self._oracle, trace, moved):
            pairs = [(first.trace, first.judgements[second.node]), (trace, second)]
            wrong = [problem_of(self._oracle, *pair) for pair in pairs if pair[1].status == "wrong"]
            if len(wrong) == 1 or (wrong and _jumps(wrong[0], second, trace)):
                self._record(replace(wrong[0], kind="nondeterministic", message=MOVES))

    def _judge_as_shipped(self, found: Examination, trace: Trace, *, moves: bool) -> None:
        """Exposing layers turns fusions off. An output that it did not change has been judged already."""
        changed = [name for name in self._model.outputs if not same([name], found.trace, trace)]
        for problem in changed_on_the_way(self._oracle, self._feeds, trace):
            self._record(problem)
        for judgement in judge(self._oracle, trace, changed):
            problem = replace(problem_of(self._oracle, trace, judgement), as_shipped=True)
            earlier = {p.kind for p in self._problems.values() if p.nodes and p.nodes[-1] in problem.nodes}
            if judgement.passed:
                self._as_shipped.append(judgement)
            elif judgement.status == "unchecked" and not earlier:
                self._record(replace(problem, message=f"as shipped, {problem.message}"))
            elif judgement.status == "wrong" and earlier.isdisjoint(FAULTS) and moves:
                self._record(replace(problem, kind="nondeterministic", message=f"as shipped, {MOVES}"))
            elif judgement.status == "wrong" and earlier.isdisjoint(FAULTS):
                self._record(replace(problem, kind="optimizer"))


def _jumps(first: Problem, second: Judgement, trace: Trace) -> bool:
    """Whether a layer that is wrong both times gave results further apart than rounding, from the same inputs."""
    mismatch = second.worst.mismatch
    if mismatch is None or not same(boundary(first.nodes), first.trace, trace):
        return False
    return beyond_rounding(mismatch, first.trace, trace)


def _in_layers(result: Result, model: NativeModel, found: Examination, blamed: dict[str, list[Layer]]) -> Result:
    """The same result, told in the framework's layers in place of ONNX's nodes."""

    def retold(finding: Finding) -> Finding:
        layers = blamed["".join(finding.nodes)]
        kinds = "+".join(list(dict.fromkeys(layer.kind for layer in layers))[:4])
        shows_at = layers[-1].name if len(layers) > 1 else ""
        names = tuple(layer.name for layer in layers)
        # A caveat is about ONNX's spec, which the framework's own layers don't claim to follow.
        return replace(finding, nodes=names, operator=kinds, shows_at=shows_at, caveat="")

    def in_layers(caution: Caution) -> Caution:
        return replace(caution, nodes=tuple(dict.fromkeys(layer_of.get(name, name) for name in caution.nodes)))

    traced = {name for layer in model.layers for name in layer.tensors}
    layer_of = {node.name: layer.name for layer in model.layers for node in ancestors(model, layer.tensors, traced)}

    findings = tuple(map(retold, result.findings))
    troubled = {name: finding.kind for finding in findings for name in finding.nodes}
    by_node = dict(zip((node for node in model.nodes if node.writes), result.scores, strict=True))
    scores, judged = [], 0
    for layer in model.layers:
        last = [model.producers[name] for name in layer.tensors]
        is_judged = all(node in found.judgements and found.judgements[node].status != "unchecked" for node in last)
        worst = max((by_node[node] for node in last), key=lambda score: score.share or 0)
        score = NodeScore(layer.name, layer.kind, "right" if is_judged else "unchecked", worst.share, worst.accumulated)
        scores.append(replace(score, status=troubled.get(layer.name, score.status), sharpness=worst.sharpness))
        judged += is_judged
    result = replace(result, cautions=tuple(map(in_layers, result.cautions)))
    return replace(result, unit="layer", judged=judged, total=len(scores), findings=findings, scores=tuple(scores))


def with_doubts_about(model: NativeModel, results: Sequence[Result]) -> list[Result]:
    """The oracle runs what the exporter wrote. Only a backend that agrees with it clears the exporter."""
    native = [result for result in results if result.unit == "layer" and result.judged]
    symptoms = [{_symptom(finding) for finding in result.findings if finding.kind == "wrong"} for result in native]
    shared = [nodes[-1] for nodes, *_ in sorted(set.intersection(*symptoms))] if native else []
    if not shared:
        return list(results)
    reason = "no other backend was checked" if len(native) == 1 else f"every backend is wrong alike at {shared[0]}"
    note = f"{reason}, so the exporter ({model.exporter}) may be at fault"
    return [replace(result, notes=(*result.notes, note)) if result in native else result for result in results]


def _symptom(finding: Finding) -> tuple[tuple[str, ...], str, tuple[int, ...]]:
    where = finding.mismatch.worst.index if finding.mismatch and not finding.explanation else ()
    return finding.nodes, finding.explanation, where
