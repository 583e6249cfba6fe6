"""A Keras, TensorFlow or MXNet file as the original of a comparison."""

import onnx
import pytest

from refinterp.model.save import save_model
from refinterp.targets.native import open_model
from tests.comparison.pairs import compared, scale_weight, scrambled

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["siamese.keras", "saved_model", "resnet18-symbol.json"])
def test_an_altered_weight_is_named_with_its_layer_and_nothing_else_is(example, tmp_path, name):
    shapes = {"data": (1, 3, 32, 32)} if name.endswith(".json") else {}
    save_model(open_model(example(name), shapes=shapes)[0], tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    weights = {weight.name for weight in model.graph.initializer}
    products = [n for n in model.graph.node if n.op_type in ("Conv", "MatMul", "Gemm") and n.input[1] in weights]
    scale_weight(model, products[-1].input[1], 1.001)
    readers = {node.name or node.output[0] for node in products if node.input[1] == products[-1].input[1]}
    model, names = scrambled(model)

    findings = compared(example(name), model, shapes=shapes).findings
    assert [finding.kind for finding in findings] == ["conversion"] * len(readers)
    for finding in findings:
        assert {names[reader] for reader in readers} & set(finding.nodes)
        assert len(finding.nodes) <= 5
        assert 1 <= len(finding.source) <= 2
