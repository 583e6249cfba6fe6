from pathlib import Path

import onnx
import pytest

from refinterp.errors import BadInput
from refinterp.sweep import fingerprints
from refinterp.sweep.sources import find_models, model_files
from tests.models import make_model, node, normal


def create(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def test_finds_each_kind_of_model_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = ["a.onnx", "deep/er/b.keras", "deep/model.onnx", "net-symbol.json", "old.h5"]
    folders = ["saved/saved_model.pb", "zoo/model.onnx", "zoo/test_data_set_0/input_0.pb"]
    others = [".venv/x.onnx", "net-0000.params", "old.weights.h5", "r.json", "repro/n/model.onnx"]
    create(tmp_path, *models, *folders, *others)
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    found = find_models([Path("."), tmp_path / "a.onnx", Path("missing.onnx")], skip=Path("repro"))
    assert list(map(str, found)) == [*models, "saved", "zoo", "missing.onnx"]
    assert list(map(str, model_files(Path("zoo")))) == folders[1:]
    assert list(map(str, model_files(Path("net-symbol.json")))) == ["net-symbol.json", "net-0000.params"]


def test_endings_in_any_case_are_taken_and_other_model_files_are_named(tmp_path, announced):
    create(tmp_path, "a/BAD.ONNX", "a/._BAD.ONNX", "__MACOSX/b.onnx", "b.OnnxTxt", "c.ort", "d.PT", "notes.txt")
    assert find_models([tmp_path]) == [tmp_path / "a/BAD.ONNX", tmp_path / "b.OnnxTxt"]
    [message] = announced
    assert message.startswith("passed over 2 files") and message.endswith(f"{tmp_path / 'c.ort'}, {tmp_path / 'd.PT'}")


def test_a_folder_without_models_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="holds no model"):
        find_models([tmp_path])


@pytest.mark.parametrize("location", ["w.bin", "w" * 200])
def test_the_fingerprint_covers_external_data(tmp_path, location):
    model = make_model([node("Add", "x, w", "y")], {"x": normal(4)}, weights={"w": normal(4)})
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, location=location, size_threshold=0)
    assert model_files(path) == [path, tmp_path / location]
    before = fingerprints.content(model_files(path))
    (tmp_path / location).write_bytes(bytes(16))
    assert fingerprints.content(model_files(path)) != before


@pytest.mark.parametrize(("module", "edited"), [("lone", "helper.py"), ("package.backend", "package/inner/ops.py")])
def test_the_fingerprint_covers_a_backends_code(tmp_path, monkeypatch, module, edited):
    create(tmp_path, "lone.py", "helper.py", "package/__init__.py", "package/inner/ops.py")
    monkeypatch.chdir(tmp_path)
    before = fingerprints.frameworks([f"backend:{module}"], None)
    assert fingerprints.frameworks([f"backend:{module}"], None) == before
    (tmp_path / edited).write_text("mended")
    assert fingerprints.frameworks([f"backend:{module}"], None) != before
