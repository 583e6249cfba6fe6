import base64
import gzip
import io
import json
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

from refinterp.errors import BadInput
from refinterp.model.values import identical
from refinterp.tensors.feeds import resolve_feeds
from refinterp.tensors.files import locate, read_tensors, write_npz, write_value
from tests.model.helpers import FLOATS, MAP, OPTIONAL, SEQUENCE, taking, tensor, zipped
from tests.models import normal

A, B = normal(2, 3), np.array([4, 5])
ONE = taking(a=tensor(np.float32, 2, 3))
TWO = taking(a=tensor(np.float32, 2, 3), b=tensor(np.int64, "n"))


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def npz(*unnamed, **named):
    file = io.BytesIO()
    np.savez_compressed(file, *unnamed, **named)
    return file.getvalue()


def pb(array, name=None):
    return numpy_helper.from_array(array, name).SerializeToString()


def as_json(content):
    return json.dumps(content, default=np.ndarray.tolist).encode()


def polygraphy(**arrays):
    return {k: {"array": base64.b64encode(npy(x)).decode(), "polygraphy_class": "ndarray"} for k, x in arrays.items()}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return folder if len(files) > 1 else folder / name


FORMATS = {
    "npz": (TWO, {"x.npz": npz(b=B, a=A)}),
    "unnamed npz": (TWO, {"x.npz": npz(A, B)}),
    "npy": (ONE, {"x.npy": npy(A.astype(np.float64))}),
    "pb": (ONE, {"x.pb": pb(A, "stale")}),
    "json": (TWO, {"x.json": as_json({"a": A, "b": B})}),
    "unnamed json": (ONE, {"x.json": as_json(A)}),
    "json in order": (TWO, {"x.json": as_json([A, B])}),
    "polygraphy": (TWO, {"x.json": as_json([polygraphy(a=A, b=B), polygraphy(a=-A, b=B)])}),
    "data set": (TWO, {"input_0.pb": pb(A, "b"), "input_1.pb": pb(B), "output_0.pb": pb(B)}),
    "test folder": (ONE, {"test_data_set_2/input_0.pb": pb(A), "test_data_set_10/input_0.pb": pb(-A)}),
    "npy folder": (TWO, {"a.npy": npy(A), "b.npy": npy(B)}),
    "safetensors": (TWO, {"x.safetensors": safetensors.numpy.save({"b": B, "a": A})}),
    "raw": (ONE, {"x.bin": A.tobytes()}),
    "raw folder, by name": (TWO, {"a.raw": A.tobytes(), "b.raw": B.tobytes()}),
    "raw folder, by position": (TWO, {"input_0.bin": A.tobytes(), "input_1.bin": B.tobytes(), "output_0.bin": b"."}),
    "npy files named .bin": (TWO, {"a.bin": npy(A), "b.bin": npy(B)}),
    "capitals": (ONE, {"X.PB": pb(A)}),
    "capitals in a folder": (TWO, {"a.NPY": npy(A), "b.Bin": B.tobytes()}),
    "json from Windows": (ONE, {"X.JSON": json.dumps({"a": A.tolist()}, indent=1).encode("utf-8-sig")}),
    "json in UTF-16": (ONE, {"x.json": json.dumps({"a": A.tolist()}).encode("utf-16")}),
    "copied by macOS": (ONE, {"a.npy": npy(A), "._a.npy": b"\0\5\x16\7", ".DS_Store": b"\0"}),
    "model zoo": (ONE, {"test_data_0.npz": npz(inputs=[A], outputs=[B])}),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_formats(tmp_path, kind):
    model, files = FORMATS[kind]
    _, feeds = resolve_feeds(model, write(tmp_path, files))
    assert identical(list(feeds.values.values()), [A, B][: len(model.inputs)])


BAD_FILES = {
    "is empty": {"x.npz": b""},
    "truncated": {"x.npz": npz(a=A)[:-30]},
    "can't be read": {"x.npy": npy(A)[:-4]},
    "object array": {"x.npy": npy(np.array([A[0], B], object), allow_pickle=True)},
    "'inputs' can't be read: it is an object array": {"x.npz": npz(inputs=np.array([A[0], B], object), outputs=B)},
    "beyond the limit": {"x.npy": npy(A).replace(b"(2, 3), }" + b" " * 12, b"(2, 3000000000000), }")},
    "not a valid TensorProto": {"x.pb": pb(A)[:-4]},
    "not valid JSON": {"x.json": b'{"a": [1,'},
    "not a tensor:": {"x.json": b'{"a": [[1], [2, 3]]}'},
    "not a tensor file": {"x.csv": b"1,2"},
    "holds 1 unnamed value": {"x.npy": npy(A)},
    "holds no inputs": {"x.npz": npz()},
    "no input 'c'": {"x.npz": npz(c=A)},
    "header is damaged": {"x.npy": npy(A).replace(b"(2, 3), }", b"(2, 3 , {")},
    "it has a negative size": {"x.npy": npy(A).replace(b"(2, 3), } ", b"(-2, 3), }")},
    "gives 'a' twice": {"x.json": b'{"a": [1], "a": [2]}'},
    r"has 20 bytes, which is not float32 of shape \[2, 3\]": {"a.bin": A.tobytes()[:-4], "b.bin": B.tobytes()},
    "has 15 bytes, which is not int64": {"a.bin": A.tobytes(), "b.bin": B.tobytes()[:-1]},
    "has 2 files for 'a'": {"a.bin": A.tobytes(), "a.npy": npy(A)},
    "can't be read as a .safetensors file": {"x.safetensors": safetensors.numpy.save({"a": A})[:-4]},
    "looks like a PyTorch file.*numpy.savez": {"x.pt": zipped("x/data.pkl")},
    "looks like an image; preprocess it": {"cat.png": b"\x89PNG\r\n\x1a\n"},
    "cat.jpg looks like an image": {"cat.jpg": b"\xff\xd8\xff\xe0", "dog.jpg": b"\xff\xd8\xff\xe0"},
    "looks like an archive; unpack it": {"x.tar.gz": gzip.compress(npy(A))},
    "one too many": {f"input_{k}.pb": pb(A) for k in range(3)},
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files(tmp_path, message):
    with pytest.raises(BadInput, match=message):
        resolve_feeds(TWO, write(tmp_path, BAD_FILES[message]))


def test_a_recorded_output_keeps_its_own_type_unless_the_format_has_none(tmp_path):
    def read(files):
        return read_tensors(write(tmp_path, files), ["y"], {"y": FLOATS}, "output")["y"]

    assert identical(read({"y.npz": npz(y=B)}), B)
    assert identical(read({"y.npz": npz(inputs=[A], outputs=[B])}), B)
    assert identical(read({"input_0.pb": pb(A), "output_0.pb": pb(B)}), B)
    assert identical(read({"y.json": as_json({"y": B})}), B.astype(np.float32))


def test_a_raw_file_gets_the_shape_that_the_model_leaves_open(tmp_path):
    model, path = (
        taking(**{"in/a:0": tensor(np.float32, "rows", "columns")}),
        write(tmp_path, {"in_a_0.raw": A.tobytes()}),
    )
    with pytest.raises(BadInput, match="pass --shape in/a:0=DIMS"):
        resolve_feeds(model, path)
    assert identical(resolve_feeds(model, tmp_path, shapes={"in/a:0": (3, 2)})[1].values["in/a:0"], A.reshape(3, 2))


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        (np.int64, "[-9007199254740993, 2.0]", [-9007199254740993, 2]),
        (np.uint64, "[18446744073709551615, 1]", [2**64 - 1, 1]),
        (np.float32, '["NaN", "-Infinity", Infinity, 1]', [np.nan, -np.inf, np.inf, 1]),
        (np.float64, f"[{10**30}]", [1e30]),
        (object, '["NaN", "1.50"]', ["NaN", "1.50"]),
        (np.int64, "[9007199254740993.0]", "may have lost digits"),
        (np.int64, f"[{2**63}]", "can't represent"),
        (np.int64, "[1.5]", "can't represent"),
        (object, '["a", 1.50]', "numbers alone or of strings alone"),
        (np.float32, '["1.5", 2]', "must be float32, but holds '1.5'"),
        (object, r'["\ud800"]', "not valid UTF-8"),
    ],
)
def test_json_values_are_kept_exactly_or_refused(tmp_path, dtype, text, expected):
    model, path = taking(a=tensor(dtype, "n")), write(tmp_path, {"x.json": text.encode()})
    if isinstance(expected, str):
        with pytest.raises(BadInput, match=expected):
            resolve_feeds(model, path)
    else:
        assert identical(resolve_feeds(model, path)[1].values["a"], np.array(expected, dtype))


