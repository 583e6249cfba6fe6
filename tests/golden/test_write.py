import json
import shutil
import struct
import subprocess
import sys
import unittest
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test
import onnxruntime.backend
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.test_case import TestCase as Case

from refinterp import BadInput, UnsupportedOperator, check
from refinterp.golden import write
from refinterp.model.save import save_model
from tests.golden.folders import contents, dense_net, dense_tensors, golden, lstm_net, read_pb, verify
from tests.judge.recordings import Encoder
from tests.models import make_model, node, normal, single_node


def test_outputs_are_the_float64_values_rounded_once(tmp_path):
    golden(tmp_path, dense_net(), None, None, intermediates=True, npz=True)
    inputs = []
    for folder in tmp_path / "test_data_set_0", tmp_path / "test_data_set_1":
        inputs.append(read_pb(folder / "input_0.pb"))
        exact = dense_tensors(inputs[-1], np.float64)
        for stem, name in {"output_0": "y", "intermediates/0": "product", "intermediates/1": "relu"}.items():
            stored = np.load(folder / "oracle" / f"{stem}.npz")
            np.testing.assert_allclose(stored["value"], exact[name], rtol=1e-13)
            np.testing.assert_array_equal(read_pb(folder / f"{stem}.pb"), exact[name].astype(np.float32), strict=True)
            error = np.abs(dense_tensors(inputs[-1])[name] - read_pb(folder / f"{stem}.pb"))
            assert np.all(error <= stored["allowance"]) and stored["allowance"].max() < 1e-4
        np.testing.assert_array_equal(np.load(folder / "inputs.npz")["x"], inputs[-1])
        np.testing.assert_array_equal(np.load(folder / "outputs.npz")["y"], read_pb(folder / "output_0.pb"))
    assert not np.array_equal(*inputs)


def test_onnxs_own_runner_reads_a_folder_with_every_extra(tmp_path, monkeypatch):
    golden(tmp_path, lstm_net(), None, None, intermediates=True, npz=True, raw=True)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    case = Case("test_golden", "golden", None, str(tmp_path), None, None, "node", 1e-3, 1e-6)
    monkeypatch.setattr(onnx.backend.test.runner, "load_model_tests", lambda kind: [case] * (kind == "node"))
    result = unittest.TestResult()
    onnx.backend.test.BackendTest(onnxruntime.backend).test_suite.run(result)
    assert result.wasSuccessful(), result.errors + result.failures
    assert result.testsRun > len(result.skipped)


def test_hostile_names_stay_out_of_paths(tmp_path):
    names = ["../../escaped", "/absolute", "nul\0\x1b[2J"]
    nodes = [helper.make_node("Neg", [a], [b]) for a, b in zip(["x", *names], names, strict=False)]
    manifest = golden(tmp_path / "a" / "b", make_model(nodes, {"x": normal(3)}), intermediates=True, npz=True, raw=True)
    assert [entry.name for entry in manifest.data_sets[0].intermediates] == names[:2]
    assert all(str(path).startswith("a/b/") and "escaped" not in str(path) for path in contents(tmp_path))
    assert verify(tmp_path / "a" / "b", f"recorded:{tmp_path}/a/b").verdict == "pass"


def test_sequences_optionals_strings_and_passed_inputs(tmp_path):
    floats = helper.make_tensor_type_proto(TensorProto.FLOAT, [None])
    sequence, optional = helper.make_sequence_type_proto(floats), helper.make_optional_type_proto(floats)
    text = helper.make_tensor_type_proto(TensorProto.STRING, [2])
    nodes = [
        node("Exp", "x", "grown"),
        node("SequenceInsert", "items, grown", "longer"),
        node("Optional", "", "nothing", type=floats),
        node("Optional", "grown", "something"),
        node("StringConcat", "words, words", "twice"),
    ]
    inputs = {"x": floats, "items": sequence, "words": text}
    outputs = {"longer": sequence, "nothing": optional, "something": optional, "twice": text, "x": floats}
    infos = [[helper.make_value_info(*item) for item in group.items()] for group in (inputs, outputs)]
    model = helper.make_model(helper.make_graph(nodes, "g", *infos), opset_imports=[helper.make_opsetid("", 20)])
    model.ir_version = 9
    feeds = {"x": np.zeros(2, np.float32), "items": [np.ones(3, np.float32)], "words": np.array(["é", ""], object)}
    entries = golden(tmp_path, model, feeds, raw=True, intermediates=True).data_sets[0].outputs
    folder = tmp_path / "test_data_set_0"
    longer = numpy_helper.to_list(onnx.SequenceProto.FromString((folder / "output_0.pb").read_bytes()))
    assert [item.tolist() for item in longer] == [[1, 1, 1], [1, 1]]
    assert not onnx.OptionalProto.FromString((folder / "output_1.pb").read_bytes()).HasField("tensor_value")
    assert read_pb(folder / "output_3.pb").tolist() == ["éé", ""]
    assert [[raw.shape for raw in entry.raw] for entry in entries] == [[(3,), (2,)], [], [(2,)], [(2,)], [(2,)]]
    assert (folder / "raw/output_3.bin").read_bytes() == struct.pack("<I4sI", 4, "éé".encode(), 0)
    assert verify(tmp_path, f"recorded:{tmp_path}").verdict == "pass"


