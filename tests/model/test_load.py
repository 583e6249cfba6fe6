import gzip
import hashlib
import mmap
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from refinterp.errors import BadInput, LimitExceeded
from refinterp.model.load import load_model
from refinterp.model.save import save_model
from tests.model.helpers import zipped
from tests.models import make_model, node, normal

X = normal(2, 3)
W = normal(3, 100_000)
"""Over a megabyte, so that it is mapped when external."""


def product(w=W):
    return make_model([node("MatMul", "x,w", "y")], {"x": X}, weights={"w": w})


def untyped(nodes, outputs=("y",), inputs=("x",), **more):
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (inputs, outputs))
    return helper.make_graph(nodes, "g", inputs, outputs, **more)


def branching(body):
    return helper.make_model(untyped([node("If", "x", "y", then_branch=body, else_branch=body)]))


def external(tensor, location, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def write_external(folder, location, **entries):
    model = product()
    external(model.graph.initializer[0], location, **entries)
    folder.mkdir(exist_ok=True, parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"just some text, and no model\n", "not an ONNX model"),
        (b"PK\x03\x04....", "zip archive"),
        (zipped("model.onnx"), "a zip archive; unpack it"),
        (gzip.compress(product(X).SerializeToString()), "an archive; unpack it"),
        (zipped("model/data.pkl"), "a PyTorch file.*torch.onnx.export"),
        (pickle.dumps({}), "a Python pickle"),
        (b"\x89PNG\r\n\x1a\n", "an image; give the model first"),
        (onnx.printer.to_text(product(X)).encode(), "text form; give it the ending .onnxtxt"),
        (b"<!DOCTYPE html>", "web page"),
        (numpy_helper.from_array(X).SerializeToString(), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_model(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(BadInput, match=rf"m\.onnx.*{message}"):
        load_model(tmp_path / "m.onnx")


def test_an_ort_file_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(product().SerializeToString(), options)
    with pytest.raises(BadInput, match=r"onnxruntime's \.ort format; give the ONNX model"):
        load_model(tmp_path / "m.ort")


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("ending", [".onnxtxt", ".textproto", ".json"])
def test_text_forms_also_as_windows_saves_them(tmp_path, ending):
    onnx.save(product(weight := np.float32([[0.5], [-2], [3]])), path := tmp_path / f"m{ending}")
    (saved := tmp_path / f"M{ending.upper()}").write_text(text := path.read_text(), "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(load_model(saved).weights["w"], weight)
    path.write_text(text[: len(text) // 2])
    with pytest.raises(BadInput, match="as its ending says"):
        load_model(path)


@pytest.mark.parametrize("place", ["graph", "node", "dimension", "tensor"])
def test_a_name_that_is_not_utf_8(tmp_path, place):
    model = make_model([node("Neg", "x", "tensor", "node")], {"x": X})
    model.graph.name, model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "graph", "dimension"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(place.encode(), b"\xff" * len(place)))
    with pytest.raises(BadInput, match="is not valid UTF-8"):
        load_model(tmp_path / "m.onnx")


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(BadInput, match="does not exist"):
        load_model(tmp_path / "m.onnx")
    with pytest.raises(BadInput, match="is a folder"):
        load_model(tmp_path)


def test_every_truncation_is_refused(tmp_path):
    content = product(normal(3, 2)).SerializeToString()
    for size in range(1, len(content)):
        (tmp_path / "m.onnx").write_bytes(content[:size])
        with pytest.raises(BadInput, match="truncated"):
            load_model(tmp_path / "m.onnx")


def test_a_corrupt_byte_gives_no_other_error(tmp_path):
    content, refused = product(normal(3, 2)).SerializeToString(), 0
    for at in range(len(content)):
        for byte in (b"\x00", b"\x7f", b"\xff"):
            (tmp_path / "m.onnx").write_bytes(content[:at] + byte + content[at + 1 :])
            try:
                load_model(tmp_path / "m.onnx")
            except BadInput:
                refused += 1
    assert refused > len(content)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (untyped([node("Add", "x,b", "a"), node("Neg", "a", "b"), node("Neg", "b", "y")]), "cycle: 'a' -> 'b' -> 'a'"),
        (untyped([node("Add", "x,y", "y")]), "cycle"),
        (untyped([node("Add", "x,ghost", "y")]), "node 'y' reads tensor 'ghost'"),
        (untyped([node("Neg", "x", "a")]), "output 'y' is not defined"),
        (untyped([node("Neg", "x", "y"), node("Abs", "x", "y")]), "'y' is defined twice"),
        (untyped([node("Neg", "x", "x")], ["x"]), "'x' is defined twice"),
        (untyped([], ["w"], initializer=[numpy_helper.from_array(X, "w")] * 2), "'w' is defined twice"),
        (untyped([node("Neg", "x", "y")], []), "no outputs"),
        (branching(untyped([node("Neg", "ghost", "z")], ["z"], [])).graph, "'ghost'"),
        (branching(untyped([node("Neg", "y", "z")], ["z"], [])).graph, "cycle"),
    ],
)
def test_bad_wiring(graph, message):
    with pytest.raises(BadInput, match=message):
        load_model(helper.make_model(graph))


def test_recursive_function():
    call = node("Again", "x", "y", domain="local")
    function = helper.make_function("local", "Again", ["x"], ["y"], [call], [])
    with pytest.raises(BadInput, match="cycle: 'Again'"):
        load_model(helper.make_model(untyped([call]), functions=[function]))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, BadInput),
        ({"dims": [3], "float_data": [1]}, BadInput),
        ({"dims": [-1], "raw_data": bytes(4)}, BadInput),
        ({"dims": [1], "raw_data": bytes(4), "data_type": 99}, BadInput),
        ({"dims": [1], "string_data": [b"\xff"], "data_type": TensorProto.STRING}, BadInput),
        ({"dims": [2**20, 2**20]}, LimitExceeded),
    ],
)
def test_malformed_initializer(tmp_path, fields, error, nested):
    graph = untyped([], ["w"], [], initializer=[TensorProto(name="w", **{"data_type": TensorProto.FLOAT, **fields})])
    model = branching(graph) if nested else helper.make_model(graph)
    onnx.save(model, tmp_path / "m.onnx")
    for source in (model, tmp_path / "m.onnx"):
        with pytest.raises(error, match="tensor 'w'"):
            load_model(source)


