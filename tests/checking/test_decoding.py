"""By default a model with a key-value cache also runs one token on the cache that its prompt produced."""

import json
import subprocess
import sys

import numpy as np
import pytest

import refinterp
from refinterp.checking.api import subjects_of
from refinterp.checking.examination import examine, runner_for
from refinterp.checking.looks.ranges import is_out_of_range
from refinterp.checking.settings import Settings
from refinterp.model.load import load_model
from refinterp.targets import open_target
from refinterp.tensors.feeds import resolve_feeds
from tests import decoders
from tests.checking.graphs import found
from tests.golden.folders import golden, verify
from tests.models import parse
from tests.planted import TARGET, check_planted

STEP = "a one-token step on the cache that the prompt produced"
AT_ONE_TOKEN = {"when": {"placed": "last_is_1"}}


def checked(model, inputs=None, **options):
    return refinterp.check(model, inputs=inputs, **options).results[0]


@pytest.mark.parametrize("build", [*decoders.STANDARD, *decoders.VENDOR])
def test_an_honest_decoder_passes(build):
    result = checked(build())
    assert (result.verdict, result.cautions, result.skipped) == ("pass", (), ())
    assert STEP in result.tried


@pytest.mark.parametrize("build", [decoders.concatenating, decoders.genai])
def test_an_honest_decoder_passes_in_float16(build):
    result = checked(decoders.in_float16(build()))
    assert result.verdict == "pass" and STEP in result.tried


@pytest.mark.parametrize(
    ("build", "node", "condition"),
    [
        (decoders.concatenating, "placed", "last_is_1"),
        (decoders.group_query, "y", "last_is_1"),
        (decoders.multi_head, "y", "filled"),
        (decoders.projecting, "y", "filled"),
    ],
)
def test_a_fault_that_needs_one_token_or_a_filled_cache(build, node, condition):
    result = check_planted(build(), faults={"when": {node: condition}})
    assert found(result) == [("wrong", node)]
    [finding] = result.findings
    assert finding.input_sets == ("the decoding step",)
    assert finding.trigger == "one new token on the cache that the prompt produced"


def test_a_given_prompt_gets_a_step_and_its_fault_a_reproducer(tmp_path):
    result = check_planted(decoders.concatenating(), decoders.prompt(), faults=AT_ONE_TOKEN, repro=tmp_path)
    assert found(result) == [("wrong", "placed")]
    folder = result.findings[0].reproducer
    assert subprocess.run([sys.executable, f"{folder}/reproduce.py"], check=False).returncode == 1
    step = np.load(f"{folder}/inputs.npz")
    assert (step["position_ids"].tolist(), step["a"].shape) == ([[5]], (1, 2, 5, 16))


def test_the_finding_names_the_prompt_whose_step_shows_it(tmp_path):
    """A window of 6 tokens hides nothing from a prompt of 6, nor from the step after one of 3."""
    empty = np.zeros((1, 1, 0, 16), np.float32)
    for name, tokens in {"short": 3, "long": 6}.items():
        ids = np.arange(tokens)[None]
        np.savez(tmp_path / name, input_ids=ids, attention_mask=np.ones_like(ids), a=empty, b=empty)
    sets = [tmp_path / "short.npz", tmp_path / "long.npz"]
    result = check_planted(decoders.genai(), sets, faults={"attributes": {"y": {"local_window_size": 6}}})
    assert found(result) == [("wrong", "y")]
    [shown_by] = result.findings[0].input_sets
    assert shown_by.startswith("the decoding step after ") and shown_by.endswith("long.npz")


def test_a_fault_of_the_prompt_is_not_put_down_to_the_step():
    result = check_planted(decoders.concatenating(), faults={"wrong": ["keys"]})
    assert found(result) == [("wrong", "keys")]
    assert result.findings[0].trigger == "" and STEP in result.tried


def test_a_cache_that_the_target_ruined_hides_no_fault_of_the_step():
    faults = {"wrong": ["keys"], "factor": float("nan"), **AT_ONE_TOKEN}
    assert sorted(found(check_planted(decoders.concatenating(), faults=faults))) == [
        ("wrong", "keys"),
        ("wrong", "placed"),
    ]


def test_a_loaded_model_that_keeps_the_length_of_its_prompt():
    result = check_planted(decoders.scattering(), faults={"stale_input": ["y"]})
    assert found(result) == [("nondeterministic", "y")]
    assert result.findings[0].input_sets == ("the decoding step",)


