"""Weights reach onnxruntime in the user's own files, and any other framework as a copy."""

import mmap
import os
import shutil
from contextlib import closing

import ml_dtypes
import numpy as np
import onnx
import pytest

import refinterp
from refinterp.errors import BadInput
from refinterp.model import load
from refinterp.model.extract import expose, extract
from refinterp.model.graph import Model
from refinterp.model.load import load_model
from refinterp.model.weights import Packed
from refinterp.targets import open_target
from refinterp.targets.workers.model_files import ModelFiles
from refinterp.targets.workers.worker import Worker
from tests.models import make_model, node, normal

X, V, W = normal(2, 300), normal(300, 300), normal(300, 1000)
RELEASES = ["onnxruntime", *(pytest.param(f"onnxruntime@{v}", marks=pytest.mark.slow) for v in ("1.20.1", "1.16.3"))]
FORMS = {
    "inside": {},
    "one file": {"save_as_external_data": True, "location": "weights.bin"},
    "a file each": {"save_as_external_data": True, "all_tensors_to_one_file": False},
}


@pytest.fixture(scope="module", params=RELEASES)
def ort(request):
    with closing(open_target(request.param)) as target:  # its own exit would object to the files that tests change
        yield target


def saved(folder, form="one file", w=W):
    nodes = [node("MatMul", "x,v", "h"), node("MatMul", "h,w", "y")]
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(make_model(nodes, {"x": X}, weights={"v": V, "w": w}, opset=17), folder / "model.onnx", **FORMS[form])
    return folder / "model.onnx"


def temporary_bytes(target, model, expected=X @ V @ W):
    """While the model is loaded. It must give the right result, and the folder must hold no link."""
    with target.load(model, optimize=False) as session:
        np.testing.assert_allclose(session.run({"x": X})["y"], expected, atol=1e-2)
        files = list(target.worker.scratch.folder.rglob("*"))
        assert not any(path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1) for path in files)
        return sum(path.stat().st_size for path in files if path.suffix in (".onnx", ".weight"))


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_ctime_ns) for path in folder.iterdir()}


@pytest.mark.parametrize("form", FORMS)
def test_no_weight_is_copied_and_the_users_folder_stays_as_it_is(ort, tmp_path, form):
    model, before = load_model(saved(tmp_path, form)), contents(tmp_path)
    assert temporary_bytes(ort, expose(model, ["h"])) < 1000
    assert temporary_bytes(ort, extract(model, model.nodes, {"x": X}, ["y"])) < 1000
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["a..b.onnx", "#1.onnx", "é \\ ü.onnx"])
def test_an_odd_file_name_is_no_obstacle(ort, tmp_path, name):
    assert temporary_bytes(ort, load_model(saved(tmp_path, "inside").rename(tmp_path / name))) < 1000


def test_a_snapshot_of_links_is_read_where_they_lead(ort, tmp_path):
    blobs, snapshot = saved(tmp_path / "blobs").parent, tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    for path in list(blobs.iterdir()):
        (snapshot / path.name).symlink_to(path.rename(path.with_name(f"blob of {path.stem}")))
    assert temporary_bytes(ort, load_model(snapshot / "model.onnx")) < 1000


def test_a_weight_that_was_replaced_is_not_taken_from_the_file(ort, tmp_path):
    model = load_model(saved(tmp_path))
    other = Model(model.proto, {**model.weights, "v": -model.weights["v"]})
    assert V.nbytes < temporary_bytes(ort, other, -X @ V @ W) < W.nbytes


@pytest.mark.parametrize("change", ["written again", "deleted", "not UTF-8"])
def test_a_file_that_cannot_serve_gives_way_to_a_copy(ort, tmp_path, change):
    path = saved(tmp_path / "model", "inside")
    if change == "not UTF-8":
        path = path.parent.rename(tmp_path / os.fsdecode(b"\xff")) / path.name
    model = load_model(path)
    if change == "written again":
        saved(path.parent, "inside", -W)
    elif change == "deleted":
        path.unlink()
    assert temporary_bytes(ort, model) > W.nbytes


CHANGES = {
    "replaced": lambda file, other: other.replace(file),
    "linked out of the folder": lambda file, other: (file.unlink(), file.symlink_to(other)),
    "overwritten": lambda file, other: shutil.copyfile(other, file),
    "truncated": lambda file, _: os.truncate(file, 100),
    "deleted": lambda file, _: file.unlink(),
}


def changing(folder, change, name="weights.bin", form="one file"):
    """A model's path, and a function that changes one of its files for that of a model with other weights."""
    path, other = saved(folder / "model", form), saved(folder / "other", form, -W)
    os.utime(path.with_name(name), (0, 0))  # the clock of a file system may tick only every few seconds
    return path, lambda: CHANGES[change](path.with_name(name), other.with_name(name))


@pytest.mark.parametrize("change", ["replaced", "linked out of the folder", "deleted"])
def test_a_map_keeps_the_weights_that_were_loaded(ort, tmp_path, change):
    path, make_change = changing(tmp_path, change)
    model = load_model(path)
    make_change()
    assert temporary_bytes(ort, model) > W.nbytes


