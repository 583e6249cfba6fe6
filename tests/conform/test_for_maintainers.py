"""What a maintainer is told, and can do with it."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from refinterp.checking.settings import Settings
from refinterp.conform import naming
from refinterp.conform.run import run_suite
from refinterp.errors import BadInput
from refinterp.report import html, terminal
from refinterp.report.matrix_terminal import MatrixPage
from refinterp.sweep.baseline import compare
from tests.conform.test_command import conform
from tests.conform.test_limits import PICKY


def run(names, faults, **keywords):
    settings = Settings(options={"faults": faults}, repro=keywords.pop("repro", None))
    return run_suite([PICKY], names, settings, **keywords)


def rows(report):
    lines = terminal.render(report, layout=MatrixPage, width=200, height=None).splitlines()
    start = next(at for at, line in enumerate(lines) if line.startswith("  operator"))
    return [" ".join(line.split()) for line in lines[start + 1 : start + 1 + len(report.results)]]


def firsts(report):
    return list({f.cause: f for f in reversed(report.findings) if f.is_fault}.values())


@pytest.fixture(scope="module")
def faulty():
    return run(["Abs", "Ceil", "Celu", "Elu", "Neg"], "rarer_types,aborts,given_alpha,default_alpha,flat", cases=8)


def test_what_is_silently_wrong_on_defaults_comes_first(faulty):
    harms = {result.model: [f.harm for f in result.findings if f.is_fault] for result in faulty.results}
    assert harms["Elu"][0] == "defaults" and harms["Elu"][-1] == "attributes"
    assert len({f.cause for f in faulty.findings if f.operator == "Elu" and f.harm == "defaults"}) == 1
    assert [row.split()[0] for row in rows(faulty)] == ["Elu", "Celu", "Abs", "Neg", "Ceil"]
    assert rows(faulty)[0].endswith("defaults as if alpha=2")
    page = html.render(faulty, template="conform.html.j2").partition("To fix first")[2]
    assert page.index(">Elu<") < page.index(">Neg<") < page.index(">Ceil<")


def test_a_passing_baseline_run_does_not_say_fail(faulty):
    for layout in MatrixPage, terminal.Page:
        text = terminal.render(faulty, compare(faulty, faulty), layout=layout, height=None)
        assert text.startswith("PASS  no regression") and "FAIL" not in text


def test_a_row_counts_its_crashes_and_a_few_cases_make_no_operator_right():
    selu, cos = rows(run(["Cos", "Selu"], "aborts,only_matrices_of_three_rows", cases=16))
    assert " wrong, " in selu and " crashed" in selu
    assert cos.startswith("Cos only ") and "right" not in cos


def test_shrinking_does_not_slip_from_one_mode_to_another(tmp_path):
    modes = set()
    for finding in firsts(run(["Resize"], "cubic_and_nearest", cases=16, repro=tmp_path)):
        if finding.mismatch is None:  # onnxruntime's own wrong shapes, in any mode
            continue
        [drawn] = naming.case_named("Resize", finding.nodes[0]).model.proto.graph.node
        [shrunk] = onnx.load(Path(finding.reproducer, "model.onnx")).graph.node
        before, after = (
            next((a.s for a in node.attribute if a.name == "mode"), b"nearest") for node in (drawn, shrunk)
        )
        assert before == after
        modes.add(after)
    assert modes >= {b"cubic", b"nearest"}


def test_shrinking_does_not_slip_to_a_wrong_default():
    found = firsts(run(["Elu"], "given_alpha,default_alpha", cases=8))
    has_alpha = {f.nodes[0]: bool(naming.case_named("Elu", f.nodes[0]).model.nodes[0].proto.attribute) for f in found}
    assert has_alpha == {finding.nodes[0]: "alpha=" in finding.attributes for finding in found}
    assert set(has_alpha.values()) == {True, False}


def test_a_factor_that_depends_on_the_case_is_one_cause():
    explained = [f for f in run(["Sum"], "mean_for_sum", cases=12).findings if "multiplied" in f.explanation]
    assert len({f.explanation for f in explained}) > 1 and len({f.cause for f in explained}) == 1


@pytest.mark.parametrize(
    ("case", "fault", "title", "said"),
    [
        (
            "LayerNormalization/test_layer_normalization_default_axis",
            "mean_is_zero",
            "LayerNormalization gives a wrong result in output Mean",
            "Mean (output Mean of LayerNormalization)",
        ),
        ("Neg/test_neg_example", "flat", "Neg gives a wrong shape or type", "y: got shape [1, 2]"),
        ("Ceil/test_ceil", "aborts", "Ceil crashes", "assertion failed: rank < 9"),
    ],
)
def test_a_bug_report(case, fault, title, said, tmp_path):
    [finding] = run([], fault, named=[case], repro=tmp_path).findings
    text = Path(finding.reproducer, "report.md").read_text()
    assert text.startswith(f"# {title}\n") and said in text
    assert "it needs: tests.conform.picky, numpy, onnx\n" in text


def test_one_case_is_rerun_by_its_name(faulty):
    name = next(f.nodes[0] for f in faulty.findings if f.operator == "Abs" and f.is_fault)
    [result] = run([], "rarer_types", named=[f"Abs/{name}"]).results
    assert [(score.name, score.status) for score in result.scores] == [(name, "wrong")]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("case-3", "not OPERATOR/CASE"),
        ("Abs/test_abz", "Abs/test_abs"),
        ("Abs/../Neg/test_neg", "has no case"),
        ("abs/case-1", "did you mean Abs"),
        ("Abs/test_abs-const1", "no form"),
        ("Abs/test_abs-opset6", "no form"),
    ],
)
def test_a_name_that_is_no_case(name, message):
    with pytest.raises(BadInput, match=message):
        naming.cases_named([name])


def test_an_exported_case_is_a_golden_folder(tmp_path):
    assert conform(tmp_path, "--case Pad/test_constant_pad-const1 --export out").returncode == 0
    folder = tmp_path / "out/Pad/test_constant_pad-const1"
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert [tensor.name for tensor in onnx.load(folder / "model.onnx").graph.initializer] == ["pads"]
    x, y = (
        onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{n}_0.pb")) for n in ("input", "output")
    )
    assert (y[:, :, 1:-2, 3:-4] == x).all() and y[0, 0, 0, 0] == pytest.approx(1.2)
    assert conform(tmp_path, "--export out").returncode == 2


INTERRUPTED_AT_THE_SECOND = """
import os, signal, sys
from refinterp.cli.main import main
from refinterp.conform import operators

spend = operators.spend

def interrupting(operator, *arguments):
    if operator == "Sin":
        os.kill(os.getpid(), signal.SIGINT)
    return spend(operator, *arguments)

operators.spend = interrupting
main()
"""


def test_an_interrupted_run_shows_what_it_has(tmp_path):
    words = f"conform -t {PICKY} --option faults=flat --ops Neg,Sin --cases 1 --json {tmp_path}/r.json".split()
    done = subprocess.run([sys.executable, "-c", INTERRUPTED_AT_THE_SECOND, *words], capture_output=True, text=True)
    assert done.returncode == 130 and not (tmp_path / "r.json").exists()
    assert done.stdout.startswith("INTERRUPTED  1 of 2 are done") and "Neg       2 of 2 wrong" in done.stdout
