"""The target `opencv`, on the real release."""

import ml_dtypes
import numpy as np
import pytest

import refinterp
from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.model.values import identical
from refinterp.targets import open_target
from refinterp.targets.interface import Refused
from tests.models import normal, parse, single_node
from tests.targets.awkward_graphs import GRAPHS, assert_runs

pytestmark = pytest.mark.slow

GELU = """{ root = Constant <value = float {1.4142135}> ()  a = Div (x, root)  b = Erf (a)
    one = Constant <value = float {1.0}> ()  c = Add (b, one)  d = Mul (x, c)
    half = Constant <value = float {0.5}> ()  y = Mul (d, half) }"""


@pytest.fixture(scope="module")
def opencv():
    with open_target("opencv") as target:
        yield target


def check(model, feeds, **options):
    return refinterp.check(model, ["opencv"], feeds, options=options).results[0]


@pytest.mark.parametrize("name", GRAPHS)
def test_awkward_graphs_run(opencv, name):
    assert_runs(opencv, name)


@pytest.mark.parametrize("options", [{}, {"threads": "1"}])
def test_a_small_network_passes(options):
    text = "g (float[1,3,9,9] x) => (float[1,4,1,1] y) {a = Conv (x, w)  b = Relu (a)  y = GlobalAveragePool (b)}"
    result = check(parse(text, w=normal(4, 3, 3, 3)), {"x": normal(1, 3, 9, 9)}, **options)
    assert (result.verdict, result.judged) == ("pass", 3)


def test_the_inside_of_a_pattern_that_the_importer_fuses_is_exposed():
    result = check(parse(f"g (float[2,8] x) => (float[2,8] y) {GELU}"), {"x": normal(2, 8)})
    assert (result.verdict, result.judged, list(result.notes)) == ("pass", 8, [])


def test_a_models_own_output_that_is_fused_away_is_a_fault_as_shipped():
    result = check(parse(f"g (float[2,8] x) => (float[2,8] y, float[2,8] b) {GELU}"), {"x": normal(2, 8)})
    assert result.verdict == "fail" and {finding.kind for finding in result.findings} == {"optimizer"}


def test_a_linear_resize_that_stops_short_of_the_edge_is_imprecise_and_not_wrong():
    text = 'g (float[1,16,8,8] x) => (float[1,16,16,16] y) {y = Resize <mode = "linear"> (x, "", scales)}'
    result = check(parse(text, scales=np.float32([1, 1, 2, 2])), {"x": normal(1, 16, 8, 8)})
    assert result.verdict == "pass" and [caution.kind for caution in result.cautions] == ["imprecise"]


def test_gemm_on_rank_3_is_found_wrong():
    result = check(*single_node("Gemm", normal(2, 3, 4), normal(4, 5), opset=29))
    assert result.verdict == "fail" and {finding.nodes for finding in result.findings} == {("node",)}


def test_bfloat16_comes_back_as_it_is(opencv):
    x = np.array([1, -2.5], ml_dtypes.bfloat16)
    model, feeds = single_node("Concat", x, x, axis=0)
    assert identical(opencv.run_once(load_model(model), feeds, optimize=True)["y0"], np.concatenate([x, x]))


@pytest.mark.parametrize(
    ("operator", "attributes", "reason"),
    [("Cast", {"to": 12}, "unsupported 'to'"), ("SequenceConstruct", {}, "Unsupported operations: SequenceConstruct")],
)
def test_a_refusal_has_the_reason_that_the_importer_drops(opencv, operator, attributes, reason):
    model, feeds = single_node(operator, normal(2), **attributes)
    with pytest.raises(Refused, match=reason):
        opencv.run_once(load_model(model), feeds, optimize=True)


def test_a_bad_option_is_bad_input():
    with pytest.raises(BadInput, match="threads must be"), open_target("opencv", options={"threads": "-1"}) as target:
        assert target.version