def test_sparse_initializer():
    def load(indices):
        values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
        sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 2])
        return load_model(helper.make_model(untyped([], ["w"], sparse_initializer=[sparse]))).weights["w"].tolist()

    assert load([1, 2]) == load([[0, 1], [1, 0]]) == [[0, 5], [7, 0]]
    for indices in ([1, 4], [-1, 2], [1], [[0, 2], [1, 0]]):
        with pytest.raises(BadInput, match="malformed"):
            load(indices)


def test_nodes_are_sorted_and_the_callers_proto_is_left_alone():
    body = untyped([node("Neg", "inner", "z"), node("Neg", "a", "inner")], ["z"], [])
    nodes = [node("If", "x", "y", then_branch=body, else_branch=body), node("Mystery", "w", "a", domain="unknown")]
    proto = helper.make_model(untyped(nodes, initializer=[numpy_helper.from_array(X, "w")]))
    before = proto.SerializeToString()
    model = load_model(proto)
    assert [n.name for n in model.nodes] == ["a", "y"]
    assert [n.name for n in model.nodes[1].proto.attribute[0].g.node] == ["inner", "z"]
    assert proto.SerializeToString() == before


def test_a_file_from_before_opsets_loads():
    proto = onnx.ModelProto(ir_version=2, graph=untyped([node("Neg", "x", "y")]))
    assert load_model(proto).opsets == {"": 1}