def test_a_name_that_no_archive_can_hold_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="a name as long as"):
        write_npz(tmp_path / "v.npz", {"n" * 70_000: A})


def test_a_map_in_json_needs_no_name(tmp_path):
    assert resolve_feeds(taking(m=MAP), write(tmp_path, {"m.json": b'{"3": 1}'}))[1].values == {"m": {3: 1.0}}


VALUES = {
    "scalar": (np.array(1.5, np.float32), FLOATS),
    "empty": (np.zeros((0, 2), np.float32), FLOATS),
    "strings": (np.array([["é", ""]], object), tensor(object, 1, 2)),
    "bfloat16": (np.array([1e30, np.nan], ml_dtypes.bfloat16), tensor(ml_dtypes.bfloat16, 2)),
    "float8": (np.array([1.5, -np.inf], ml_dtypes.float8_e5m2), tensor(ml_dtypes.float8_e5m2, 2)),
    "int4": (np.array([-8, 7, 1], ml_dtypes.int4), tensor(ml_dtypes.int4, 3)),
    "sequence": ([A, A[0]], SEQUENCE),
    "empty sequence": ([], SEQUENCE),
    "optional": (A, OPTIONAL),
    "empty optional": (None, OPTIONAL),
    "optional sequence": ([A], helper.make_optional_type_proto(SEQUENCE)),
    "maps": ([{1: 0.5, 2: 0.25}, {}], helper.make_sequence_type_proto(MAP)),
    "string map": ({"é": 0.5}, helper.make_map_type_proto(onnx.TensorProto.STRING, FLOATS)),
}


