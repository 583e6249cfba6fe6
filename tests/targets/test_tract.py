"""The target `tract`, on the real release."""

import numpy as np
import pytest

import refinterp
from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.targets import open_target
from refinterp.targets.interface import Crashed, Refused
from tests.models import normal, parse, single_node
from tests.targets.awkward_graphs import GRAPHS, assert_runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tract():
    with open_target("tract") as target:
        yield target


def check(model, feeds, **options):
    return refinterp.check(model, ["tract"], feeds, options=options).results[0]


@pytest.mark.parametrize("name", GRAPHS)
def test_awkward_graphs_run(tract, name):
    assert_runs(tract, name)


def test_a_panic_is_a_crash_with_its_message(tract):
    model, feeds = single_node("Div", np.ones(2, np.int32), np.zeros(2, np.int32))
    with pytest.raises(Crashed, match=r"SIGABRT.* panicked at .*attempt to divide by zero$"):
        tract.run_once(load_model(model), feeds, optimize=True)
    assert_runs(tract, "rank 3")


def test_a_refusal_has_the_reason_and_no_backtrace(tract):
    model, feeds = single_node("Pad", normal(2), np.array([1, 1]))
    with pytest.raises(Refused, match=r"Expect padding to be constant$"):
        tract.run_once(load_model(model), feeds, optimize=True)


def test_the_short_polynomial_of_erf_is_imprecise_and_not_wrong():
    result = check(*single_node("Erf", np.linspace(-4, 4, 2001, dtype=np.float32)))
    assert result.verdict == "pass" and [caution.kind for caution in result.cautions] == ["imprecise"]


@pytest.mark.parametrize(("shapes", "is_hidden"), [("symbolic", True), ("fixed", False)])
def test_a_symbolic_size_is_judged_with_what_reads_it(shapes, is_hidden):
    text = """g (float[N,6] x) => (float[N,2,3] y) {
        s = Shape (x)  n = Gather (s, first)  c = Concat <axis = 0> (n, rest)  y = Reshape (x, c) }"""
    result = check(parse(text, first=[0], rest=[2, 3]), {"x": normal(4, 6)}, shapes=shapes)
    assert (result.verdict, result.judged) == ("pass", 4)
    assert any("can't expose" in note for note in result.notes) == is_hidden


def test_edge_padding_with_a_value_is_found_wrong():
    text = 'g (float[3] x) => (float[5] y) {y = Pad <mode = "edge"> (x, pads, value)}'
    result = check(parse(text, pads=[1, 1], value=np.float32(7)), {"x": normal(3)})
    assert [(finding.kind, *finding.nodes) for finding in result.findings] == [("wrong", "y")]


@pytest.mark.parametrize("key", ["runtime", "shapes"])
def test_a_bad_option_is_bad_input(key):
    with pytest.raises(BadInput, match=f"{key}.*'other'"), open_target("tract", options={key: "other"}) as target:
        assert target.version