def test_inline_weights_are_plain_and_outlive_their_file(tmp_path):
    onnx.save(product(), tmp_path / "m.onnx")
    model = load_model(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(b"")
    weight = model.weights["w"]
    assert type(weight) is np.ndarray and weight.flags.aligned and not weight.flags.writeable
    np.testing.assert_array_equal(weight, W)
    assert not model.proto.graph.initializer


@pytest.mark.parametrize("offset", [0, 64, 3])
def test_external_weights_are_mapped_unless_misaligned(tmp_path, offset):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/w.bin").write_bytes(bytes(offset) + W.tobytes())
    weight = load_model(write_external(tmp_path, "sub/w.bin", offset=offset)).weights["w"]
    np.testing.assert_array_equal(weight, W)
    assert type(weight) is np.ndarray and weight.flags.aligned and not weight.flags.writeable
    assert is_mapped(weight) == (offset != 3)


def test_external_data_of_attributes_and_subgraphs_comes_inline(tmp_path):
    (tmp_path / "x.bin").write_bytes(X.tobytes())
    tensor = external(numpy_helper.from_array(X, "w"), "x.bin")
    body = untyped([node("Constant", "", "c", value=tensor)], ["c"], [], initializer=[tensor])
    (tmp_path / "m.onnx").write_bytes(branching(body).SerializeToString())
    loaded = load_model(tmp_path / "m.onnx").nodes[0].proto.attribute[0].g
    for inline in (loaded.initializer[0], loaded.node[0].attribute[0].t):
        np.testing.assert_array_equal(numpy_helper.to_array(inline), X)


def test_external_data_in_a_functions_default_graph_is_confined_too(tmp_path):
    def load_with(location):
        body = untyped([], ["w"], [], initializer=[external(numpy_helper.from_array(X, "w"), location)])
        proto = product(X.T)
        proto.functions.add(name="F", domain="local", attribute_proto=[helper.make_attribute("branch", body)])
        (tmp_path / "model/m.onnx").write_bytes(proto.SerializeToString())
        return load_model(tmp_path / "model/m.onnx")

    (tmp_path / "model").mkdir()
    for folder in (tmp_path, tmp_path / "model"):
        (folder / "x.bin").write_bytes(X.tobytes())
    [inline] = load_with("x.bin").proto.functions[0].attribute_proto[0].g.initializer
    np.testing.assert_array_equal(numpy_helper.to_array(inline), X)
    with pytest.raises(BadInput, match="outside the model's folder"):
        load_with("../x.bin")


@pytest.mark.parametrize(
    ("content", "entries", "message"),
    [
        (None, {}, "'w.bin' is missing"),
        (b"short", {}, "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "LFS"),
        (W.tobytes(), {"offset": 4}, "truncated"),
        (W.tobytes(), {"offset": -4}, "offset"),
        (W.tobytes(), {"length": 8}, "length"),
    ],
    ids=range(6),
)
def test_bad_external_data(tmp_path, content, entries, message):
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    with pytest.raises(BadInput, match=f"tensor 'w'.*{message}"):
        load_model(write_external(tmp_path, "w.bin", **entries))


@pytest.mark.parametrize("location", ["../w.bin", "{tmp}/w.bin", "link.bin", "up/w.bin"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    path = write_external(tmp_path / "model", location.format(tmp=tmp_path))
    (path.parent / "link.bin").symlink_to(tmp_path / "w.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(BadInput, match="outside the model's folder"):
        load_model(path)


def test_hugging_face_snapshot(tmp_path):
    write_external(tmp_path / "blobs", "model.onnx_data").rename(tmp_path / "blobs/aa")
    (tmp_path / "blobs/bb").write_bytes(W.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/bb")
    np.testing.assert_array_equal(load_model(snapshot / "model.onnx").weights["w"], W)


def test_hugging_face_snapshot_whose_blobs_lie_in_a_shared_store(tmp_path):
    def link(path, target):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)

    repository, model = tmp_path / "hub/models--a--b", write_external(tmp_path, "model.onnx_data")
    snapshot = repository / "snapshots/main/onnx"
    for name, content in {"model.onnx": model.read_bytes(), "model.onnx_data": W.tobytes()}.items():
        digest = hashlib.sha256(content).hexdigest()
        (stored := tmp_path / "hub/blobs" / digest[:2] / digest).parent.mkdir(parents=True)
        stored.write_bytes(content)
        link(repository / "blobs" / digest, stored)
        link(snapshot / name, f"../../../blobs/{digest}")
    np.testing.assert_array_equal(load_model(snapshot / "model.onnx").weights["w"], W)
    for outside in (tmp_path / digest, tmp_path / "hub/token", stored.with_name("notes")):
        outside.write_bytes(W.tobytes())
        link(repository / "blobs" / digest, outside)
        with pytest.raises(BadInput, match="outside the model's folder"):
            load_model(snapshot / "model.onnx")


def test_a_proto_has_no_folder_for_external_data(tmp_path):
    with pytest.raises(BadInput, match="pass the model as a path"):
        load_model(onnx.load(write_external(tmp_path, "w.bin"), load_external_data=False))


@pytest.mark.parametrize("inline_bytes", [2**30, 0])
def test_saved_model_stands_alone_with_the_same_bytes(tmp_path, inline_bytes):
    for folder in "ab":
        save_model(load_model(product(np.asfortranarray(W))), tmp_path / folder / "m.onnx", inline_bytes=inline_bytes)
    first, second = ({path.name: path.read_bytes() for path in (tmp_path / folder).iterdir()} for folder in "ab")
    assert first == second
    assert set(first) == ({"m.onnx"} if inline_bytes else {"m.onnx", "m.onnx.data"})
    (y,) = onnxruntime.InferenceSession(tmp_path / "a/m.onnx").run(None, {"x": X})
    np.testing.assert_allclose(y, X @ W, atol=1e-5)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.bfloat16, np.bool_, np.complex64])
@pytest.mark.parametrize("inline_bytes", [2**30, 0])
def test_every_kind_of_weight_survives_saving(tmp_path, dtype, inline_bytes):
    weights = {"w": (np.arange(301) % 3).astype(dtype), "s": np.array(["é"] * 300, object)}
    proto = make_model([node("Identity", "w", "y")], {}, weights=weights)
    save_model(load_model(proto), tmp_path / "m.onnx", inline_bytes=inline_bytes)
    by_onnx = {t.name: numpy_helper.to_array(t) for t in onnx.load(tmp_path / "m.onnx").graph.initializer}
    for loaded in (by_onnx, load_model(tmp_path / "m.onnx").weights):
        assert {name: (x.dtype, x.tolist()) for name, x in loaded.items()} == {
            name: (x.dtype, x.tolist()) for name, x in weights.items()
        }


def test_the_model_zoo_files_that_onnx_bundles_load():
    paths = list((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
    assert paths
    for path in paths:
        model, graph = load_model(path), onnx.load(path).graph
        assert model.proto.graph.node == graph.node
        assert list(model.weights) == [tensor.name for tensor in graph.initializer]
