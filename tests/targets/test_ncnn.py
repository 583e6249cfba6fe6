"""The target `ncnn`, on the real releases of ncnn and pnnx."""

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

NETWORK = "g (float[N,3,9,9] x) => (float[N,5,1,1] y) {a = Conv (x, w)  b = Relu (a)  y = GlobalAveragePool (b)}"
FAILURES = {
    "a cast to int64": (Refused, "only floats as results, not int64"),
    "rank 3": (Refused, "layer Transpose not exists"),
    "outputs in another order than their node's": (Crashed, "SIGSEGV"),
    "only a node's second output": (Crashed, "SIGSEGV"),
}
"""pnnx knows no default for Transpose's `perm` or for Split's sizes, and an adapter must not fill them in."""


@pytest.fixture(scope="module")
def ncnn():
    with open_target("ncnn") as target:
        yield target


def check(model, feeds):
    return refinterp.check(model, ["ncnn"], feeds).results[0]


def run(target, op_type, *inputs, **attributes):
    model, feeds = single_node(op_type, *inputs, **attributes)
    return target.run_once(load_model(model), feeds, optimize=True)["y0"]


@pytest.mark.parametrize("name", [name for name in GRAPHS if name not in FAILURES])
def test_awkward_graphs_run(ncnn, name):
    assert_runs(ncnn, name)


@pytest.mark.parametrize("name", FAILURES)
def test_the_other_awkward_graphs_fail_for_a_reason_of_ncnns(ncnn, name):
    failure, reason = FAILURES[name]
    with pytest.raises(failure, match=reason):
        assert_runs(ncnn, name)


def test_outputs_come_in_the_graphs_order(ncnn):
    x = normal(3)
    text = "g (float[3] x) => (float[2] b, float[3] y, float[1] a) {a, b = Split <axis = 0> (x, sizes)  y = Neg (x)}"
    trace = ncnn.run_once(load_model(parse(text, 13, sizes=np.array([1, 2]))), {"x": x}, optimize=True)
    assert identical([trace["a"], trace["b"], trace["y"]], [x[:1], x[1:], -x])


def test_a_small_network_passes():
    result = check(parse(NETWORK, w=normal(5, 3, 3, 3)), {"x": normal(1, 3, 9, 9)})
    assert (result.verdict, result.judged) == ("pass", 3)


def test_each_tensor_has_its_own_batch_axis(ncnn):
    """pnnx takes the first axis of a Conv's input for the batch, and gives the other input none."""
    x, z, w = normal(2, 2, 2, 2), normal(2, 2, 2, seed=1), normal(2, 2, 1, 1)
    text = "g (float[2,2,2] z, float[2,2,2,2] x) => (float[2,2,2,2] y, float[2,2,2] t) {y = Conv (x, w) t = Neg (z)}"
    trace = ncnn.run_once(load_model(parse(text, w=w)), {"x": x, "z": z}, optimize=True)
    np.testing.assert_allclose(trace["y"], np.einsum("oi,nihw->nohw", w[:, :, 0, 0], x), atol=1e-5, strict=True)
    assert identical(trace["t"], -z)


def test_names_with_spaces_and_those_that_pnnx_uses_are_no_trouble(ncnn):
    x, w = normal(2, 3), normal(2, 3, seed=1)
    nodes = [node("Sub", "out0, a weight", "in0", name="a node"), node("Neg", "in0", 'y"\nz')]
    model = load_model(make_model(nodes, {"out0": x}, weights={"a weight": w}))
    assert identical(ncnn.run_once(model, {"out0": x}, optimize=True)['y"\nz'], w - x)


def test_optimize_switches_the_optimiser(ncnn):
    """pnnx's full level folds the normalisation into the weights, which rounds in another way."""
    text = "g (float[1,4,6,6] x) => (float[1,4,6,6] y) {a = Conv (x, w)  y = BatchNormalization (a, s, s, s, s)}"
    model = load_model(parse(text, w=normal(4, 4, 1, 1), s=abs(normal(4))))
    plain, folded = (ncnn.run_once(model, {"x": normal(1, 4, 6, 6)}, optimize=o)["y"] for o in (False, True))
    assert 0 < abs(plain - folded).max() < 1e-4


