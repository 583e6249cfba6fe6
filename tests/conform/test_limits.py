"""The cases go where the importer can run them, and faults are still found there."""

import pytest

from refinterp.checking.settings import Settings
from refinterp.conform import naming
from refinterp.conform.limits import Limits, main_type
from refinterp.conform.run import run_suite
from refinterp.errors import BadInput

PICKY = "backend:tests.conform.picky"


def conform(operator, options, **keywords):
    [result] = run_suite([PICKY], [operator], Settings(options=options), **keywords).results
    return result


def named(result, *statuses):
    return [score.name for score in result.scores if score.status in statuses]


def test_opsets_types_and_constant_operands_are_found_out():
    result = conform("Pad", {"opsets": "12,13,14", "types": "FLOAT", "constant": "1"}, cases=16)
    assert len([name for name in named(result, "right") if name.startswith("case-")]) >= 12
    assert len([f for f in result.findings if "unknown here" in f.message or "initializer" in f.message]) == 3
    notes = " ".join(result.notes)
    assert "takes Pad.pads only as a constant" in notes and "constant_value" not in notes
    assert "does not run opsets 2-11" in notes and "float32" not in notes
    assert any(name.endswith("-opset12") for name in named(result, "right"))
    assert result.verdict == "incomplete"


def test_a_fault_is_found_at_an_opset_that_no_case_is_drawn_in():
    result = conform("Elu", {"opsets": "13", "faults": "default_alpha"}, cases=8)
    assert {f.explanation for f in result.findings if f.is_fault} == {"behaves as if alpha=2"}


def test_a_crash_at_an_opset_is_reported_once_and_then_avoided():
    result = conform("Sinh", {"faults": "aborts_at_new_opsets"}, cases=6, limits=Limits(types=("float32",)))
    assert (result.verdict, len(named(result, "crashed")), len(named(result, "right"))) == ("fail", 1, 6)


def test_a_target_that_refuses_nothing_gets_the_plain_cases():
    result = conform("Neg", {}, cases=3, limits=Limits(opsets=tuple(range(7, 30))))
    assert named(result, "right")[-3:] == ["case-0", "case-1", "case-2"] and not result.notes


def test_limits_that_are_told_cost_no_refusal():
    limits = Limits.of(["12-14"], ["float32"], ["pads"])
    result = conform("Pad", {"opsets": "12,13,14", "types": "FLOAT", "constant": "1"}, cases=12, limits=limits)
    assert (result.verdict, result.total) == ("pass", 12)
    for name in named(result, "right"):
        case = naming.case_named("Pad", name)
        assert case.model.opsets[""] in (12, 13, 14) and main_type(case) == "float32"
        assert case.model.nodes[0].inputs[1] in case.model.weights


def test_a_refusal_of_shapes_gives_up_no_type_and_no_opset_that_works():
    result = conform("Cos", {"faults": "only_matrices_of_three_rows"}, cases=40)
    assert named(result, "right") and len(named(result, "unsupported")) > 20
    assert "float32" not in " ".join(result.notes)


def test_limits_that_leave_nothing_are_an_error():
    with pytest.raises(BadInput, match="leave no case"):
        conform("Gelu", {}, limits=Limits.of(["9-13"], [], []))


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ((["13-9"], [], []), "--opsets"),
        ((["0"], [], []), "--opsets"),
        (([], ["float"], []), "float32"),
        (([], [], ["Pad.pad"]), "no operand 'Pad.pad'"),
    ],
)
def test_a_limit_that_means_nothing(told, message):
    with pytest.raises(BadInput, match=message):
        Limits.of(*told)


def test_a_slow_target_gets_its_cases_in_few_models_with_the_same_verdicts(tmp_path):
    def run(log, **keywords):
        options = {"faults": "rarer_types", "log": str(tmp_path / log), "seconds": keywords.pop("seconds", "0")}
        result = conform("Abs", options, cases=24, limits=Limits.of(["13"], [], []), **keywords)
        return result.scores, len((tmp_path / log).read_text().splitlines())

    (together, few), (alone, many) = run("slow", seconds="0.26"), run("single", batch=1)
    assert together == alone and {"right", "wrong"} <= {score.status for score in alone}
    assert many - few >= 20  # only the cases that are wrong are loaded by themselves


@pytest.mark.parametrize(("operator", "options"), [("Selu", {"faults": "aborts"}), ("Pad", {"constant": "1"})])
def test_a_failure_in_a_batch_is_put_down_to_its_own_case(operator, options):
    together, alone = (conform(operator, options, cases=6, batch=batch) for batch in (8, 1))
    for statuses in ("right", "wrong"), ("crashed",):
        assert sorted(named(together, *statuses)) == sorted(named(alone, *statuses))
    assert named(together, "crashed", "unsupported")


def test_a_chain_is_judged_node_by_node_in_a_batch():
    together, alone = (conform("Pad+MaxPool", {}, cases=6, batch=batch) for batch in (8, 1))
    assert together.scores == alone.scores


def test_a_fault_that_shows_only_in_a_batch_is_kept(tmp_path):
    settings = Settings(options={"faults": "second_of_its_kind"}, repro=tmp_path)
    [result] = run_suite([PICKY], ["Sin"], settings, cases=6, batch=8).results
    assert result.verdict == "fail"
    assert all("only in one model with other cases" in f.trigger for f in result.findings if f.is_fault)
