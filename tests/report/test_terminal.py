import math

import numpy as np
import pytest

from refinterp.report import terminal
from refinterp.report.values import summarise
from refinterp.report.wording import describe_mismatch
from refinterp.results import Finding, Mismatch, Result, Worst
from refinterp.sweep.baseline import compare
from refinterp.text import printable
from tests.report.samples import HOSTILE_NAMES, gap, pools, report, result, variants, wrong


def assert_fits(text, width=80, height=24):
    lines = text.split("\n")
    assert len(lines) < height and max(map(len, lines)) <= width, text


def test_leads_with_the_answer_and_shows_a_cause_once():
    assert terminal.render(pools()) == "\n".join(
        [
            "FAIL  mxnet 1.9.1: 7 of 509 nodes wrong, all with one cause",
            "",
            "  AveragePool n65 (and 6 more)   kernel_shape=[3,3] pads=[1,1,1,1]",
            "    14% of elements outside the allowance, all on the border",
            "    worst at [0,17,0,0]: got 0.4444, expected 1 ± 5e-7",
            "    the target behaves as if count_include_pad=1",
            "    moves the output by 3%",
            "    reproducer: repro/n65/",
            "",
            "inputs: x: float32[1,3,224,224], normal",
        ]
    )


@pytest.mark.parametrize(
    ("checked", "first_line"),
    [
        (result(), "PASS  mxnet 1.9.1: all 509 nodes right"),
        (
            result(gap("a"), gap("b", "unchecked")),
            "INCOMPLETE  mxnet 1.9.1: no fault in 507 of 509 nodes; 1 unsupported,",
        ),
        (
            result(wrong("a"), wrong("b", 2), gap("c")),
            "FAIL  mxnet 1.9.1: 2 of 509 nodes wrong, with 2 causes; 1 unsupported",
        ),
        (result(wrong("a", kind="optimizer", nodes=("a", "b"))), "FAIL  mxnet 1.9.1: 2 of 509 nodes wrong as shipped"),
        (result(Finding("crashed", (), "SIGSEGV")), "FAIL  mxnet 1.9.1: crashed"),
        (Result("m.onnx", "mxnet", error="no Python 3.6"), "INCOMPLETE  mxnet: nothing was judged"),
    ],
)
def test_headline(checked, first_line):
    assert terminal.render(report(checked)).startswith(first_line)


def test_faults_come_before_gaps():
    text = terminal.render(report(result(gap("early"), wrong("late"))))
    assert text.index("late") < text.index("early")


@pytest.mark.parametrize("causes", [1, 3, 12, 3000])
@pytest.mark.parametrize(("models", "targets"), [(1, 1), (1, 4), (1, 30), (3, 1), (40, 2)])
def test_fits_one_screen(causes, models, targets):
    findings = [wrong(f"n{i}", cause=i) for i in range(causes if models * targets < 5 else min(causes, 30))]
    lines = {"notes": tuple(f"note {i} " * 20 for i in range(9)), "inputs": ("x: generated",) * 3}
    checked = report(
        *(result(*findings, model=f"m{m}", target=f"t{t}", **lines) for m in range(models) for t in range(targets))
    )
    text = terminal.render(checked)
    assert_fits(text)
    assert "n0" in text and "inputs:" in text
    assert_fits(terminal.render(checked, compare(checked, pools())))
    assert_fits(terminal.render(checked, width=40, height=30), 40, 30)


def test_says_how_many_causes_are_left_out():
    text = terminal.render(report(result(*(wrong(f"n{i}", cause=i) for i in range(100)))))
    assert f"and {100 - text.count('AveragePool')} more causes" in text


def test_each_failing_target_is_explained_beside_those_that_pass():
    zeros, state = (wrong("lstm", explanation=text, impact="") for text in ("all zeros", "the cell state"))
    results = result(target="good", notes=("slow",)), result(zeros, target="first"), result(state, target="second")
    text = terminal.render(report(*results))
    assert text.startswith("FAIL  m.onnx on 3 targets: 2 fail, 1 pass\n")
    assert "  pass  good 1.9.1    all 509 nodes right" in text
    assert text.index("\nfirst 1.9.1") < text.index("all zeros") < text.index("\nsecond") < text.index("the cell state")
    assert "note (good): slow" in text


def test_many_models_show_the_worst_first():
    passing = [result(model=f"ok{i}.onnx") for i in range(100)]
    bad = Result("bad.onnx", "mxnet", error="bad.onnx is empty", bad_input=True)
    lines = terminal.render(report(*passing, bad, result(wrong("n"), model="last.onnx"))).split("\n")
    assert lines[0] == "FAIL  102 models on mxnet 1.9.1: 1 fail, 1 bad input, 100 pass"
    assert [" ".join(line.split()) for line in lines[2:4]] == [
        "fail last.onnx 1 of 509 nodes wrong: AveragePool",
        "bad input bad.onnx is empty",
    ]


def test_many_models_name_their_targets_when_these_differ():
    text = terminal.render(report(result(model="a"), result(model="b", target="recorded:b.npz", version="")))
    assert text.startswith("PASS  2 models on 2 targets") and "b  recorded:b.npz" in text


def test_baseline_leads_and_lists_changes():
    checked = report(result(wrong("kept"), wrong("broken", 2)))
    text = terminal.render(checked, compare(checked, report(result(wrong("kept"), wrong("mended", 2)))))
    assert text.split("\n")[:3] == [
        "FAIL  1 regression since the baseline; 1 fixed",
        "  new    AveragePool broken (mxnet, m.onnx)",
        "  fixed  AveragePool mended (mxnet, m.onnx)",
    ]


@pytest.mark.parametrize(
    ("got", "expected", "text"),
    [
        (1.0000001, 1.0000002, "got 1.0000001, expected 1.0000002"),
        (math.nan, 0.5, "got nan"),
        (2**62 + 1, 2**62, "905"),
    ],
)
def test_worst_element_shows_the_difference(got, expected, text):
    amount, worst = describe_mismatch(Mismatch("y", (1000, 1000), 1, "", Worst((1,), got, expected, 0.0)))
    assert amount.startswith("1 of 1,000,000 elements") and text in worst


def test_colour_only_on_request():
    assert terminal.render(pools(), colour=True).startswith("\x1b[1;31mFAIL")


@pytest.mark.parametrize("name", HOSTILE_NAMES.values(), ids=HOSTILE_NAMES)
def test_names_do_no_harm(name):
    for checked in variants(name):
        text = terminal.render(checked, compare(checked, pools()))
        assert_fits(text)
        assert all(line.isprintable() and not line.startswith("PASS") for line in text.split("\n"))
    lines = summarise({name: np.array([name], object)}, [name]).split("\n")
    assert len(lines) == 3 and all(line.isprintable() and len(line) <= 300 for line in lines)


def test_ordinary_names_are_left_alone():
    assert printable("/层/conv_1 [bold] é") == "/层/conv_1 [bold] é"
    assert printable("a\x1b\u202e") == "a\\x1b\\u202e"


def test_summary_of_outputs():
    values = {
        "y": np.array([*range(7), np.nan]),
        "n": np.array(3),
        "none": np.zeros((0, 2)),
        "s": [np.ones(1)],
        "o": None,
    }
    assert [" ".join(line.split()) for line in summarise(values, []).split("\n")] == [
        "y float64[8] min 0 mean 3 max 6 1 not finite",
        "n int64[] 3",
        "none float64[0,2]",
        "s sequence 1 item",
        "o optional empty",
    ]
