from pathlib import Path

import numpy as np
import pytest

import refinterp
from refinterp.targets.native import open_model
from tests.native.conftest import SCRIPTS, findings, reproduce, statuses

pytestmark = pytest.mark.slow
BOTH = ["keras-tensorflow", "keras-jax"]


@pytest.mark.parametrize("name", ["mobilenet.keras", "lstm.keras"])
def test_keras_3_passes_on_both_backends_and_as_onnx(example, name):
    results = refinterp.check(example(name), [*BOTH, "onnxruntime"]).results
    assert [(result.verdict, result.unit) for result in results] == [("pass", "layer")] * 2 + [("pass", "node")]
    assert all(result.judged == result.total for result in results)


def test_nested_and_shared_layers_are_named_once(converted):
    inputs = {"right": np.full((2, 6), 0.5), "left": np.arange(12).reshape(2, 6) / 10}
    report = refinterp.check(converted("siamese.h5"), ["keras-tensorflow", "keras2-theano", "keras2-mxnet"], inputs)
    assert [result.verdict for result in report.results] == ["pass", "pass", "fail"]
    mxnet = report.results[-1]
    assert [score.name for score in mxnet.scores] == ["embed", "dropout", "norm", "join", "pair", "rnn", "score"]
    assert findings(mxnet) == [("wrong", "rnn"), ("wrong", "norm")]  # the more harmful first


def test_masks_dictionaries_bare_operations_captured_tensors_and_repeated_names(awkward):
    [result] = refinterp.check(awkward("mixed.keras"), shapes={"words": (4, 6)}).results
    assert (result.target, result.verdict) == ("keras-tensorflow", "pass")
    assert statuses(result).keys() == {"embedding", "masked", "head/twin", "standard", "resize", "twin", "absolute"}


def test_one_array_fits_the_one_input_under_any_name(converted):
    assert refinterp.check(converted("lstm.h5"), "onnxruntime", {"x": np.ones((1, 5, 3))}).verdict == "pass"


def test_keras_3_is_never_given_a_keras_2_file(converted):
    with pytest.raises(refinterp.BadInput, match=r"keras-jax does not run Keras 2 files.*keras2-theano"):
        refinterp.check(converted("lstm.h5"), "keras-jax")


def test_a_backend_that_is_too_old_for_the_file_does_not_pass(awkward):
    [result] = refinterp.check(awkward("recent.h5"), "keras2-theano").results
    assert (result.verdict, result.judged, findings(result)) == ("incomplete", 0, [("unsupported", "norm")])


@pytest.mark.parametrize(
    ("name", "message"),
    [("planted.keras", "the Lambda layer 'double'.*--allow-code"), ("weights.h5", "weights but no architecture")],
)
def test_refused_files(awkward, name, message):
    with pytest.raises(refinterp.BadInput, match=message):
        refinterp.check(awkward(name))


def test_a_truncated_file_is_bad_input(example, tmp_path):
    for name in ("lstm.h5", "lstm.keras"):
        (tmp_path / name).write_bytes(example(name).read_bytes()[:3000])
        with pytest.raises(refinterp.BadInput, match="truncated"):
            refinterp.check(tmp_path / name)


@pytest.fixture(scope="module")
def planted(awkward):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(SCRIPTS))
        yield open_model(awkward("planted.keras"), allow_code=True)[0]


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("compiled", "optimizer", "wrong as shipped"),
        ("random", "nondeterministic", "from run to run"),
        ("refusal", "unsupported", "not on JAX"),
        ("crash", "crashed", "SIGABRT"),
    ],
)
def test_a_planted_fault_is_put_down_to_its_layer_and_the_rest_is_judged(planted, monkeypatch, fault, kind, message):
    monkeypatch.setenv("PLANTED_FAULT", fault)
    [result] = refinterp.check(planted, "keras-jax", allow_code=True).results
    assert findings(result) == [(kind, "double")]
    assert message in result.findings[0].message
    assert statuses(result) == {"first": "right", "double": kind, "last": "right"}


def test_a_wrong_layer_of_a_nested_model_gets_a_reproducer(planted, monkeypatch, tmp_path):
    monkeypatch.setenv("PLANTED_FAULT", "scale")
    [result] = refinterp.check(planted, "keras-jax", allow_code=True, repro=tmp_path).results
    assert findings(result) == [("wrong", "double")]
    [finding] = result.findings
    assert not finding.caveat
    assert Path(finding.reproducer, "part.keras").exists()
    status, output = reproduce(finding, "keras-jax")
    assert (status, "4 of 4 elements are wrong" in output) == (1, True)
