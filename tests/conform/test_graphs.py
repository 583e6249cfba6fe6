"""Random graphs, and what becomes of the faults that they find."""

import os
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from refinterp.checking.settings import Settings
from refinterp.conform.graphs import random_graph, run
from refinterp.conform.graphs.causes import findings_of
from refinterp.conform.graphs.run import graph_tasks, joined
from refinterp.conform.opened import close_targets, opened_target
from refinterp.conform.trial import try_case
from refinterp.judge.case import Case
from refinterp.model.extract import expose
from refinterp.model.load import load_model
from refinterp.report import wording
from refinterp.results import Result
from tests.models import make_model, node, normal

BACKEND = "backend:tests.conform.rewriting"


@pytest.fixture(autouse=True)
def _own_target():
    yield
    close_targets()


@cache
def graphs():
    return [random_graph(0, number) for number in range(200)]


def holding(operator, after=None):
    """The numbers of the graphs with this operator. With `after`, it reads a result of that one which is no output."""

    def has(model):
        inner = {y for y, first in model.producers.items() if first.op_type == after and y not in model.outputs}
        return any(each.op_type == operator and (not after or inner.intersection(each.reads)) for each in model.nodes)

    return [number for number, graph in enumerate(graphs()) if has(graph.model)]


def chunks(numbers, faults="", **settings):
    tasks = graph_tasks(BACKEND, Settings(options={"faults": faults}, **settings), numbers)
    return [result for task in tasks for result in task.work()]


def patterns(result):
    """Each cause's kind and pattern, with the graphs that show it."""
    causes = wording.causes(result)
    found = {(c.first.kind, c.first.operator): {finding.nodes[0] for finding in c.findings} for c in causes}
    assert len(found) == len(causes)
    return found


def named(numbers):
    return {f"graph-{number}" for number in numbers}


def test_graphs_are_valid_and_finite_throughout():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    for graph in graphs():
        model = graph.model
        onnx.checker.check_model(model.to_proto(), full_check=True)
        assert 5 <= len(model.nodes) <= 30
        assert all(y in model.consumers or y in model.outputs for y in model.producers)
        session = onnxruntime.InferenceSession(expose(model, model.producers).to_proto().SerializeToString(), options)
        assert all(x.size and np.all(np.abs(x.astype(float)) < 2e4) for x in session.run(None, dict(graph.feeds)))


def test_graphs_are_rich_in_what_optimisers_rewrite_and_in_what_bars_them():
    models = [graph.model for graph in graphs()]
    pairs = {(m.producers[x].op_type, n.op_type) for m in models for n in m.nodes for x in n.reads if x in m.producers}
    wanted = "Conv+BatchNormalization Pad+Conv MatMul+Add Transpose+Transpose Transpose+MatMul Relu+Clip Div+Erf"
    assert {tuple(pair.split("+")) for pair in wanted.split()} <= pairs
    assert sum(any(y in m.consumers for y in m.outputs) for m in models) > 30
    assert sum(any(len(m.consumers.get(y, ())) > 1 for y in m.producers) for m in models) > 100
    assert len({each.op_type for m in models for each in m.nodes}) > 70


