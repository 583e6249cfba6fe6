"""The target `mnn`, on the real release."""

import numpy as np
import onnx
import pytest

import refinterp
from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.model.values import identical
from refinterp.targets import open_target
from refinterp.targets.interface import Crashed, Refused
from tests.models import make_model, node, normal, parse, single_node
from tests.targets.awkward_graphs import GRAPHS, assert_runs

pytestmark = pytest.mark.slow

F32 = np.float32
NETWORK = "g (float[N,3,9,9] x) => (float[N,5,1,1] y) {a = Conv (x, w)  b = Relu (a)  y = GlobalAveragePool (b)}"


@pytest.fixture(scope="module")
def mnn():
    with open_target("mnn") as target:
        yield target


def check(model, feeds, **options):
    return refinterp.check(model, ["mnn"], feeds, options=options).results[0]


def run(target, op_type, *inputs, **attributes):
    model, feeds = single_node(op_type, *inputs, **attributes)
    return target.run_once(load_model(model), feeds, optimize=True)["y0"]


@pytest.mark.parametrize("name", GRAPHS)
def test_awkward_graphs_run(mnn, name):
    assert_runs(mnn, name)


def test_a_small_network_passes():
    result = check(parse(NETWORK, w=normal(5, 3, 3, 3)), {"x": normal(2, 3, 9, 9)})
    assert (result.verdict, result.judged) == ("pass", 3)


def test_odd_names_stay_names(mnn):
    x, names = normal(3), ["--x é", 'y"\n']
    model = load_model(make_model([onnx.helper.make_node("Neg", names[:1], names[1:])], {names[0]: x}))
    assert identical(mnn.run_once(model, {names[0]: x}, optimize=True)[names[1]], -x)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int64", "float16"])
def test_a_type_that_is_held_as_another_comes_back_as_declared(mnn, dtype):
    x = np.array([[0, 1, 100]]).astype(dtype)
    assert identical(run(mnn, "Transpose", x), x.T)


@pytest.mark.parametrize("x", [np.array([2**40]), np.array([0.1])], ids=["int64", "float64"])
def test_an_input_is_never_narrowed_with_a_loss(mnn, x):
    with pytest.raises(Refused, match=f"can't hold its {x.dtype} values"):
        run(mnn, "Neg", x)


def test_large_winograd_tiles_are_imprecise_and_can_be_turned_off():
    x, w = np.maximum(normal(1, 64, 56, 56), 0), normal(64, 64, 3, 3) / 24
    model = make_model([node("Conv", "x, w", "y", pads=[1] * 4)], {"x": x}, weights={"w": w})
    results = [check(model, {"x": x}, winograd_memory_level=level) for level in "30"]
    assert [result.verdict for result in results] == ["pass", "pass"]
    assert [any("large tiles" in caution.message for caution in r.cautions) for r in results] == [True, False]


def test_half_weights_are_applied_and_declared():
    x, w = normal(1, 8, 4, 4), normal(8, 8, 1, 1)
    model = load_model(make_model([node("Conv", "x, w", "y")], {"x": x}, weights={"w": w}))
    with open_target("mnn", options={"fp16": "1"}) as target:
        y = target.run_once(model, {"x": x}, optimize=True)["y"]
        assert [lowering.format for lowering in target.lowerings(optimize=True)] == ["float16"]
    assert 1e-4 < abs(y - np.einsum("oi,nihw->nohw", w[:, :, 0, 0], x)).max() < 1e-1


@pytest.mark.parametrize(
    ("text", "x", "reading"),
    [
        ("y = InstanceNormalization (x, one, one)", normal(1, 2, 5, 5) / 100, "epsilon=0"),
        ("y = Gelu (x)", normal(1, 2, 5, 5), "approximate=tanh"),
        (
            "y = MaxPool <kernel_shape = [2, 2], strides = [1, 1], dilations = [2, 2]> (x)",
            normal(1, 2, 5, 5),
            "dilations were not set",
        ),
    ],
)
def test_a_known_bug_is_found(text, x, reading):
    model = parse(f"g (float[1,2,5,5] x) => (float[1,2,?,?] y) {{{text}}}", opset=20, one=np.ones(2, F32))
    [finding] = check(model, {"x": x}).findings
    assert (finding.kind, finding.behaves_as_if) == ("wrong", reading)


