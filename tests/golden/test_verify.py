import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from refinterp import BadInput
from refinterp.checking.settings import Settings
from refinterp.golden.folder import open_folder
from refinterp.golden.manifest import read_manifest
from tests.checking.graphs import found
from tests.golden.folders import (
    dense_net,
    dense_tensors,
    edit_manifest,
    golden,
    lstm_net,
    read_pb,
    scale_stored,
    verify,
    write_pb,
)
from tests.judge.algorithms import short_erf
from tests.models import make_model, node, normal
from tests.real_models import real_model

FORMAT_1 = Path(__file__).with_name("format1")
"""`dense_net` as the first release wrote it. Never write it again: it has to open for ever."""


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FORMAT_1, tmp_path / "golden"))


def record(path, number, names=("y",), **changes):
    x = read_pb(FORMAT_1 / f"test_data_set_{number}/input_0.pb")
    tensors = {"x": x, **dense_tensors(x)}
    path.parent.mkdir(exist_ok=True)
    np.savez(path, **{name: tensors[name] * np.float32(changes.get(name, 1)) for name in names})
    return f"recorded:{path}"


def test_format_1_opens_whole_and_verifies():
    manifest, data_sets = read_manifest(FORMAT_1), open_folder(FORMAT_1, Settings())
    assert manifest.versions["refinterp"] == "0.1.0" and [each.seed for each in manifest.data_sets] == [0, 1]
    assert len(data_sets) == 2
    for data_set in data_sets:
        exact = dense_tensors(data_set.subject.feeds.values["x"], np.float64)
        assert data_set.stored.keys() == exact.keys()
        for name, read in data_set.stored.items():
            np.testing.assert_array_equal(read().value.data, exact[name].astype(np.float32), strict=True)
            assert 0 < read().allowance.limits[0].max() < 1e-4
    result = verify(FORMAT_1)
    assert (result.verdict, result.judged, result.notes) == ("pass", 3, ())


def test_an_lstm_passes_and_a_fault_is_named_once(tmp_path):
    assert not golden(tmp_path, lstm_net(), None, None).data_sets[0].warnings
    onnx.checker.check_model(onnx.load(tmp_path / "model.onnx"))
    assert verify(tmp_path).verdict == "pass"
    assert found(verify(tmp_path, wrong=["lstm"])) == [("wrong", "lstm")]


@pytest.mark.slow
def test_resnet50_passes_and_a_deep_fault_is_named(tmp_path):
    assert not golden(tmp_path, real_model("resnet50")).data_sets[0].warnings
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model)
    assert read_pb(tmp_path / "test_data_set_0/output_0.pb").shape == (1, 1000)
    assert verify(tmp_path).verdict == "pass"
    conv = [node.name for node in model.graph.node if node.op_type == "Conv"][30]
    assert found(verify(tmp_path, wrong=[conv])) == [("wrong", conv)]


def test_a_fault_as_shipped_is_found():
    assert {finding.kind for finding in verify(FORMAT_1, fused=["product"]).findings} == {"optimizer"}


def test_the_stored_outputs_decide_and_are_called_into_question(folder, tmp_path):
    scale_stored(folder, "test_data_set_1/output_0.pb", 1.001)
    record(tmp_path / "got/test_data_set_0.npz", 0), record(tmp_path / "got/test_data_set_1.npz", 1)
    for target in "onnxruntime", f"recorded:{tmp_path}/got":
        result = verify(folder, target)
        assert found(result) == [("wrong", "y")] and result.scores[-1].status == "wrong"
        assert result.findings[0].message == "differs from the stored test_data_set_1/output_0.pb"
        assert "test_data_set_1/output_0.pb itself disagrees with the oracle" in result.notes[0]
        assert result.findings[0].input_sets == ("test_data_set_1",)


def test_stored_intermediates_count_too(folder):
    for name in "0.pb", "1.pb":
        scale_stored(folder, f"test_data_set_0/intermediates/{name}", 1.001)
    assert found(verify(folder)) == [("wrong", "product")]


def test_what_follows_an_imprecise_node_is_still_judged(tmp_path):
    x = np.linspace(-3, 3, 2001, dtype=np.float32)
    nodes = [node("Erf", "x", "erf"), node("Neg", "erf", "y"), node("Abs", "x", "beside")]
    golden(tmp_path / "golden", make_model(nodes, {"x": x}, ["y", "beside"]), {"x": x})

    def verified(erf=1, y=1):
        got = short_erf(x) * np.float32(erf)
        np.savez(tmp_path / "got.npz", erf=got, y=-got * np.float32(y), beside=np.abs(x))
        return verify(tmp_path / "golden", f"recorded:{tmp_path}/got.npz")

    honest = verified()
    assert honest.verdict == "pass" and [caution.kind for caution in honest.cautions] == ["imprecise"]
    assert found(verified(y=1.00001)) == [("wrong", "y")]
    assert found(verified(erf=1.001)) == [("wrong", "erf")]
    scale_stored(tmp_path / "golden", "test_data_set_0/output_1.pb", 1.001)
    assert found(verified()) == [("wrong", "beside")]