@pytest.mark.parametrize(
    "dtype, raw",
    [(ml_dtypes.bfloat16, "803f00c04040"), (ml_dtypes.float8_e4m3fn, "38c044"), (ml_dtypes.int4, "e103")],
)
def test_narrow_types_keep_their_type_and_their_bits(tmp_path, dtype, raw):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    golden(tmp_path, *single_node("Cast", np.float32([1, -2, 3]), to=to, opset=21), raw=True, npz=True)
    assert read_pb(tmp_path / "test_data_set_0/output_0.pb").dtype == dtype
    assert (tmp_path / "test_data_set_0/raw/output_0.bin").read_bytes().hex() == raw
    assert verify(tmp_path, f"recorded:{tmp_path}/test_data_set_0/outputs.npz").verdict == "pass"


@pytest.mark.skipif(not shutil.which("cc") or sys.byteorder != "little", reason="needs a C compiler")
def test_a_c_program_reads_the_raw_files(tmp_path):
    golden(tmp_path / "g", *single_node("Tanh", normal(1000)), raw=True)
    for factor, status in ("1.0f", 0), ("1.001f", 1):
        source = Path(__file__).with_name("tanh.c")
        subprocess.run(["cc", f"-DFACTOR={factor}", source, "-o", tmp_path / "test", "-lm"], check=True)
        assert subprocess.run([tmp_path / "test"], cwd=tmp_path / "g/test_data_set_0/raw").returncode == status


def test_external_weights_are_hashed_and_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "save_model", lambda model, path: save_model(model, path, inline_bytes=0))
    golden(tmp_path, lstm_net())
    assert verify(tmp_path).verdict == "pass"
    (tmp_path / "model.onnx.data").write_bytes(bytes((tmp_path / "model.onnx.data").stat().st_size))
    with pytest.raises(BadInput, match=r"model\.onnx\.data is corrupt"):
        verify(tmp_path)


def test_outputs_with_no_declared_type_get_one(tmp_path):
    model = dense_net()
    model.graph.output[0].ClearField("type")
    golden(tmp_path, model)
    onnx.checker.check_model(tmp_path / "model.onnx")


def _cancellation():
    nodes = [node("Add", "x, big", "sum"), node("Sub", "sum, big", "y")]
    return make_model(nodes, {"x": normal(9)}, weights={"big": np.float32(1e6)})


def _noise():
    return make_model([node("RandomNormalLike", "x", "noise"), node("Add", "x, noise", "y")], {"x": normal(99)})


@pytest.mark.parametrize(
    "model, warning", [(_cancellation(), "is sensitive to rounding"), (_noise(), "random operator 'noise'")]
)
def test_poor_goldens_are_warned_of_and_reproducible(tmp_path, model, warning):
    golden(tmp_path / "a", model), golden(tmp_path / "b", model)
    [found] = json.loads((tmp_path / "a/manifest.json").read_text())["data_sets"][0]["warnings"]
    assert found.startswith("output 'y'") and warning in found
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_an_output_with_no_allowance_never_passes(tmp_path):
    golden(tmp_path, _noise())
    for target in "onnxruntime", f"recorded:{tmp_path}":
        result = verify(tmp_path, target)
        assert result.verdict == "incomplete"
        assert any("output_0.pb can't be verified" in finding.message for finding in result.findings)


def test_the_allowance_admits_each_permitted_reading(tmp_path):
    """The last window overhangs the input, and the spec does not say whether the overhang counts."""
    x = np.float32([[[3, 3, 3, 3]]])
    pool = single_node("AveragePool", x, kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1, opset=19)
    [warning] = golden(tmp_path / "g", *pool).data_sets[0].warnings
    assert "leaves open" in warning
    for last, verdict in (3, "pass"), (2, "pass"), (2.5, "fail"):
        np.savez(tmp_path / "got.npz", y0=np.float32([[[3, last]]]))
        assert verify(tmp_path / "g", f"recorded:{tmp_path}/got.npz").verdict == verdict


def test_data_sets_must_agree_on_initializers(tmp_path):
    model = dense_net()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [6, 4]))
    ones = {"x": normal(2, 6), "w": np.ones((6, 4), np.float32)}
    with pytest.raises(BadInput, match="differ in the initializer 'w'"):
        golden(tmp_path / "g", model, ones, None)
    golden(tmp_path / "g", model, ones, ones)
    assert numpy_helper.to_array(onnx.load(tmp_path / "g/model.onnx").graph.initializer[0]).min() == 1


def test_an_operator_that_the_oracle_lacks_leaves_nothing(tmp_path):
    with pytest.raises(UnsupportedOperator, match="Mystery"):
        golden(tmp_path / "deep" / "g", *single_node("Mystery", normal(3), domain="nowhere"))
    assert not list(tmp_path.iterdir())


def test_a_masked_model_gets_an_allowance_that_other_outputs_miss(tmp_path):
    encoder = Encoder(np.float32, np.finfo(np.float32).min)
    golden(tmp_path / "golden", encoder.model, encoder.feeds)
    with np.load(tmp_path / "golden/test_data_set_0/oracle/output_0.npz") as stored:
        value, allowance = stored["value"], stored["allowance"]
    assert (np.abs(encoder.run() - value) <= allowance).all()
    assert (np.abs(encoder.run(p=lambda p: p * 1.001) - value) > allowance).any()


def test_raw_files_include_the_weights_and_are_read_back(tmp_path):
    model = dense_net()
    [weight] = golden(tmp_path, model, raw=True).weights
    assert (weight.name, weight.raw.shape) == ("w", (6, 4))
    assert (tmp_path / weight.raw.file).read_bytes() == model.graph.initializer[0].raw_data
    raw = tmp_path / "test_data_set_0/raw"
    assert check(model, f"recorded:{raw}", raw).verdict == "pass"
    (np.fromfile(raw / "output_0.bin", np.float32) * np.float32(1.001)).tofile(raw / "output_0.bin")
    assert check(model, f"recorded:{raw}", raw).verdict == "fail"
