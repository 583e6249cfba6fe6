from refinterp.report import html, terminal
from refinterp.report.matrix_terminal import MatrixPage
from refinterp.results import Finding, NodeScore, Report, Result

NARROW = "behaves as if computed in float32"


def cell(operator, status, explanation="", target="t"):
    said = {"explanation": explanation, "behaves_as_if": explanation.partition("behaves as if ")[2]}
    findings = () if status == "right" else (Finding(status, ("case-0",), "a message", **said),)
    scores = NodeScore("case-0", operator, status), NodeScore("case-1", operator, "unsupported")
    return Result(operator, target, "1.0", judged=1, total=2, unit="case", findings=findings, scores=scores)


def screen(*results):
    return terminal.render(Report(results), layout=MatrixPage).splitlines()


def test_hundreds_of_operators_fit_one_screen_and_a_widespread_cause_hides_no_other():
    states = ["right", "unsupported", "crashed"] * 60
    lines = screen(
        *(cell(f"Narrow{index}", "wrong", NARROW) for index in range(100)),
        *(cell(f"Other{index}", state) for index, state in enumerate(states)),
        cell("Pool", "wrong", "behaves as if ceil_mode=0"),
    )
    assert lines[0] == "FAIL  t 1.0: faults in 161 of 281 operators"
    assert f"in 100 operators and chains it {NARROW}" in lines[2]
    assert " ".join(lines[5].split()) == "Pool 1 of 2 wrong as if ceil_mode=0"
    assert all(
        any(f"{number} " in line and state in line for line in lines)
        for number, state in [(60, "crashed"), (60, "right")]
    )
    assert len(lines) < 24
    assert max(map(len, lines)) <= 80


def test_a_target_that_could_not_start_keeps_its_column():
    lines = screen(cell("Abs", "right"), Result("Abs", "other", unit="case", error="no Python 3.6 was found"))
    assert any("no Python 3.6 was found" in line for line in lines)
    assert " ".join(lines[-1].split()) == "Abs 1 of 2 right not run"


def test_a_frameworks_words_stay_text():
    report = Report((cell("Abs", "wrong", "<script>\x1b[2J"),))
    assert "\x1b" not in terminal.render(report, layout=MatrixPage)
    assert html.render(report, template="conform.html.j2").count("<script>") == 1


def test_a_vendors_domain_is_shown_only_where_onnx_has_the_same_name():
    lines = screen(cell("com.microsoft.EmbedLayerNormalization", "right"), cell("com.microsoft.Gelu", "right"))
    assert [line.split()[0] for line in lines[-2:]] == ["EmbedLayerNormalization", "com.microsoft.Gelu"]
