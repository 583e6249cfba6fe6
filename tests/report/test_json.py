import json
import math
from pathlib import Path

import numpy as np
import pytest

from refinterp.errors import BadInput
from refinterp.report import json_file
from refinterp.results import NodeScore
from tests.report.samples import HOSTILE_NAMES, everything, named, pools, report, result


def strict(text):
    return json.loads(text, parse_constant=lambda literal: pytest.fail(f"{literal} is not JSON"))


def round_trip(original, tmp_path):
    (tmp_path / "r.json").write_text(text := json_file.render(original))
    strict(text)
    return json_file.read(tmp_path / "r.json")


def test_has_the_promised_keys():
    document = strict(json_file.render(pools()))
    [only] = document["results"]
    assert document["format"] == 1
    expected = {"model": "m.onnx", "target": "mxnet", "version": "1.9.1", "verdict": "fail", "judged": 509}
    assert only.items() >= expected.items()
    assert [(f["kind"], f["nodes"]) for f in only["findings"]] == [("wrong", [f"n{i}"]) for i in range(65, 72)]


def test_comes_back_whole(tmp_path):
    assert repr(round_trip(everything(), tmp_path)) == repr(everything())  # repr tells 1 from 1.0 and True


def test_nan_and_numpy_scalars(tmp_path):
    scores = (NodeScore("n", "Add", "wrong", np.float32(0.5), math.nan),)
    [read] = round_trip(report(result(scores=scores, judged=np.int64(3))), tmp_path).results
    assert (read.judged, read.scores[0].share) == (3, 0.5) and math.isnan(read.scores[0].accumulated)


@pytest.mark.parametrize("name", [*HOSTILE_NAMES.values(), "NaN", "[\n1, 2]"], ids=[*HOSTILE_NAMES, "nan", "list"])
def test_names_are_kept_exactly_and_written_as_plain_ascii(name, tmp_path):
    assert round_trip(named(name), tmp_path) == named(name)
    text = json_file.render(named(name))
    assert text.isascii() and text.replace("\n", "").isprintable()
    assert strict(text)["results"][0]["findings"][0]["nodes"] == [name]


def test_format_1_opens_for_ever():
    read = json_file.read(Path(__file__).with_name("format1.json"))
    assert [(r.target, r.verdict) for r in read.results] == [
        ("mxnet", "fail"),
        ("onnxruntime", "pass"),
        ("mxnet", "incomplete"),
    ]
    first = read.findings[0]
    assert (first.nodes, first.mismatch.worst.index, first.mismatch.heat_map[1]) == (("n65",), (0, 17, 0, 0), (1, 0, 1))
    assert [f.mismatch.worst.got for f in read.findings[1:3]] == [math.inf, "NaN"]
    assert read.results[0].scores[1].share == math.inf


def test_reads_the_promised_keys_alone_and_ignores_unknown_ones(tmp_path):
    entry = {"model": "m", "target": "t", "judged": 2, "later": 1, "findings": [{"kind": "wrong", "nodes": ["n"]}]}
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "results": [entry]}))
    assert json_file.read(tmp_path / "r.json").findings[0].nodes == ("n",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "can't read"),
        ("", "not a JSON report"),
        ("[" * 100_000, "not a JSON report"),
        ("[]", "not a refinterp report"),
        ('{"format": 2, "results": {}}', "has format 2.*upgrade refinterp"),
        ('{"format": 1}', "damaged.*results"),
        ('{"format": 1, "results": [{"model": "m", "target": 3}]}', "damaged"),
        ('{"format": 1, "results": [{"model": "m", "target": "t", "findings": [{"kind": "odd"}]}]}', "damaged.*odd"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refuses_what_it_cannot_read(text, message, tmp_path):
    if text is not None:
        (tmp_path / "r.json").write_text(text)
    with pytest.raises(BadInput, match=message):
        json_file.read(tmp_path / "r.json")