def test_a_recording_is_narrowed_to_its_segments(tmp_path):
    record(tmp_path / "test_data_set_0.npz", 0)
    record(tmp_path / "test_data_set_1.npz", 1, ["product", "y"], y=1.001)
    assert found(verify(FORMAT_1, f"recorded:{tmp_path}")) == [("wrong", "relu", "y")]


def test_a_lone_recording_covers_one_data_set(tmp_path):
    for number, names in (0, ["y"]), (1, ["x", "y"]):
        [finding] = verify(FORMAT_1, record(tmp_path / "got.npz", number, names)).findings
        assert finding.kind == "unchecked" and f"recorded for test_data_set_{1 - number}" in finding.message
    with pytest.raises(BadInput, match="other inputs"):
        verify(FORMAT_1, record(tmp_path / "got.npz", 0, ["x", "y"], x=2))


@pytest.mark.parametrize(
    "name", ["manifest.json", "model.onnx", "test_data_set_1/input_0.pb", "test_data_set_0/oracle/output_0.npz"]
)
def test_a_corrupt_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-3])
    with pytest.raises(BadInput, match=f"{name} is corrupt"):
        verify(folder)
    (folder / name).unlink()
    with pytest.raises(BadInput, match=f"{name} is missing|no .onnx files"):
        verify(folder)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda manifest: manifest.update(format=2, data_sets=7), "format 2.*upgrade refinterp"),
        (lambda manifest: manifest.update(data_sets=7), "corrupt: unexpected value 7"),
        (lambda manifest: manifest.update(data_sets=[]), "does not describe test_data_set_0"),
        (lambda manifest: manifest["sha256"].pop("model.onnx"), "no hash of 'model.onnx'"),
        (lambda manifest: manifest["sha256"].update({"../outside": ""}), "leads out of the folder"),
        (lambda manifest: manifest["data_sets"][0]["inputs"][0].update(file="../outside"), "leads out of the folder"),
        (lambda manifest: manifest["data_sets"][0].update(folder=".."), "not the name of a data set"),
        (lambda manifest: manifest["data_sets"][0]["outputs"].clear(), "not those of the model"),
    ],
)
def test_a_bad_manifest_is_refused(folder, change, message):
    edit_manifest(folder, change)
    with pytest.raises(BadInput, match=message):
        verify(folder)


def test_a_link_out_of_the_folder_is_not_followed(folder, tmp_path):
    (folder / "test_data_set_0").rename(tmp_path / "outside")
    (folder / "test_data_set_0").symlink_to(tmp_path / "outside")
    with pytest.raises(BadInput, match="leads out of the folder"):
        verify(folder)


@pytest.fixture
def plain(tmp_path):
    """Someone else's folder, in both of the layouts that are in use."""
    onnx.save(dense_net(), tmp_path / "net.onnx")
    first, second = normal(2, 6), normal(2, 6, seed=1)
    write_pb(tmp_path / "test_data_set_0/input_0.pb", first)
    write_pb(tmp_path / "test_data_set_0/output_0.pb", dense_tensors(first)["y"])
    np.savez(tmp_path / "test_data_1.npz", inputs=[second], outputs=[dense_tensors(second)["y"]])
    return tmp_path


def test_a_plain_folder_is_verified(plain):
    assert verify(plain).verdict == "pass"
    assert found(verify(plain, wrong=["product"])) == [("wrong", "product")]


@pytest.mark.parametrize("change", [lambda y: y * np.float32(1.001), lambda y: y.T])
def test_a_plain_folder_with_wrong_outputs_fails_and_is_doubted(plain, change):
    write_pb(plain / "test_data_set_0/output_0.pb", change(read_pb(plain / "test_data_set_0/output_0.pb")))
    result = verify(plain)
    assert found(result) == [("wrong", "y")] and "itself disagrees with the oracle" in result.notes[0]


@pytest.mark.parametrize("name", ["input_0.pb", "output_0.pb"])
def test_a_plain_folder_names_its_bad_file(plain, name):
    (plain / "test_data_set_0" / name).write_bytes(b"\xff\xff")
    with pytest.raises(BadInput, match=f"{name} is not a valid"):
        verify(plain)
    (plain / "test_data_set_0" / name).unlink()
    with pytest.raises(BadInput, match=f"{name} is missing"):
        verify(plain)
