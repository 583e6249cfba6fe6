"""A .pt2 file runs no code without --allow-code. Each hostile file here would make a folder, the marker."""

import json
import os
import pickle
import zipfile

import numpy as np
import pytest

import refinterp
from refinterp.targets.interface import TargetFailure
from tests.pytorch_env import programs, torch_worker  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.slow
PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/model_constants_config.json"


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


class Tampered:
    """small.pt2, with its JSON members parsed."""

    def __init__(self, programs, folder):
        self.path, self.marker = folder / "model.pt2", folder / "marker"
        self.code = f"__import__('os').mkdir('{self.marker}')"
        self.pickle = pickle.dumps(Payload(self.marker))
        with zipfile.ZipFile(programs / "small.pt2") as archive:
            members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        self.members = {name: json.loads(data) if name.endswith(".json") else data for name, data in members.items()}
        self.program = self.members[PROGRAM]
        self.graph = self.program["graph_module"]["graph"]

    def node(self, operator):
        return next(node for node in self.graph["nodes"] if f".{operator}." in node["target"])

    def entry(self, table):
        return next(iter(self.members[table]["config"].values()))

    def replace(self, old, new):
        """A text, wherever the program has it."""
        text = json.dumps(self.program)
        assert json.dumps(old) in text
        self.members[PROGRAM] = json.loads(text.replace(json.dumps(old), json.dumps(new)))

    def save(self):
        with zipfile.ZipFile(self.path, "w") as archive:
            for name, data in self.members.items():
                archive.writestr(f"model/{name}", data if isinstance(data, bytes) else json.dumps(data))
        return str(self.path)


@pytest.fixture
def file(programs, tmp_path):
    return Tampered(programs, tmp_path)


@pytest.fixture
def run(programs, torch_worker):
    def run(file, allow_code=False, x=None):
        request = {"allow_code": allow_code, "options": {"backend": "eager"}}
        held = torch_worker("pytorch.runner:prepare", file.save(), None, True, request)
        return torch_worker(held, [np.load(programs / "small.npz")["x"] if x is None else x])[0]

    return run


def export(torch_worker, file):
    return torch_worker("pytorch.exporter:export", file.save(), f"{file.path}.onnx", {"allow_code": False})


def pickled_weight(file):
    file.entry(WEIGHTS)["use_pickle"] = True
    file.members[f"data/weights/{file.entry(WEIGHTS)['path_name']}"] = file.pickle


def pickled_constant(file):
    file.entry(CONSTANTS)["use_pickle"] = True
    file.members[f"data/constants/{file.entry(CONSTANTS)['path_name']}"] = file.pickle


def pickled_table(file):
    file.members["data/weights/model.pt"] = file.pickle


def code_as_size(file):
    file.graph["tensor_values"]["x"]["sizes"][0]["as_expr"]["expr_str"] = file.code


def code_in_a_size(file):
    """sympy evaluates the text that a function gets, and this one needs no quotes or underscores."""
    spelled = "+".join(f"chr({ord(character)})" for character in file.code)
    file.graph["tensor_values"]["x"]["sizes"][0]["as_expr"]["expr_str"] = f"Max('eval({spelled})', 1)"


def code_as_input_name(file):
    file.replace("x", f"x={file.code}")


@pytest.mark.parametrize(
    ("tamper", "item"),
    [
        (pickled_weight, "a pickle for 'linear.weight'"),
        (pickled_constant, "a pickle for 'offset'"),
        (pickled_table, "its weights as a pickle"),
        (code_as_size, "the size .__import__"),
        (code_in_a_size, "the size .Max"),
        (code_as_input_name, "the name .x=__import__"),
    ],
)
def test_code_runs_only_when_it_is_allowed(file, run, torch_worker, tamper, item):
    tamper(file)
    for load in (lambda: run(file), lambda: export(torch_worker, file)):
        with pytest.raises(TargetFailure, match=f"{item}.*pass --allow-code"):
            load()
    assert not file.marker.exists()
    with pytest.raises(TargetFailure):  # the payload is no tensor and no size
        run(file, allow_code=True)
    assert file.marker.exists()


