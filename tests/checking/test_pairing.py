"""Each recorded file is judged on the inputs that it was recorded with, or is said not to be."""

import numpy as np
import onnx
import pytest

import refinterp
from tests.checking.graphs import found
from tests.golden.folders import golden, write_pb
from tests.models import make_model, node, normal, parse

MODEL = make_model([node("Relu", "x", "l1/h", "relu"), node("Mul", "l1/h, l1/h", "y")], {"x": normal(2, 4)})
XS = [normal(2, 4, seed=seed) for seed in range(3)]


def answer(x):
    return np.maximum(x, 0) ** 2


def save(path, array=None, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writers = {".npz": lambda: np.savez(file, **arrays), ".npy": lambda: np.save(file, array)}
        writers |= {".bin": lambda: array.tofile(file), ".pb": lambda: write_pb(path, array)}
        writers[path.suffix.lower()]()
    return path


def check(recording, inputs=None, model=MODEL):
    return refinterp.check(model, f"recorded:{recording}", inputs).results[0]


def test_the_inputs_that_it_holds_count_for_more_than_its_name(tmp_path):
    for number, x in enumerate(XS):
        save(tmp_path / f"in/{number}.npz", x=x), save(tmp_path / f"out/{number + 1}.npz", x=x, y=answer(x))
    assert check(tmp_path / "out", tmp_path / "in").verdict == "pass"


@pytest.mark.parametrize(("answered", "expected"), [(0, [("wrong", "relu", "y")]), (1, [])])
def test_one_with_other_inputs_is_judged_on_its_own(tmp_path, answered, expected):
    (
        save(tmp_path / "test_data_set_0/input_0.pb", XS[1]),
        save(tmp_path / "test_data_set_0/output_0.pb", answer(XS[answered])),
    )
    assert found(check(tmp_path, {"x": XS[0]})) == [*expected, ("unchecked",)]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.001, "fail")])
def test_inputs_that_were_dumped_in_a_lower_precision_are_the_given_ones(tmp_path, factor, verdict):
    result = check(save(tmp_path / "r.npz", x=XS[0].astype(np.float16), y=answer(XS[0]) * factor), {"x": XS[0]})
    assert result.verdict == verdict and "slightly other inputs" in result.notes[0]


@pytest.mark.parametrize(("used", "verdict"), [([5, 6], "pass"), ([1, 2], "fail")])
def test_it_may_replace_an_initializer(tmp_path, used, verdict):
    model = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Mul (x, w) }", w=np.float32([1, 2]))
    path = save(tmp_path / "r.npz", x=normal(2), w=np.float32([5, 6]), y=normal(2) * np.float32(used))
    assert check(path, model=model).verdict == verdict


def test_pairing_in_order_is_said(tmp_path):
    for name, x in zip("ab", XS, strict=False):
        save(tmp_path / f"{name}_out.npz", y=answer(x))
    result = check(tmp_path, [{"x": XS[0]}, {"x": XS[1]}])
    assert result.verdict == "pass" and "paired with input sets in order" in result.notes[0]


@pytest.mark.parametrize(
    "files", [("y.npy", "l1_h.pb"), ("output_0.pb", "l1_h.npy"), ("y.bin", "l1/h.bin"), ("OUTPUT_0.BIN", "l1_h.NPY")]
)
def test_every_file_of_a_mixed_folder_is_judged(tmp_path, files):
    save(tmp_path / files[0], 4 * answer(XS[0])), save(tmp_path / files[1], 2 * np.maximum(XS[0], 0))
    assert found(check(tmp_path, {"x": XS[0]})) == [("wrong", "relu")]


@pytest.mark.parametrize(("name", "tensor"), [("l1_h.npy", np.maximum(XS[0], 0)), ("x.npy", answer(XS[0]))])
def test_a_lone_file_holds_the_result_that_it_is_named_after_or_the_output(tmp_path, name, tensor):
    result = check(save(tmp_path / name, tensor), {"x": XS[0]})
    assert (result.judged, any(finding.is_fault for finding in result.findings)) == (1 + (name == "x.npy"), False)


def test_subfolders_are_further_sets(tmp_path):
    for number, x in enumerate(XS):
        save(tmp_path / f"run{number}/x.bin", x), save(tmp_path / f"run{number}/y.bin", answer(x) + (number == 2))
    assert [finding.input_sets for finding in check(tmp_path).findings] == [(str(tmp_path / "run2"),)]


def test_what_is_not_read_is_named_in_the_result(tmp_path):
    save(tmp_path / "in/x.npy", XS[0]), save(tmp_path / "in/more.npz", x=XS[1])
    save(tmp_path / "out/y.npy", answer(XS[0])), save(tmp_path / "out/old/z.bin", XS[1])
    result = check(tmp_path / "out", tmp_path / "in")
    assert result.inputs == (f"not read in {tmp_path / 'in'}: more.npz",)
    assert result.notes == (f"not read in {tmp_path / 'out'}: old",)


def test_every_stored_answer_in_a_model_folder_is_judged(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    save(tmp_path / "test_data_set_0/INPUT_0.PB", XS[0]), save(tmp_path / "test_data_set_0/OUTPUT_0.PB", XS[0])
    save(tmp_path / "test_data_0.npz", inputs=[XS[1]], outputs=[XS[1]])
    [finding] = refinterp.check(tmp_path).results[1].findings
    assert len(finding.input_sets) == 2


@pytest.mark.parametrize("names", [("input_1", "input_2"), ("input_1", "input_0")])
def test_raw_files_of_a_golden_go_by_position_whatever_the_inputs_are_called(tmp_path, names):
    model = make_model([node("Sub", ",".join(names), "y")], dict.fromkeys(names, XS[0]))
    golden(tmp_path, model, raw=True)
    assert check(tmp_path / "test_data_set_0/raw", tmp_path / "test_data_set_0", model).verdict == "pass"
    assert check(tmp_path / "test_data_set_0", tmp_path / "test_data_set_0/raw", model).verdict == "pass"
