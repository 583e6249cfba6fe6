"""The command and its reports."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import refinterp
from refinterp.report import html, json_file, terminal
from refinterp.report.loss_terminal import LossPage
from tests.loss.models import FEEDS, layers, overflowing
from tests.loss.tools import halved, quantised
from tests.models import parse
from tests.report.samples import HOSTILE_NAMES
from tests.report.test_html import Page


@pytest.fixture
def run(tmp_path):
    onnx.save(overflowing(), tmp_path / "m.onnx")
    onnx.save(halved(overflowing()), tmp_path / "half.onnx")
    np.savez(tmp_path / "in.npz", **FEEDS)

    def run(arguments):
        command = [sys.executable, "-m", "refinterp", "precision", "m.onnx", "--inputs", "in.npz", *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_from_a_ruined_model_to_a_mended_one(run, tmp_path):
    ruined = run("--against half.onnx")
    assert ruined.returncode == 1 and ruined.stdout.startswith("FAIL  half.onnx: the outputs are 100% off")
    mended = run("--to float16 -o mixed.onnx --json r.json --html r.html")
    assert mended.returncode == 0 and "overflow at square" in mended.stdout
    [result] = json.loads((tmp_path / "r.json").read_text())["results"]
    assert result["loss"] == 1 and result["loss_after"] < 0.01 and sorted(result["keep"]) == ["mean", "root", "square"]
    assert json.dumps(result["keep"]) in mended.stdout
    assert json_file.read(tmp_path / "r.json").results[0].precision.written == "mixed.onnx"
    assert (tmp_path / "r.html").read_text().count("<svg") == 3
    assert run("--against mixed.onnx").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give either"),
        ("--to float16 --against half.onnx", "give either"),
        ("--to int8", "use --against"),
        ("--to float16 --within 0", "positive fraction"),
        ("--to float16 --within nan", "positive fraction"),
        ("--against half.onnx -o out.onnx", "-o goes with --to"),
        ("--against missing.onnx", "does not exist"),
        ("--to float16 -o m.onnx", "would overwrite"),
        ("--to float16 -o r --json r", "both name"),
    ],
)
def test_bad_usage(run, arguments, message):
    done = run(arguments)
    assert done.returncode == 2 and message in done.stderr


def test_the_function_does_not_overwrite_the_model(tmp_path):
    onnx.save(layers(), path := tmp_path / "m.onnx")
    with pytest.raises(refinterp.BadInput, match="would overwrite"):
        refinterp.precision(path, to="float16", output=path)


def test_a_model_that_is_lowered_already():
    with pytest.raises(refinterp.BadInput, match="--against"):
        refinterp.precision(halved(layers(), keep_io_types=False), to="float16")


def test_a_long_list_fits_one_screen():
    report = refinterp.precision(layers(60), to="bfloat16", within=1e-4)
    lines = terminal.render(report, layout=LossPage).split("\n")
    assert len(report.results[0].keep) > 100 and len(lines) < 24 and max(map(len, lines)) <= 80
    assert "more nodes to keep" in "".join(lines)


def test_names_stay_text():
    model, pages = overflowing(), []
    for name in ["plain", *(name.replace("\ud800", "") for name in HOSTILE_NAMES.values())]:
        model.graph.node[1].name = name
        report = refinterp.precision(model, FEEDS, to="float16")
        assert name in report.results[0].keep
        assert terminal.render(report, layout=LossPage).replace("\n", "").isprintable()
        pages.append(Page(html.render(report, template="precision.html.j2")).outline())
    assert all(page == pages[0] for page in pages)


def test_check_and_compare_point_here(tmp_path):
    [caution] = [
        each for each in refinterp.check(halved(overflowing()), inputs=FEEDS).cautions if each.kind == "overflow"
    ]
    assert "refinterp precision --to float16" in caution.message
    others = halved(layers(1)), quantised(layers(1), tmp_path / "q.onnx", FEEDS), layers(1)
    notes = ["".join(refinterp.compare(layers(1), other, FEEDS).results[0].notes) for other in others]
    assert ["refinterp precision" in each for each in notes] == [True, True, False]


def test_an_original_without_a_finite_output_is_no_pass():
    model = parse("g (float[N,32] x) => (float[N,32] y) { a = Abs(x)  n = Neg(a)  y = Sqrt(n) }")
    with pytest.raises(refinterp.BadInput, match="no finite output"):
        refinterp.precision(model, FEEDS, to="float16")


def test_generated_inputs_fit_the_sizes_that_the_other_model_fixes():
    other = halved(layers(1))
    other.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 7
    assert "[7, 32]" in refinterp.precision(layers(1), against=other).results[0].inputs[0]