@pytest.mark.parametrize(("key", "value", "format_"), [("fp16", "1", "float16"), ("storage", "bf16", "bfloat16")])
def test_a_lower_precision_is_applied_and_declared(key, value, format_):
    x, w = normal(1, 8, 4, 4), normal(8, 8, 1, 1)
    model = load_model(make_model([node("Conv", "x, w", "y")], {"x": x}, weights={"w": w}))
    with open_target("ncnn", options={key: value}) as target:
        y = target.run_once(model, {"x": x}, optimize=True)["y"]
        assert [lowering.format for lowering in target.lowerings(optimize=True)] == [format_]
    assert 1e-4 < abs(y - np.einsum("oi,nihw->nohw", w[:, :, 0, 0], x)).max() < 0.2


@pytest.mark.parametrize(
    ("text", "opset", "reading"),
    [
        ("y = Softmax <axis = 1> (x)", 11, "the model had opset 13"),
        ('y = Pad <mode = "wrap"> (x, pads)', 19, "mode=constant"),
    ],
)
def test_a_known_bug_is_found(text, opset, reading):
    model = parse(f"g (float[2,3,4] x) => (float[2,3,?] y) {{{text}}}", opset, pads=np.array([0, 0, 1] * 2))
    [finding] = check(model, {"x": normal(2, 3, 4)}).findings
    assert (finding.kind, finding.behaves_as_if) == ("wrong", reading)


def test_a_refusal_has_its_reason(ncnn):
    with pytest.raises(Refused, match="layer Det not exists or registered"):
        run(ncnn, "Det", normal(2, 2))
    with pytest.raises(Refused, match="takes only tensors of"):
        run(ncnn, "Neg", np.array([0.1]))


def test_a_segfault_of_pnnx_is_a_crash_with_its_last_output(ncnn):
    """pnnx traces a model with every index set to 7."""
    with pytest.raises(Crashed, match=r"pnnx was killed by SIGSEGV.*out of data bounds, idx=7"):
        run(ncnn, "Gather", normal(2, 3), np.array([1]))


@pytest.mark.parametrize("key", ["threads", "storage", "use_winograd_convolution"])
def test_a_bad_option_is_bad_input(key):
    with pytest.raises(BadInput, match=f"{key} must"), open_target("ncnn", options={key: "odd"}) as target:
        assert target.version


SCRIPT_START = """
import os, sys

del os.environ["ORT_DISABLE_TELEMETRY"]
started = []

def watch(event, arguments):
    if event == "subprocess.Popen":
        started.append(os.path.basename(arguments[0]))
        if (arguments[3] or os.environ).get("ORT_DISABLE_TELEMETRY") != "1":
            os._exit(8)
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith(("_ncnn.py", "_pnnx.py")):
        os._exit(9)

sys.addaudithook(watch)
"""
SCRIPT_END = """
[y] = load(sys.argv[1])({"x0": np.ones(2, "float32")})
sys.exit(7 if (y == -1).all() and started == ["pnnx"] and "pnnx" not in sys.modules else 1)
"""


def test_a_reproducer_turns_off_the_telemetry_itself_and_runs_none_of_pnnxs_python(ncnn, tmp_path):
    """The script is ended before it could start pnnx without the variable."""
    model, _ = single_node("Neg", np.ones(2, np.float32))
    onnx.save(model, tmp_path / "model.onnx")
    loader = ncnn.write_loader(load_model(model), tmp_path, optimize=True)
    (tmp_path / "script.py").write_text(SCRIPT_START + loader + SCRIPT_END)
    assert ncnn.run_script([str(tmp_path / "script.py"), str(tmp_path / "model.onnx")]) == 7
