"""The text that a user can paste into the issue tracker of a framework, or for a conversion of its exporter."""

import re

import numpy as np
import onnx

import refinterp
from refinterp.diagnosis.problem import Problem
from refinterp.judge.case import Case
from refinterp.judge.verdicts import judge
from refinterp.model.graph import Model
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import Finding
from refinterp.targets.interface import TargetFailure
from refinterp.targets.native import NativeModel
from refinterp.targets.runner import Runner
from refinterp.text import printable


def bug_report(runner: Runner, case: Case, problem: Problem, finding: Finding) -> str:
    """Whatever comes from the model is indented, which in Markdown makes it plain text."""
    symptoms = {
        "wrong": "gives a wrong result",
        "conversion": "is converted to ONNX nodes that compute something else",
        "optimizer": "gives a wrong result when the graph is optimised",
        "nondeterministic": "gives different results from run to run",
        "crashed": "crashes or hangs",
    }
    target, is_conversion = runner.target, finding.kind == "conversion"
    operator = re.sub(r"[^\w+.]", "", finding.operator)[:80]
    environment = [f"{target.name} {target.version}", *(f"{k}={v}" for k, v in target.settings.items()), describe_cpu()]
    observed = [*(_observed(runner, case, problem) or [finding.message]), finding.explanation, finding.trigger]
    sections = {
        **({"Exporter": [_exporter_of(problem.oracle.model)]} if is_conversion else {}),
        "What happens": [*observed, finding.caveat * is_conversion],
        "Model": _listing(case),
        "Environment": environment + target.notes,
        "To reproduce": ["python reproduce.py"],
    }
    parts = [f"# {operator} {symptoms[finding.kind]}"]
    for title, lines in sections.items():
        parts += [f"## {title}", "\n".join(f"    {printable(line)}" for line in lines if line)]
    parts.append(_about_a_conversion() if is_conversion else _about_a_runtime(has_layers=bool(target.layers)))
    return "\n\n".join(parts) + "\n"


def _about_a_runtime(*, has_layers: bool) -> str:
    layout = "hold the ONNX form of these layers, in" if has_layers else "are in"
    return (
        "The script needs only the framework and NumPy, and exits with status 1 while the fault is there. "
        f"`model.onnx` and `test_data_set_0` {layout} ONNX's test layout. The expected outputs were computed from "
        f"the ONNX specification in float64 by refinterp {refinterp.__version__}, and rounded once."
    )


def _about_a_conversion() -> str:
    return (
        "This report is for the makers of the exporter. No runtime is at fault. `model.onnx` holds the nodes that the "
        "exporter wrote, and `test_data_set_0` their inputs and outputs. Those outputs were computed from the ONNX "
        f"specification in float64 by refinterp {refinterp.__version__}, and rounded once. The script needs only the "
        "framework and NumPy. It runs the original, and exits with status 1 if that gives other outputs: it prints "
        "the original's as `got`, and those of the ONNX nodes as `expected`."
    )


def _exporter_of(model: Model) -> str:
    if isinstance(model, NativeModel):
        return model.exporter
    return f"{model.proto.producer_name} {model.proto.producer_version}".strip() or "the file does not name it"


def _observed(runner: Runner, case: Case, problem: Problem) -> list[str]:
    if problem.judgement is None:
        return []
    try:
        trace = runner.run(case.model.nodes, case.feeds, (), optimize=problem.needs_optimiser)
    except TargetFailure:
        return []
    lines, is_conversion = [], problem.kind == "conversion"
    got, expected = ("the original gives", "the ONNX nodes give") if is_conversion else ("got", "expected")
    for comparison in (judgement.worst for judgement in judge(runner.oracle, trace, case.model.outputs)):
        if comparison.malformed:
            lines.append(problem.message if is_conversion else comparison.malformed)
        if mismatch := comparison.mismatch:
            worst, together = mismatch.worst, f" together, by their {mismatch.test}" * (mismatch.test != "elements")
            lines += [
                f"{mismatch.wrong} element(s) of {mismatch.tensor} {list(mismatch.shape)} are wrong{together}",
                f"at {list(worst.index)}: {got} {worst.got}, {expected} {worst.expected} within {worst.allowance:.1g}",
            ]
    return lines


def _listing(case: Case) -> list[str]:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in case.model.opsets.items())
    lines = [f"opset: {opsets}"]
    for name, data in case.tensors.items():
        if isinstance(data, np.ndarray):
            lines.append(f"{name}: {data.dtype}{list(data.shape)}" + f" = {data.tolist()}" * (data.size <= 8))
    return lines + [" ".join(onnx.printer.to_text(node.proto).split())[:300] for node in case.model.nodes[:40]]