def test_a_model_without_a_cache_gets_no_step():
    model = parse("""g (float[1, n, 8] q, float[1, 8, n] k) => (float[1, n, n] y) {
        scores = MatMul (q, k)  y = Softmax (scores) }""")
    result = checked(model)
    assert (result.verdict, result.notes) == ("pass", ())
    assert STEP not in result.tried


def without_outputs_for_the_cache():
    model = decoders.multi_head()
    del model.graph.output[1:]
    return model


@pytest.mark.parametrize(
    ("model", "inputs", "reason"),
    [
        (without_outputs_for_the_cache(), None, "no output extends the cache 'a'"),
        (decoders.concatenating(tokens=8), None, "'input_ids' would have shape [1, 1], and is declared"),
        (decoders.concatenating(), decoders.prompt(decoders.POSITIONS), "the model rejects it: "),
    ],
)
def test_the_report_says_why_no_step_was_made(model, inputs, reason):
    result = checked(model, inputs)
    assert result.verdict == "pass" and STEP not in result.tried
    [note] = result.notes
    assert note.startswith(f"no one-token step was checked on the key-value cache, since {reason}")


def test_a_decoder_that_rejects_an_empty_cache_gets_a_filled_one():
    model = decoders.decoder(
        """g (float[1, 2, n, 16] q, float[1, 2, n, 16] k, float[1, 2, past, 16] a)
        => (float[1, 2, n, 16] y, float[1, 2, total, 16] keys, float[1, 2, 16] second) {
        second = Gather <axis = 2> (a, one)  keys = Concat <axis = 2> (a, k)
        turned = Transpose <perm = [0, 1, 3, 2]> (keys)  scores = MatMul (q, turned)  y = MatMul (scores, keys) }"""
    )
    result = checked(model)
    assert result.verdict == "pass" and STEP in result.tried
    assert "a: generated float32 [1, 2, 4, 16], standard normal" in result.inputs


def test_a_search_raises_no_false_alarm_on_group_query_attention():
    """The batch is fixed, since onnxruntime crashes on an empty one."""
    model = decoders.group_query()
    for info in model.graph.input:
        for batch in info.type.tensor_type.shape.dim[:1]:
            batch.dim_value = 1
    result = checked(model, search=24)
    assert result.verdict == "pass" and result.tried[-1].startswith("a search of 24 input sets")


def test_a_search_forgives_scores_that_overflow_but_no_fault_behind_them():
    model = decoders.projecting()
    feeds = resolve_feeds(load_model(model), None)[1].values
    assert checked(model, feeds, search=28).verdict == "pass"
    result = check_planted(model, feeds, faults={"when": {"y": "large"}}, search=28)
    assert found(result) == [("wrong", "y")] and "of the search" in result.findings[0].input_sets[0]


@pytest.mark.parametrize(
    ("at", "value", "is_forgiven"),
    [
        ("k", np.nan, True),
        ("k", np.inf, True),
        ("k", 1e20, True),
        ("k", 1e18, False),
        ("a", np.nan, False),
    ],
)
def test_a_search_forgives_a_nan_only_if_it_reaches_the_result(at, value, is_forgiven):
    """The last row of the buffer `a` holds no token, so a NaN there excuses nothing."""
    model = load_model(decoders.buffered())
    feeds = resolve_feeds(model, None)[1].values
    feeds[at][..., -1, 0] = value
    [subject] = subjects_of(model, feeds, Settings())
    options = {"faults": json.dumps({"wrong": ["y"], "factor": 2.0})}
    with open_target(TARGET, model, options=options) as target:
        [problem] = examine(subject, runner_for(subject, target), 0).problems
    assert (problem.kind, is_out_of_range(problem)) == ("wrong", is_forgiven)


def test_a_search_forgives_an_overflow_in_a_branch_but_no_fault_behind_it():
    branch = "{0} () => ({0}_y) {{ {0}_s = MatMul (q, k)  {0}_y = Softmax ({0}_s) }}"
    model = parse(
        f"""g (float[4, 8] q, float[8, 4] k, bool flag) => (float[4, 4] y) {{
        y = If <then_branch = {branch.format("a")}, else_branch = {branch.format("b")}> (flag) }}"""
    )
    assert checked(model, search=14).verdict == "pass"
    result = check_planted(model, faults={"when": {"a_y": "large", "b_y": "large"}}, search=14)
    assert result.verdict == "fail" and "of the search" in result.findings[0].input_sets[0]


def test_a_golden_folder_is_verified_with_a_step(tmp_path):
    golden(tmp_path, decoders.group_query(), None, None)
    honest = verify(tmp_path)
    assert honest.verdict == "pass" and STEP in honest.tried
    assert found(verify(tmp_path, when={"y": "last_is_1"})) == [("wrong", "y")]
