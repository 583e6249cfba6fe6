"""MiniLM against its exports. scripts/compare_exports.py does the same for further models."""

import onnx
import pytest

from scripts.fetch_models import export, optimised, torch_python
from tests.comparison.pairs import compared, scale_weight, scrambled, set_attribute, swap_operands

pytestmark = pytest.mark.slow


def against_the_program(converted):
    return compared(export("minilm", "pt2"), converted, python=str(torch_python()))


@pytest.mark.parametrize(("exporter", "tool"), [("onnx", "onnxscript"), ("legacy", "onnxslim")])
def test_an_export_passes_and_so_does_its_optimised_form(exporter, tool):
    exported = export("minilm", exporter)
    for result in against_the_program(exported), compared(exported, optimised(exported, tool)):
        assert (result.verdict, result.cautions) == ("pass", ())


def altered():
    """The export with three faults, and for each its node and its module."""
    model = onnx.load(export("minilm", "onnx"))

    def last(operator, module):
        nodes = (n for n in model.graph.node if n.op_type == operator)
        return [n for n in nodes if any(f"'{module}'" in p.value for p in n.metadata_props)][-1]

    modules = [f"net.encoder.layer.{name}" for name in ("1.attention.self", "3.intermediate.dense", "4.attention.self")]
    nodes = list(map(last, ("Softmax", "MatMul", "MatMul"), modules))
    set_attribute(nodes[0], "axis", 2)
    scale_weight(model, nodes[1].input[1], 1.001)
    scores = next(n for n in model.graph.node if n.op_type == "MatMul" and n.metadata_props == nodes[2].metadata_props)
    swap_operands(scores)
    return model, dict(zip((nodes[0].name, nodes[1].name, scores.name), modules, strict=True))


@pytest.mark.parametrize("original", ["pt2", "onnx"])
def test_three_altered_nodes_are_named_with_their_modules_and_nothing_else_is(original):
    model, faults = altered()
    model, names = scrambled(model)
    result = against_the_program(model) if original == "pt2" else compared(export("minilm", "onnx"), model)
    assert [finding.kind for finding in result.findings] == ["conversion"] * 3
    for node, module in faults.items():
        [finding] = [finding for finding in result.findings if names[node] in finding.nodes]
        assert len(finding.nodes) <= 5
        assert {place.module for place in finding.source} == {module}
