"""Golden folders for tests, written and verified in this process."""

import json

import numpy as np
import onnx
from onnx import numpy_helper

from refinterp.checking.settings import Settings
from refinterp.golden.manifest import digest
from refinterp.golden.staging import staged
from refinterp.golden.verify import verify_folder
from refinterp.golden.write import Extras, write_golden
from refinterp.model.load import load_model
from tests import planted
from tests.models import make_model, node, normal


def golden(folder, model, *sources, seed=0, **extras):
    with staged(folder, [], force=False) as new:
        return write_golden(new, load_model(model), sources or [None], Extras(**extras), seed=seed)


def verify(folder, target="onnxruntime", **faults):
    options = {"faults": json.dumps(faults)} if faults else {}
    [result] = verify_folder(folder, [planted.TARGET if faults else target], Settings(options=options)).results
    return result


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_pb(path):
    return numpy_helper.to_array(onnx.load_tensor(path))


def write_pb(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(np.asarray(array)), path)


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def scale_stored(folder, name, factor):
    """As if an older oracle had given other values: the hash is right."""
    write_pb(folder / name, read_pb(folder / name) * np.float32(factor))
    edit_manifest(folder, lambda manifest: manifest["sha256"].update({name: digest(folder / name)}))


def dense_net():
    nodes = [node("MatMul", "x, w", "product"), node("Relu", "product", "relu"), node("Tanh", "relu", "y")]
    return make_model(nodes, {"x": normal(2, 6)}, weights={"w": normal(6, 4) / 3})


def dense_tensors(x, dtype=np.float32):
    product = x.astype(dtype) @ (normal(6, 4) / 3).astype(dtype)
    return {"product": product, "relu": np.maximum(product, 0), "y": np.tanh(np.maximum(product, 0))}


def lstm_net():
    nodes = [node("LSTM", "x, w, r, b", "states, last", "lstm", hidden_size=16), node("MatMul", "last, dense", "y")]
    weights = {"w": normal(1, 64, 8) / 3, "r": normal(1, 64, 16) / 4, "b": normal(1, 128) / 9, "dense": normal(16, 3)}
    return make_model(nodes, {"x": normal(20, 2, 8)}, ["states", "y"], weights)
