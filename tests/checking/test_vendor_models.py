"""Real models in onnxruntime's own operators. `python -m tests.vendor_models` tries the larger ones too."""

import pytest

from tests import vendor_models

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["minilm-int4", "minilm-fused", "resnet50-qoperator", "smollm2-int4"])
def test_every_node_is_judged_and_right(name):
    vendor_models.assert_passes(name)


@pytest.mark.parametrize("name", ["minilm-int4", "minilm-fused"])
def test_five_nodes_that_are_a_hundredth_wrong_are_named(name):
    vendor_models.assert_faults_are_named(name)


def test_the_fused_model_equals_its_original():
    vendor_models.assert_equals_its_original("minilm-fused")