def test_the_gelu_that_the_converter_fuses_is_a_fault_of_the_optimiser():
    text = """g (float[4,16] x) => (float[4,16] y)
        {a = Div (x, root)  b = Erf (a)  c = Add (b, one)  d = Mul (x, c)  y = Mul (d, half)}"""
    model, feeds = parse(text, root=F32(2**0.5), one=F32(1), half=F32(0.5)), {"x": normal(4, 16)}
    assert [finding.kind for finding in check(model, feeds).findings] == ["optimizer"]
    assert check(model, feeds, useGeluApproximation="0").verdict == "pass"


@pytest.mark.parametrize(("zero", "verdict"), [(np.int8(5), "pass"), (np.uint8(100), "fail")])
def test_a_quantised_tensor_is_judged_with_the_node_that_reads_it(zero, verdict):
    """MNN's own form of the tensor is no fault. But with uint8, the pair's result is 128 steps too low."""
    text = "g (float[1,1,5,5] x) => (float[1,1,5,5] y) {q = QuantizeLinear (x, s, z)  y = DequantizeLinear (q, s, z)}"
    assert check(parse(text, 13, s=F32(0.1), z=zero), {"x": normal(1, 1, 5, 5)}).verdict == verdict


def test_a_refusal_has_the_reason_of_the_converter_or_the_runtime(mnn):
    with pytest.raises(Refused, match="These Op Not Support: ONNX::Hardmax"):
        run(mnn, "Hardmax", normal(2, 2))
    model = load_model(parse("g (float[2] x) => (float[2] a, float[2] y) {a = Add (x, x)  y = Relu (a)}"))
    with pytest.raises(Refused, match="Can't find output a"):
        mnn.load(model, optimize=True)


def test_the_death_of_the_converter_is_a_crash(mnn):
    with pytest.raises(Crashed, match="converter was killed by SIGSEGV; Not support 1 input for Min"):
        run(mnn, "Min", normal(2))


@pytest.mark.parametrize("key", ["threads", "precision", "optimizeLevel"])
def test_a_bad_option_is_bad_input(key):
    with pytest.raises(BadInput, match=f"{key} must"), open_target("mnn", options={key: "odd"}) as target:
        assert target.version


WATCH = """
import os, sys

def watch(event, arguments):
    if event == "import":
        with open(os.path.join(os.path.dirname(__file__), "imports"), "a") as file:
            print(arguments[0], file=file)
    if event in ("os.system", "socket.connect", "socket.getaddrinfo") or (
        event == "import" and arguments[0].startswith(("MNN.tools", "aliyun"))
    ):
        os._exit(9)

sys.addaudithook(watch)
"""
SCRIPT_END = """
[y] = load(sys.argv[1])({"x0": np.ones(2, "float32")})
ours = {name: module for name, module in sys.modules.items() if name.startswith("MNN.tools")}
sys.exit(7 if (y == -1).all() and ours == {"MNN.tools": None} else 1)
"""


def test_the_logging_wrapper_is_never_imported(tmp_path, monkeypatch):
    """Every Python process is watched, the converter's too, and is ended before it could run the wrapper."""
    model, feeds = single_node("Neg", np.ones(2, F32))
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    with open_target("mnn") as target:  # builds the environment, which may connect to the registry
        (tmp_path / "script.py").write_text(
            target.write_loader(load_model(model), tmp_path, optimize=True) + SCRIPT_END
        )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with open_target("mnn") as target:
        assert identical(target.run_once(load_model(model), feeds, optimize=True)["y0"], -feeds["x0"])
        assert target.run_script([str(tmp_path / "script.py"), str(tmp_path / "model.onnx")]) == 7
    imported = set((tmp_path / "imports").read_text().split())
    assert {"MNN", "_tools"} <= imported and not any(name.startswith("MNN.tools") for name in imported)
