"""Every input set that is given is judged, and a finding says which one shows it."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import refinterp
from tests.checking.graphs import found
from tests.models import normal, parse
from tests.planted import check_planted

MODEL = "g (float[2, 4] x) => (float[2, 4] y) { negated = Neg (x)  y = Abs (negated) }"
SETS = {"a": normal(2, 4), "b": 100 * normal(2, 4, seed=1), "c": normal(2, 4, seed=2)}
ONLY_B = {"when": {"negated": "large"}}


@pytest.fixture
def calibration(tmp_path):
    (folder := tmp_path / "calibration").mkdir()
    for name, x in SETS.items():
        np.savez(folder / f"{name}.npz", x=x)
    return folder


@pytest.mark.parametrize("form", ["folder", "files", "mappings"])
def test_a_fault_that_only_the_second_set_shows(calibration, form):
    inputs = {
        "folder": calibration,
        "files": sorted(calibration.iterdir()),
        "mappings": [{"x": x} for x in SETS.values()],
    }
    result = check_planted(parse(MODEL), inputs[form], faults=ONLY_B)
    assert found(result) == [("wrong", "negated")]
    [name] = result.findings[0].input_sets
    assert name.endswith("2" if form == "mappings" else "b.npz")
    assert "3 input sets" in result.tried


def test_a_fault_that_all_sets_show_is_one_finding(calibration):
    result = check_planted(parse(MODEL), calibration, faults={"wrong": ["y"]})
    assert found(result) == [("wrong", "y")]
    assert len(result.findings[0].input_sets) == 3


def test_a_set_that_does_not_fit_is_named(calibration):
    np.savez(calibration / "d.npz", x=normal(3, 3))
    with pytest.raises(refinterp.BadInput, match=r"d\.npz"):
        refinterp.check(parse(MODEL), inputs=calibration)


@pytest.mark.parametrize("factor", [1, 2])
def test_every_data_set_of_a_folder_is_judged(tmp_path, factor):
    onnx.save(parse(MODEL), tmp_path / "model.onnx")
    for number, x in enumerate(SETS.values()):
        (folder := tmp_path / f"test_data_set_{number}").mkdir()
        onnx.save_tensor(numpy_helper.from_array(x, "x"), folder / "input_0.pb")
        y = np.abs(x) * (factor if number == 1 else 1)
        onnx.save_tensor(numpy_helper.from_array(y, "y"), folder / "output_0.pb")
    runtime, stored = refinterp.check(tmp_path).results
    assert runtime.verdict == "pass"
    assert [name[-15:] for finding in stored.findings for name in finding.input_sets] == ["test_data_set_1"] * (
        factor - 1
    )


def test_a_folder_of_recordings_is_paired_with_the_inputs_by_name(tmp_path, calibration):
    (outputs := tmp_path / "outputs").mkdir()
    for name, x in SETS.items():
        np.savez(outputs / f"{name}.npz", y=np.abs(x) * np.float32(1.01 if name == "c" else 1))
    [result] = refinterp.check(parse(MODEL), f"recorded:{outputs}", calibration).results
    assert [name[-5:] for finding in result.findings for name in finding.input_sets] == ["c.npz"]
    assert "recording can't be run again" in result.skipped[0]

    (outputs / "c.npz").unlink()
    [result] = refinterp.check(parse(MODEL), f"recorded:{outputs}", calibration).results
    assert result.verdict == "incomplete"
    assert "c.npz" in result.findings[0].message


def test_every_iteration_of_a_json_recording_is_judged(tmp_path):
    runs = [{"x": x.tolist(), "y": (np.abs(x) * (2 if name == "c" else 1)).tolist()} for name, x in SETS.items()]
    (path := tmp_path / "runs.json").write_text(json.dumps(runs))
    [result] = refinterp.check(parse(MODEL), f"recorded:{path}").results
    assert result.verdict == "fail"
    assert [name[-1] for name in result.findings[0].input_sets] == ["3"]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "incomplete"), (2, "fail")])
def test_iterations_whose_inputs_are_not_known_are_unchecked(tmp_path, factor, verdict):
    (path := tmp_path / "runs.json").write_text(
        json.dumps([{"y": (np.abs(x) * factor).tolist()} for x in SETS.values()])
    )
    [result] = refinterp.check(parse(MODEL), f"recorded:{path}", {"x": SETS["a"]}).results
    assert result.verdict == verdict and "only 1 of 3 iterations could be judged" in result.findings[-1].message
    with pytest.raises(refinterp.BadInput, match="pass one input set for each iteration"):
        refinterp.check(parse(MODEL), f"recorded:{path}")