def test_a_graph_depends_only_on_the_seed_and_its_number():
    def digest(graph):
        return (graph.model.to_proto().SerializeToString() + b"".join(x.tobytes() for x in graph.feeds.values())).hex()

    script = (
        "from refinterp.conform.graphs import random_graph\n"
        "for g in (random_graph(0, n) for n in reversed(range(150, 200))):\n"
        "    print((g.model.to_proto().SerializeToString() + b''.join(x.tobytes() for x in g.feeds.values())).hex())"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert printed.stdout.split() == [digest(graph) for graph in graphs()[:149:-1]]
    assert digest(random_graph(1, 7)) != digest(graphs()[7])


def test_an_honest_target_passes():
    result = joined(chunks(range(40)))
    assert (result.verdict, result.model, result.judged, result.total) == ("pass", "graphs", 40, 40)
    assert [score.name for score in result.scores] == [f"graph-{number}" for number in range(40)]


def test_planted_fusions_are_shrunk_and_grouped_across_chunks(monkeypatch, tmp_path):
    """The Softmax follows all sorts of nodes, which doesn't make its faults several."""
    monkeypatch.setattr(run, "CHUNK", 3)
    swishes = [number for number in holding("Mul", after="Sigmoid") if number not in holding("Softmax")][:4]
    after = [holding("Softmax", after=operator) for operator in ("Add", "MatMul", "Transpose", "Where")]
    softmaxes = [next(number for number in some if number not in holding("Sigmoid")) for some in after]
    results = chunks(sorted({*swishes, *softmaxes}), "swish,softmax", repro=tmp_path)
    result = joined(results)
    assert len(results) == 3
    assert patterns(result) == {
        ("optimizer", "Sigmoid+Mul"): named(swishes),
        ("optimizer", "Relu+Softmax"): named(softmaxes),
    }
    folders = [Path(cause.first.reproducer) for cause in wording.causes(result)]
    assert sorted(folders) == sorted(path.parent for path in tmp_path.rglob("model.onnx"))
    assert [len(onnx.load(folder / "model.onnx").graph.node) for folder in folders] == [2, 2]


def test_a_crash_of_the_optimiser_is_shrunk():
    numbers = holding("Erf", after="Div")[:1]
    assert patterns(joined(chunks(numbers, "erf"))) == {("crashed", "Div+Erf"): named(numbers)}


def test_a_wrong_kernel_is_one_cause_and_hides_no_fusion():
    both = [number for number in holding("Softmax", after="Add") if number in holding("Tanh")][:1]
    numbers = {*both, *[number for number in holding("Tanh") if number not in holding("Softmax")][:5]}
    found = patterns(joined(chunks(sorted(numbers), "tanh,softmax")))
    assert both and found == {("wrong", "Tanh"): named(numbers), ("optimizer", "Relu+Softmax"): named(both)}


def test_an_operator_that_is_always_refused_is_left_out_and_the_rest_is_judged():
    first = [number for number in holding("Mul") if number not in holding("Softmax")][:3]
    later = [number for number in holding("Softmax", after="Add") if number in holding("Mul")][-2:]
    result = joined(chunks([*first, *later], "refusal,softmax"))
    assert patterns(result) == {
        ("unsupported", "Mul"): named(first),
        ("unchecked", "Mul"): named(later),
        ("optimizer", "Relu+Softmax"): named(later),
    }
    assert Counter(score.status for score in result.scores) == {"unsupported": 3, "optimizer": 2}


def test_a_failed_chunk_keeps_the_others_from_passing():
    result = joined([Result("graphs 0-99", BACKEND, error="out of memory"), *chunks([100])])
    assert (result.verdict, result.error, result.judged) == ("incomplete", "graphs 0-99: out of memory", 1)


def test_a_fault_of_onnxruntime_gets_its_pass_and_a_remedy():
    """It loses the Transpose before a product with a vector."""
    nodes = [
        node("Exp", "x", "a"),
        node("Transpose", "a", "b", perm=[1, 0]),
        node("MatMul", "b, w", "c"),
        node("Tanh", "c", "y"),
    ]
    feeds, settings = {"x": normal(4, 4) / 4}, Settings()
    case = Case(load_model(make_model(nodes, feeds, weights={"w": normal(4) / 4})), feeds)
    target = opened_target("onnxruntime", settings)
    [finding], _ = findings_of(try_case(case, target, settings).failures, target, settings, set())
    assert finding.attributes == "a=Transpose(x[4,4]) b*=MatMul(a, const[4]) (opset 18)"
    assert finding.remedy == 'disabled_optimizers=["MatmulTransposeFusion"]'
