"""What needs no framework."""

import pytest

import refinterp
from refinterp.targets.native import family_of
from tests.cli.harness import refinterp as command
from tests.cli.harness import save


@pytest.mark.parametrize(
    ("name", "folder"),
    [("a.keras", "keras"), ("a.H5", "keras"), ("a-symbol.json", "mxnet"), ("a-0003.params", "mxnet")],
)
def test_the_name_tells_the_framework(name, folder):
    assert family_of(name).folder == folder


def test_a_pb_file_may_be_either(tmp_path):
    save(tmp_path / "onnx" / "model.pb", "relu")
    assert family_of(tmp_path / "onnx" / "model.pb") is family_of(tmp_path / "onnx") is None
    (tmp_path / "graph.pb").write_bytes(b"\n\x10\n\x01x\x12\x0bPlaceholder")
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01")
    assert {family_of(tmp_path / name).folder for name in ("graph.pb", "saved_model.pb", ".")} == {"tensorflow"}


@pytest.mark.parametrize(
    ("content", "message"), [(None, "does not exist"), (b"", "is empty"), (b"version https://git-lfs", "LFS")]
)
def test_an_unusable_file_is_reported_before_anything_is_installed(tmp_path, monkeypatch, content, message):
    monkeypatch.setenv("REFINTERP_CACHE", str(tmp_path / "cache"))
    if content is not None:
        (tmp_path / "model.h5").write_bytes(content)
    with pytest.raises(refinterp.BadInput, match=message):
        refinterp.check(tmp_path / "model.h5")
    assert not (tmp_path / "cache").exists()


def test_convert_refuses_an_onnx_file(tmp_path):
    save(tmp_path / "model.onnx", "relu")
    done = command(tmp_path, "convert model.onnx -o out.onnx")
    assert (done.returncode, "SavedModel" in done.stderr, (tmp_path / "out.onnx").exists()) == (2, True, False)
