import gc
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

from refinterp.errors import BadInput
from refinterp.model.extract import expose
from refinterp.model.graph import Model
from refinterp.model.load import load_model
from refinterp.model.save import save_model
from refinterp.model.values import identical
from refinterp.targets import open_target, validate_target
from refinterp.targets.interface import Refused
from tests.models import make_model, node, normal

QUICK = ["onnxruntime", "onnx-reference", "backend:onnxruntime.backend"]
SLOW = ["onnxruntime@1.20.1", "onnxruntime@1.16.3", "onnx-reference@1.16.2", "openvino"]
SLOW += ["mxnet", "mxnet@1.2.1", "onnx-mxnet", "tensorflow", "onnx2tf"]
SLOW += ["opencv", "tract", "onnx2torch"]
SLOW += ["mnn", "ncnn"]
SLOW += ["tvm", "iree"]
EVERY = QUICK + [pytest.param(spec, marks=pytest.mark.slow) for spec in SLOW]


@pytest.fixture(scope="module")
def ort():
    with open_target("onnxruntime") as target:
        yield target


def untyped(model):
    proto = model.copy_proto()
    proto.graph.ClearField("value_info")
    for info in proto.graph.output:
        info.ClearField("type")
    return Model(proto, model.weights)


SCRIPT_END = """
import sys
import numpy
[y, _] = load(sys.argv[1])({sys.argv[2]: numpy.ones((1, 3, 3, 3), "float32")})
sys.exit(7 if y.shape == (1, 3, 3, 3) and (y == 3).all() else 1)
"""


@pytest.mark.parametrize("spec", EVERY)
def test_untyped_outputs_keep_their_layout_and_the_script_stands_alone(spec, tmp_path):
    """Every axis but the first has size 3, so that a wrong layout can't be told from the shape."""
    x, w = normal(1, 3, 3, 3), np.arange(9, dtype=np.float32).reshape(3, 3, 1, 1)
    nodes = [node("Conv", "/x:0,w", "/conv:0", kernel_shape=[1, 1]), node("Relu", "/conv:0", "y")]

    def net(weight):
        proto = make_model(nodes, {"/x:0": x}, weights={"w": weight}, opset=13)
        proto.ir_version = onnx.IR_VERSION
        return expose(load_model(proto), ["/conv:0"])

    with open_target(spec) as target:
        assert target.version == spec.partition("@")[2] or "@" not in spec
        trace = target.run_once(untyped(net(w)), {"/x:0": x}, optimize=False)
        model = target.standalone(net(np.ones_like(w)))
        save_model(model, tmp_path / "model.onnx")
        (tmp_path / "script.py").write_text(target.write_loader(model, tmp_path, optimize=True) + SCRIPT_END)
        assert target.run_script([str(tmp_path / "script.py"), str(tmp_path / "model.onnx"), *model.inputs]) == 7
    expected = np.einsum("oi,nihw->nohw", w[:, :, 0, 0], x)
    np.testing.assert_allclose(trace["/conv:0"], expected, atol=1e-5)
    np.testing.assert_allclose(trace["y"], expected.clip(0), atol=1e-5)


NARROW = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "int4", "uint4"]


def narrow_round_trip(target, name, opset=21):
    dtype = np.dtype(getattr(ml_dtypes, name))
    x = np.array([0, 1, 2, 7, 3], np.float32)
    feeds = {"wide": x, "narrow": x.astype(dtype)}
    nodes = [
        node("Cast", "wide", "a", to=onnx.helper.np_dtype_to_tensor_dtype(dtype)),
        node("Cast", "narrow", "b", to=1),
    ]
    trace = target.run_once(load_model(make_model(nodes, feeds, ["a", "b"], opset=opset)), feeds, optimize=False)
    assert identical([trace["a"], trace["b"]], [x.astype(dtype), x])


@pytest.mark.parametrize("name", NARROW)
def test_narrow_types_go_in_and_out_of_onnxruntime(ort, name):
    narrow_round_trip(ort, name)


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["openvino", "onnx-reference@1.17.0"])
def test_narrow_types_go_in_and_out_of_other_targets(spec):
    with open_target(spec) as target:
        for name in ("bfloat16", "float8_e4m3fn", "int4"):
            narrow_round_trip(target, name)


def test_strings_and_sequences_go_through_onnxruntime(ort):
    feeds = {"x": np.array(["é", ""], object)}
    model = load_model(make_model([node("SequenceConstruct", "x,x", "y")], feeds))
    assert identical(ort.run_once(model, feeds, optimize=False)["y"], [feeds["x"]] * 2)


def test_a_large_weight_is_written_once_and_deleted_with_its_array(ort):
    def files():
        return list(ort.worker.scratch.folder.glob("*.weight"))

    feeds, w = {"x": normal(2, 100)}, normal(100, 100)
    model = load_model(make_model([node("MatMul", "x,w", "a"), node("Relu", "a", "y")], feeds, weights={"w": w}))
    traces = [ort.run_once(part, feeds, optimize=False) for part in (model, expose(model, ["a"]))]
    np.testing.assert_allclose(traces[1]["a"], feeds["x"] @ w, atol=1e-4)
    assert len(files()) == 1
    del model
    gc.collect()
    assert not files()


def test_a_refusal_is_the_frameworks_own_line(ort):
    feeds = {"x": np.ones(2)}
    with pytest.raises(Refused, match=r"^NOT_IMPLEMENTED : Could not find an implementation for Erf"):
        ort.load(load_model(make_model([node("Erf", "x", "y")], feeds)), optimize=False)


@pytest.mark.slow
def test_optimize_switches_the_optimiser():
    """This release fuses the zero padding into MaxPool, which then ignores it."""
    feeds = {"x": -np.ones((1, 1, 2, 2), np.float32)}
    nodes = [node("Pad", "x,pads", "a"), node("MaxPool", "a", "y", kernel_shape=[2, 2])]
    model = load_model(make_model(nodes, feeds, weights={"pads": np.array([0, 0, 1, 1] * 2)}))
    with open_target("onnxruntime@1.20.1") as target:
        corners = [target.run_once(model, feeds, optimize=optimize)["y"].flat[0] for optimize in (False, True)]
    assert corners == [0, -1]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("onxruntime", "did you mean onnxruntime"),
        ("onnxruntime@", "does not name a release"),
        ("onnxruntime@1.2 --index-url=x", "does not name a release"),
        ("onnxruntime@../../x", "does not name a release"),
        ("backend", "backend:MODULE"),
        ("backend:a/b.py", "backend:MODULE"),
    ],
)
def test_a_bad_target_is_refused_at_once(spec, message):
    with pytest.raises(BadInput, match=message):
        validate_target(spec)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": "1"}, "no option 'thread'"),
        ({"threads": "many"}, "whole number"),
        ({"providers": "ImaginaryExecutionProvider"}, "not available"),
        ({"onnxrntime:threads": "1"}, "unknown target"),
    ],
)
def test_a_bad_option_is_bad_input(options, message):
    with pytest.raises(BadInput, match=message), open_target("onnxruntime", options=options) as target:
        assert target.version


def test_an_option_can_be_meant_for_one_target():
    options = {"onnxruntime:threads": "1", "openvino:device": "GPU"}
    assert validate_target("onnxruntime").settings(options)["threads"] == "1"
    assert validate_target("onnx-reference").settings(options) == {}


def test_the_package_imports_neither_the_oracle_nor_a_framework():
    code = (
        "import sys, refinterp.targets; sys.exit(bool({'numba', 'onnxruntime', 'refinterp.oracle'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