@pytest.mark.parametrize(
    ("old", "new", "what"),
    [
        *[
            ("torch.ops.aten.sin.default", target, "the operator")
            for target in (
                "torch.os.mkdir",
                "torch.load",
                "_operator.attrgetter",
                "torch.ops.aten.from_file.default",
                "torch.ops.aten.save.default",
                "torch.ops.aten._print.default",
                "torch.ops.aten.sin.__class__",
                "torch.ops.higher_order.triton_kernel_wrapper_functional",
                "torch.ops.mine.sin.default",
            )
        ],
        ("approximate", "a=print(),b", "the name"),
        ("linear.weight", 'linear") or print("', "the weight's name"),
        ("linear.weight", "linear.__class__.weight", "the weight's name"),
        ("tanh", 'tanh"); abort(); ("', "the text"),
    ],
)
def test_what_is_not_listed_is_named(file, torch_worker, old, new, what):
    file.replace(old, new)
    assert torch_worker("pytorch.exporter:inspect", file.save())["unlisted"][0] == f"{what} {new!r}"


@pytest.mark.parametrize("size", ["Symbol('s1').func", "Max(b'print(1)', 1)", "Integer([1][0])", "sympify(1)"])
def test_a_size_is_only_arithmetic(file, torch_worker, size):
    file.graph["tensor_values"]["x"]["sizes"][0]["as_expr"]["expr_str"] = size
    assert torch_worker("pytorch.exporter:inspect", file.save())["unlisted"] == [f"the size {size!r}"]


def test_a_text_in_an_unknown_field_is_refused(file, torch_worker):
    file.node("sin")["future"] = "print()"
    assert torch_worker("pytorch.exporter:inspect", file.save())["unlisted"] == ["the field future 'print()'"]


def test_what_computing_does_not_need_is_never_run(file, run, programs, torch_worker, tmp_path):
    file.members["data/sample_inputs/model.pt"] = file.pickle
    file.program["guards_code"] = [file.code]
    file.node("sin")["metadata"] |= {"stack_trace": f'"""\n{file.code}\n', "custom": file.code}
    np.testing.assert_allclose(run(file), np.load(programs / "small.expected.npz")["arr_0"], atol=1e-6)
    assert export(torch_worker, file)["layers"][-1][:2] == ["sin", "aten.sin"]
    assert not file.marker.exists()


def test_an_assertions_message_cannot_end_the_string_that_a_compiler_puts_it_in(file, run):
    """Inductor pastes it into C++ between double quotes."""
    file.replace('x is "not a number"', 'a"); b\\\n c')
    with pytest.raises(TargetFailure, match=r"a \); b +c"):
        run(file, x=np.full((2, 3), np.nan, np.float32))


def test_check_refuses_a_pickle(file):
    pickled_weight(file)
    with pytest.raises(refinterp.BadInput, match=r"model\.pt2 holds a pickle for 'linear\.weight'.*pass --allow-code"):
        refinterp.check(file.save())
    assert not file.marker.exists()


def short_weight(file):
    file.members[f"data/weights/{file.entry(WEIGHTS)['path_name']}"] = bytes(8)


def weight_outside(file):
    file.entry(WEIGHTS)["path_name"] = "../../../model.pt2"


def only_compiled(file):
    file.members = {"data/aotinductor/model/model.so": b"\x7fELF"}


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (short_weight, r"8 bytes are stored for 'linear.weight', of shape \[3, 3\]"),
        (weight_outside, "damaged: the archive has no data/weights/../"),
        (lambda file: file.members.update({PROGRAM: b"{"}), "it is damaged, or torch"),
        (lambda file: file.graph["nodes"].pop(0), "it is damaged, or torch"),
        (lambda file: file.members.pop(PROGRAM), "holds no exported program; write one with torch.export.save"),
        (only_compiled, "only code that AOTInductor compiled"),
        (lambda file: file.node("sin").update(target="torch.ops.aten.future.default"), "the operator .*aten.future"),
    ],
)
def test_a_damaged_file_gets_a_reason(file, torch_worker, tamper, message):
    tamper(file)
    with pytest.raises(TargetFailure, match=message):
        export(torch_worker, file)


def test_a_file_that_was_cut_short(file, torch_worker):
    file.save()
    file.path.write_bytes(file.path.read_bytes()[:2000])
    with pytest.raises(TargetFailure, match=r"not a whole \.pt2 archive"):
        torch_worker("pytorch.exporter:inspect", str(file.path))
