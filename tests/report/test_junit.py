from xml.etree import ElementTree

import pytest

from refinterp.report import junit
from refinterp.results import Result
from refinterp.sweep.baseline import compare
from tests.report.samples import HOSTILE_NAMES, everything, gap, report, result, variants, wrong


def parsed(*arguments):
    return ElementTree.fromstring(junit.render(*arguments).encode())


def counts(element):
    skipped = sum(int(suite.get("skipped")) for suite in element.iter("testsuite"))
    return [*(int(element.get(name)) for name in ("tests", "failures", "errors")), skipped]


def test_a_suite_for_each_result_and_a_case_for_each_cause():
    root = parsed(everything())
    assert [counts(suite) for suite in root] == [[2, 1, 1, 0], [1, 0, 0, 0], [1, 0, 1, 0]]
    assert counts(root) == [4, 1, 2, 0] and "skipped" not in root.attrib
    failure = root.find(".//failure")
    assert failure.get("message") == "behaves as if count_include_pad=1"
    assert "nodes: n65, w0, w1" in failure.text


def test_nothing_judged_is_no_pass():
    assert counts(parsed(report(Result("m", "t")))) == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (result(wrong("old"), gap("g")), [2, 0, 0, 2]),
        (result(wrong("old"), wrong("new", 3), gap("g")), [3, 1, 0, 2]),
        (result(wrong("old"), gap("g"), model="other.onnx"), [2, 1, 1, 0]),
        (Result("m.onnx", "mxnet", error="no Python"), [1, 0, 1, 0]),
    ],
)
def test_a_baseline_excuses_only_what_it_knows(now, expected):
    assert counts(parsed(report(now), compare(report(now), report(result(wrong("old"), gap("g")))))) == expected


@pytest.mark.parametrize("name", HOSTILE_NAMES.values(), ids=HOSTILE_NAMES)
def test_names_do_no_harm(name):
    for checked in variants(name):
        root = parsed(checked)
        tags = {"testsuites", "testsuite", "properties", "property", "testcase", "failure", "error", "system-out"}
        assert {element.tag for element in root.iter()} <= tags
        assert all(value.isprintable() and len(value) <= 2000 for e in root.iter() for value in e.attrib.values())
        assert "".join(root.itertext()).replace("\n", "").isprintable()
