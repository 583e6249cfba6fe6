import numpy as np
import onnx
import pytest

from tests.cli.harness import refinterp, save
from tests.models import make_model, node, normal


def test_writes_float64_outputs_and_summarises_them(tmp_path):
    x = np.float32([1, 2, 3])
    onnx.save(make_model([node("Reciprocal", "x", "../y\x1b")], {"x": x}), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    done = refinterp(tmp_path, "run m.onnx --inputs x.npy -o out/y.npz")
    assert (done.returncode, done.stdout) == (0, "../y\\x1b  float64[3]  1 0.5 0.333333\n\nwrote out/y.npz\n")
    assert np.load(tmp_path / "out/y.npz")["../y\x1b"].tolist() == [1, 1 / 2, 1 / 3]
    refinterp(tmp_path, "run m.onnx --inputs x.npy -o out/y.npz --precision declared")
    assert np.load(tmp_path / "out/y.npz")["../y\x1b"][2] == float(np.float32(1 / 3))


@pytest.mark.slow
def test_generates_inputs_of_the_chosen_shape(tmp_path):
    model = make_model([node("Neg", "x", "y")], {"x": normal(1, 5)})
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, tmp_path / "m.onnx")
    first, second = (refinterp(tmp_path, f"run m.onnx --shape x=7x5 --seed {seed}").stdout for seed in (1, 2))
    assert "float64[7,5]" in first and "input x" in first
    assert first.splitlines()[0] != second.splitlines()[0]


def test_names_an_unsupported_operator(tmp_path):
    unknown = node("Mystery", "x", "y", domain="com.example")
    onnx.save(make_model([unknown], {"x": normal(2)}, domains={"com.example": 1}), tmp_path / "m.onnx")
    done = refinterp(tmp_path, "run m.onnx -o y.npz")
    assert done.returncode == 3 and "Mystery" in done.stderr and "internal" not in done.stderr
    assert not (tmp_path / "y.npz").exists()


@pytest.mark.slow
def test_says_which_operators_stayed_on_the_host(tmp_path):
    save(tmp_path / "m.onnx", "fine")
    done = refinterp(tmp_path, "run m.onnx --device cuda", env={"NUMBA_ENABLE_CUDASIM": "1"})
    assert done.returncode == 0 and "on the host: Neg" in done.stdout


def test_its_outputs_are_taken_back_as_a_recording(tmp_path):
    onnx.save(make_model([node("Exp", "x", "y")], {"x": normal(4, 8)}), tmp_path / "m.onnx")
    onnx.save(make_model([node("Cosh", "x", "y")], {"x": normal(4, 8)}), tmp_path / "other.onnx")
    assert refinterp(tmp_path, "run m.onnx -o y.npz").returncode == 0
    statuses = [
        refinterp(tmp_path, f"check {words} -t recorded:y.npz").returncode for words in ("m.onnx", "other.onnx")
    ]
    assert statuses == [0, 1]
    done = refinterp(tmp_path, "check m.onnx --seed 1 -t recorded:y.npz")
    assert done.returncode == 2 and "pass the inputs that it was recorded with" in done.stderr