@pytest.mark.parametrize("kind", VALUES)
def test_round_trip(tmp_path, kind):
    value, type_ = VALUES[kind]
    write_npz(tmp_path / "v.npz", {"v": value})
    write_value(tmp_path / "v.pb", "v", value, type_)
    for file in ("v.npz", "v.pb"):
        loaded = read_tensors(tmp_path / file, ["v"], {"v": type_}, "output")
        assert list(loaded) == ["v"] and identical(loaded["v"], value)


def test_onnx_reads_our_optional_sequence(tmp_path):
    write_value(tmp_path / "v.pb", "v", *VALUES["optional sequence"])
    assert identical(numpy_helper.to_optional(onnx.OptionalProto.FromString((tmp_path / "v.pb").read_bytes())), [A])


@pytest.mark.parametrize("stored_as", [ml_dtypes.bfloat16, np.uint16])
def test_bfloat16_as_others_store_it(tmp_path, stored_as):
    value, type_ = VALUES["bfloat16"]
    path = write(tmp_path, {"v.npy": npy(value.view(stored_as))})
    assert identical(read_tensors(path, ["v"], {"v": type_})["v"], value)


def test_npz_takes_any_name_and_numpy_reads_it(tmp_path):
    names = ["file", "allow_pickle", "/a/b:0", "../up", "s[0]", "s.json", "é\n"]
    values = {name: A + index for index, name in enumerate(names)}
    write_npz(tmp_path / "out/v.npz", values | {"s": [B]})
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "v.npz"]
    loaded = read_tensors(tmp_path / "out/v.npz", [], {})
    assert identical([loaded[name] for name in [*names, "s"]], [*values.values(), [B]])
    with np.load(tmp_path / "out/v.npz") as plain:
        assert all(identical(plain[name], values[name]) for name in names if name != "s.json")


def test_npz_bytes_depend_on_neither_time_nor_layout(tmp_path):
    write_npz(tmp_path / "c.npz", {"a": A})
    write_npz(tmp_path / "f.npz", {"a": np.asfortranarray(A)})
    assert (tmp_path / "c.npz").read_bytes() == (tmp_path / "f.npz").read_bytes()
    with zipfile.ZipFile(tmp_path / "c.npz") as archive:
        assert archive.getinfo("a.npy").date_time[0] == 1980


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = write(tmp_path, {"v.npz": b"old"})
    with pytest.raises(TypeError):
        write_npz(path, {"a": A, "b": {1: object()}})
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
    with pytest.raises(BadInput, match="can't be written"):
        write_npz(path / "below.npz", {"a": A})


def test_locate(tmp_path):
    with pytest.raises(BadInput, match=r"no \.onnx files"):
        locate(tmp_path)
    write(tmp_path, dict.fromkeys(["net.onnx", "test_data_10.npz", "test_data_2.npz", "notes.npz"], b"."))
    assert locate(tmp_path) == (tmp_path / "net.onnx", [tmp_path / "test_data_2.npz", tmp_path / "test_data_10.npz"])
    write(tmp_path, {"other.onnx": b"."})
    with pytest.raises(BadInput, match=r"2 \.onnx files"):
        locate(tmp_path)