@pytest.mark.parametrize("change", ["overwritten", "truncated"])
def test_a_map_that_was_written_to_is_not_copied(ort, tmp_path, change):
    path, make_change = changing(tmp_path, change)
    model = load_model(path)
    make_change()
    with pytest.raises(BadInput, match=r"weights\.bin changed while"):
        ort.load(model, optimize=False)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("name", "form"), [("weights.bin", "one file"), ("model.onnx", "inside")])
def test_no_result_comes_from_a_file_that_changed_under_a_session(ort, tmp_path, change, name, form):
    """A worker that is replaced would load the file again, and onnxruntime may read a weight only when it runs."""
    path, make_change = changing(tmp_path, change, name, form)
    with ort.load(load_model(path), optimize=False) as session:
        make_change()
        with pytest.raises(BadInput, match=f"{name} changed while"):
            session.run({"x": X})


@pytest.mark.parametrize("change", ["replaced", "linked out of the folder", "truncated"])
def test_the_target_is_not_blamed_for_a_file_that_changes_as_it_loads(tmp_path, monkeypatch, change):
    path, make_change = changing(tmp_path, change)
    call, pending = Worker.call, [make_change]

    def late(*arguments, **keywords):
        if pending:
            pending.pop()()
        return call(*arguments, **keywords)

    monkeypatch.setattr(Worker, "call", late)
    with pytest.raises(BadInput, match=r"weights\.bin changed while"):
        refinterp.check(path)


def test_a_map_must_last_until_the_results_are_judged(tmp_path):
    path, make_change = changing(tmp_path, "overwritten")
    model = load_model(path)
    with pytest.raises(BadInput, match=r"weights\.bin changed while"), open_target("onnx-reference") as target:
        temporary_bytes(target, model)
        make_change()


def test_another_framework_gets_a_copy(tmp_path):
    with open_target("onnx-reference") as target:
        assert temporary_bytes(target, load_model(saved(tmp_path))) > W.nbytes


def test_no_step_of_a_check_copies_a_weight(tmp_path, monkeypatch):
    write, sizes = ModelFiles.write, []

    def watched(*arguments):
        written = write(*arguments)
        sizes.append(sum(path.stat().st_size for path in written.path.parent.iterdir()))
        return written

    monkeypatch.setattr(ModelFiles, "write", watched)
    assert refinterp.check(saved(tmp_path)).results[0].verdict == "pass"
    assert len(sizes) > 1 and max(sizes) < V.nbytes / 10


def test_the_weights_inside_a_large_file_are_mapped_only_for_a_job(tmp_path, monkeypatch):
    def is_mapped(array):
        while isinstance(array, np.ndarray):
            array = array.base
        return isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap)

    codes, path = np.arange(100_000).astype(np.uint8), tmp_path / "model.onnx"
    onnx.save(make_model([node("Add", "x,w", "y")], {"x": codes}, weights={"w": codes}), path)
    assert not is_mapped(load_model(path, briefly=True).weights["w"])
    monkeypatch.setattr(load, "_WORTH_MAPPING", codes.nbytes)
    assert not is_mapped(load_model(path).weights["w"])
    weight = load_model(path, briefly=True).weights["w"]
    assert is_mapped(weight)
    np.testing.assert_array_equal(weight, codes)


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "float4_e2m1fn"])
@pytest.mark.parametrize("form", ["inside", "one file"])
def test_narrow_weights_stay_packed(tmp_path, name, form):
    dtype = np.dtype(getattr(ml_dtypes, name))
    w = np.random.default_rng(0).integers(-8, 16, (513, 513)).astype(dtype)  # an odd count leaves a byte half full
    nodes = [node("Cast", "w", "y", to=onnx.TensorProto.FLOAT)]
    onnx.save(make_model(nodes, {}, weights={"w": w}, opset=25), tmp_path / "model.onnx", **FORMS[form])
    model = load_model(tmp_path / "model.onnx")
    part = extract(model, model.nodes, {}, ["y"])
    assert isinstance(part.stored["w"], Packed) and part.weight_bytes <= (w.size + 1) // 2
    assert part.weights["w"].dtype == dtype and not part.weights["w"].flags.writeable
    np.testing.assert_array_equal(refinterp.Interpreter(part).run({})["y"], w.astype(np.float32))


@pytest.mark.parametrize("spec", ["onnxruntime", "onnx-reference"])
def test_a_packed_weight_is_checked(tmp_path, spec):
    w = np.random.default_rng(0).integers(-8, 8, (300, 500)).astype(ml_dtypes.int4)
    nodes = [node("DequantizeLinear", "w,scale", "wide"), node("MatMul", "x,wide", "y")]
    model = make_model(nodes, {"x": X}, weights={"w": w, "scale": np.array(0.5, np.float32)}, opset=21)
    onnx.save(model, tmp_path / "model.onnx", **FORMS["one file"])
    [result] = refinterp.check(tmp_path / "model.onnx", spec).results
    assert (result.verdict, result.judged) == ("pass", 2)
