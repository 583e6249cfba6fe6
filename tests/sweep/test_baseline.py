import pytest

from refinterp.results import Finding, Result
from refinterp.sweep.baseline import compare
from tests.report.samples import gap, report, result, wrong

BROKEN = Result("m.onnx", "mxnet", error="no Python")
CRASH = Finding("crashed", (), "SIGSEGV")


@pytest.mark.parametrize(
    ("old", "now", "status", "new", "fixed"),
    [
        pytest.param(result(wrong("a")), result(wrong("a"), version="2"), 0, [], [], id="known fault, new release"),
        pytest.param(result(wrong("a")), result(wrong("a"), model="./m.onnx"), 0, [], [], id="same path"),
        pytest.param(result(wrong("a")), result(wrong("a"), wrong("b")), 1, ["b"], [], id="a cause spreads"),
        pytest.param(result(wrong("a")), result(wrong("b")), 1, ["b"], ["a"], id="one for another"),
        pytest.param(result(wrong("a")), result(), 0, [], ["a"], id="fixed"),
        pytest.param(result(wrong("a")), result(wrong("a", kind="crashed")), 1, ["a"], [], id="another kind"),
        pytest.param(result(), result(gap("a")), 1, ["a"], [], id="no longer judged"),
        pytest.param(result(wrong("a")), result(gap("a")), 1, ["a"], [], id="hidden, not fixed"),
        pytest.param(result(gap("a")), result(gap("a", "unchecked")), 0, [], [], id="known gap"),
        pytest.param(result(gap("a")), result(wrong("a")), 1, ["a"], [], id="a gap becomes a fault"),
        pytest.param(result(gap("a")), result(gap("b")), 1, ["b"], ["a"], id="the gap moves"),
        pytest.param(result(wrong("a", kind="crashed")), result(gap("a")), 0, [], [], id="a crash becomes a refusal"),
        pytest.param(result(wrong("a")), result(CRASH), 1, [], [], id="a crash that names no node"),
        pytest.param(result(wrong("a")), BROKEN, 1, [], [], id="the target is gone"),
        pytest.param(result(), result(judged=400), 1, [], [], id="fewer judged, none named"),
        pytest.param(result(), result(total=400), 0, [], [], id="a smaller model"),
        pytest.param(BROKEN, result(gap("a")), 0, [], [], id="judged for the first time"),
        pytest.param(BROKEN, BROKEN, 3, [], [], id="nothing was compared"),
        pytest.param(result(wrong("a")), result(wrong("a"), target="other"), 1, ["a"], [], id="another target"),
        pytest.param(result(), result(gap("a"), model="other"), 3, [], [], id="a new model is not excused"),
    ],
)
def test_regressions_and_fixes(old, now, status, new, fixed):
    comparison = compare(report(now), report(old))
    nodes = [[node for f in part.findings for node in f.nodes] for part in (comparison.new, comparison.fixed)]
    assert (comparison.exit_status, *nodes) == (status, new, fixed)


def test_two_releases_in_one_report_keep_their_own_baselines():
    old = report(result(version="1"), result(wrong("a"), version="2"))
    assert compare(old, old).exit_status == 0
    assert compare(report(result(wrong("a"), version="1"), old.results[1]), old).exit_status == 1


def test_results_that_were_not_run_again_are_counted():
    comparison = compare(report(result()), report(result(), result(wrong("a"), model="other")))
    assert (comparison.exit_status, len(comparison.dropped.results), comparison.fixed.results) == (0, 1, ())
