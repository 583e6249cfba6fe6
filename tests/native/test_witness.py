"""Whose fault it is, with faults planted in the exporter, in a backend, and in both."""

from pathlib import Path

import numpy as np
import pytest

import refinterp
from refinterp.targets.native import open_model
from tests.native.conftest import SCRIPTS, findings, reproduce, statuses

pytestmark = pytest.mark.slow
EXPORTED_WRONGLY = {"exporter", "exporter_and_jax", "exporter_and_float32", "masked"}


def layers_of(result, kind):
    return {place.name for finding in result.findings if finding.kind == kind for place in finding.source}


def finding_at(result, kind, layer):
    [finding] = [f for f in result.findings if f.kind == kind and f.source[-1].name == layer]
    return finding


@pytest.fixture(scope="module", autouse=True)
def planted_code():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(SCRIPTS))
        yield


@pytest.fixture(scope="module")
def blame(awkward):
    """Each of the model's layers is named after those that compute it wrongly."""
    targets = ["onnxruntime", "keras-tensorflow", "keras-jax"]
    return dict(zip(targets, refinterp.check(awkward("blame.keras"), targets, allow_code=True).results, strict=True))


@pytest.mark.parametrize("target", ["keras-tensorflow", "keras-jax", "onnxruntime"])
def test_the_exporter_is_blamed_for_its_own_faults_and_no_others(blame, target):
    assert layers_of(blame[target], "conversion") == EXPORTED_WRONGLY
    assert any("tf2onnx" in note for note in blame[target].notes)


@pytest.mark.parametrize(
    ("target", "layers"),
    [
        ("keras-tensorflow", {"tensorflow", "float32", "exporter_and_float32"}),
        ("keras-jax", {"jax", "masked_jax", "float32", "exporter_and_jax", "exporter_and_float32"}),
        ("onnxruntime", set()),
    ],
)
def test_a_target_is_blamed_for_its_own_faults_and_no_others(blame, target, layers):
    assert layers_of(blame[target], "wrong") == layers
    others = [each for each in findings(blame[target]) if each[0] not in ("wrong", "conversion")]
    assert others == [("optimizer", "compiled")] * (target == "keras-jax")


def test_a_backend_is_held_against_the_witness_in_a_layer_that_cannot_run_alone(blame):
    assert not finding_at(blame["keras-jax"], "wrong", "masked_jax").caveat


def test_a_conversion_gives_the_export_as_got_and_the_original_as_expected(blame):
    worst = finding_at(blame["keras-jax"], "conversion", "exporter").mismatch.worst
    assert worst.got / worst.expected == pytest.approx(1.001, rel=1e-6)


def test_a_fault_of_a_thousandth_does_not_hide_behind_a_wrong_conversion(blame):
    finding = finding_at(blame["keras-jax"], "wrong", "exporter_and_jax")
    assert finding.mismatch.worst.got / finding.mismatch.worst.expected == pytest.approx(1.001, rel=1e-6)
    assert "keras-tensorflow in float64" in finding.caveat


def test_a_kernel_that_is_wrong_in_float64_too_is_shown_up_by_the_other_backend(blame):
    assert "keras-jax agrees with the export" in finding_at(blame["keras-tensorflow"], "wrong", "tensorflow").caveat
    assert not finding_at(blame["keras-tensorflow"], "wrong", "float32").caveat


def test_a_target_that_runs_the_export_names_its_nodes(blame):
    result = blame["onnxruntime"]
    [node] = finding_at(result, "conversion", "masked").nodes
    assert (statuses(result)[node], node.endswith("masked/mul")) == ("conversion", True)


def test_the_frameworks_own_faults_are_a_caution_for_a_target_that_runs_the_export(blame):
    [caution] = blame["onnxruntime"].cautions
    assert (caution.kind, len(caution.nodes)) == ("waived", 3)
    assert "--target keras-tensorflow" in caution.message


def test_without_a_witness_nobody_is_cleared(awkward, monkeypatch):
    model = open_model(awkward("planted.keras"), allow_code=True)[0]
    monkeypatch.setenv("PLANTED_FAULT", "no witness")
    jax, onnxruntime = refinterp.check(model, ["keras-jax", "onnxruntime"], allow_code=True).results
    assert findings(jax) == [("wrong", "double")]
    assert "no witness, so the exporter (tf2onnx" in jax.findings[0].caveat
    [gap] = onnxruntime.findings
    assert (onnxruntime.verdict, gap.kind) == ("incomplete", "unchecked")
    assert "could not be judged against keras-tensorflow: it refuses it: " in gap.message


def test_an_export_that_is_invalid_on_the_inputs_is_no_bad_input(awkward, monkeypatch):
    monkeypatch.setenv("PLANTED_FAULT", "invalid export")
    report = refinterp.check(awkward("planted.keras"), ["keras-tensorflow", "onnxruntime"], allow_code=True)
    for result in report.results:
        [finding] = result.findings
        assert (finding.kind, finding.source[0].name) == ("conversion", "double")
        assert "can't run on inputs that the original takes" in finding.message
    assert [result.judged for result in report.results] == [2, 0]


@pytest.fixture(scope="module")
def floor_division(awkward, tmp_path_factory):
    """tf2onnx makes an integer FloorDiv a Div, which truncates. There is a recording of each, and one of neither."""
    folder, x = tmp_path_factory.mktemp("floor"), np.array([-4, 7, -8, 9], np.int32)
    recordings = {"original": x // 3, "export": np.fix(x / 3).astype(np.int32), "neither": x // 3 + 5}
    for name, y in recordings.items():
        np.savez(folder / f"{name}.npz", y=y)
    targets = {"onnxruntime": "onnxruntime"} | {name: f"recorded:{folder / name}.npz" for name in recordings}
    report = refinterp.check(awkward("floor_division"), list(targets.values()), {"x": x}, repro=folder / "repro")
    return dict(zip(targets, report.results, strict=True))


@pytest.mark.parametrize(
    ("target", "kinds"),
    [("onnxruntime", []), ("original", []), ("export", []), ("neither", ["wrong"])],
)
def test_a_real_fault_of_tf2onnx_is_found_without_naming_tensorflow(floor_division, target, kinds):
    result = floor_division[target]
    assert sorted(finding.kind for finding in result.findings) == ["conversion", *kinds]
    [finding] = [finding for finding in result.findings if finding.kind == "conversion"]
    assert ([place.operator for place in finding.source], finding.mismatch.wrong) == (["FloorDiv"], 2)


def test_the_reproducer_of_a_conversion_is_for_the_makers_of_the_exporter(floor_division):
    [finding] = floor_division["onnxruntime"].findings
    report = Path(finding.reproducer, "report.md").read_text()
    assert "## Exporter\n\n    tf2onnx" in report
    assert "at [0]: the original gives -2, the ONNX nodes give -1" in report
    status, output = reproduce(finding, "tensorflow")
    assert (status, "at [0]: got -2, expected -1" in output) == (1, True)
