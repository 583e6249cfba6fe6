from pathlib import Path

import pytest

from refinterp import BadInput
from refinterp.golden.staging import staged
from tests.golden.folders import contents, dense_net, golden


@pytest.fixture
def old(tmp_path):
    golden(tmp_path / "old", dense_net())
    return tmp_path / "old"


def refused(folder, match, sources=(), force=True):
    before = contents(folder.parent)
    with pytest.raises(BadInput, match=match), staged(folder, sources, force=force):
        pytest.fail("the work started")
    assert contents(folder.parent) == before


def test_only_a_golden_is_replaced_and_only_by_force(old, tmp_path, monkeypatch):
    refused(old, "pass --force", force=False)
    refused(old / "model.onnx", "is a file")
    refused(tmp_path, "not a golden folder")
    refused(old, "which this command reads", [old / "test_data_set_0"])
    (tmp_path / "link.onnx").symlink_to(old / "model.onnx")
    refused(old, "which this command reads", [tmp_path / "link.onnx"])
    (old / "notes.txt").write_text("mine")
    refused(old, r"notes\.txt is not part of the golden")
    (old / "manifest.json").write_text('{"name": "a web app"}')
    refused(old, "not a golden folder")
    monkeypatch.chdir(old)
    refused(old, "working folder")


def test_force_replaces_everything_behind_a_link(old, tmp_path):
    (tmp_path / "link").symlink_to(old)
    with staged(tmp_path / "link", [], force=True) as new:
        (new / "only").write_bytes(b"1")
    assert contents(old) == {Path("only"): b"1"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "old"]


@pytest.mark.parametrize("renames", [0, 1])
def test_the_old_folder_survives_an_interrupted_swap(old, tmp_path, monkeypatch, renames):
    before, rename, calls = contents(tmp_path), Path.rename, iter(range(9))

    def interrupted(source, target):
        if next(calls) == renames:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt), staged(old, [], force=True) as new:
        (new / "half").write_bytes(b"1")
    assert contents(tmp_path) == before and list(tmp_path.iterdir()) == [old]


def test_a_folder_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(BadInput, match="pass --force"), staged(tmp_path / "g", [], force=False):
        golden(tmp_path / "g", dense_net())
    assert [path.name for path in tmp_path.iterdir()] == ["g"] and (tmp_path / "g/model.onnx").exists()
