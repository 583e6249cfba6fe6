"""Judges tensors that were recorded elsewhere: whatever lies between them is a segment."""

from pathlib import Path

from refinterp.checking.examination import Examination
from refinterp.diagnosis.problem import Problem, changed_on_the_way, problem_of
from refinterp.errors import BadInput
from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import segment_of
from refinterp.judge.verdicts import judge
from refinterp.model.graph import Model, Node
from refinterp.model.values import Data, Trace
from refinterp.oracle.expectation import Oracle
from refinterp.tensors.files import read_tensors

PREFIX = "recorded:"


def read_recording(model: Model, path: Path) -> dict[str, Data]:
    recording = dict(read_tensors(path, model.outputs, model.types, "output"))
    if not recording.keys() & model.producers.keys():
        raise BadInput(
            f"{path} holds no tensor that the model computes: it has {list(recording)[:5]}, "
            f"and the model's outputs are {list(model.outputs)[:5]}"
        )
    return recording


def examine_recording(oracle: Oracle, feeds: Trace, recording: Trace) -> Examination:
    model = oracle.model
    traced = [name for name in recording if name in model.producers]
    trace = {**feeds, **{name: recording[name] for name in traced}}
    judgements, problems, notes = dict[Node, Judgement](), [], []
    for judgement in sorted(judge(oracle, trace, traced), key=lambda judgement: judgement.status != "unchecked"):
        judgements |= dict.fromkeys(segment_of(oracle, judgement.node, trace), judgement)
        if not judgement.passed:
            problems.append(problem_of(oracle, trace, judgement))
    problems.sort(key=lambda problem: model.position[problem.nodes[-1]])
    unrecorded = [model.producers[name] for name in model.outputs if name in model.producers and name not in trace]
    beyond = {node: None for last in unrecorded for node in segment_of(oracle, last, trace) if node not in judgements}
    if beyond:
        problems.append(Problem("unchecked", oracle, tuple(beyond), trace, message="no recorded tensor depends on it"))
    problems.extend(changed_on_the_way(oracle, feeds, recording))
    if strangers := [name for name in recording if name not in trace and name not in model.weights]:
        notes.append(f"{len(strangers)} recorded tensor(s) are not in the model, such as {strangers[0]!r}")
    return Examination(trace, judgements, problems, notes, trace, oracle.lowerings)
