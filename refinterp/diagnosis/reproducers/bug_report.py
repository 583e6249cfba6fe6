"""The text that a user can paste into a framework's issue tracker."""

import re

import numpy as np
import onnx

import refinterp
from refinterp.diagnosis.problem import Problem
from refinterp.judge.case import Case
from refinterp.judge.verdicts import judge
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import Finding
from refinterp.targets.interface import TargetFailure
from refinterp.targets.runner import Runner
from refinterp.text import printable


def bug_report(runner: Runner, case: Case, problem: Problem, finding: Finding) -> str:
    """Whatever comes from the model is indented, which in Markdown makes it plain text."""
    symptoms = {
        "wrong": "gives a wrong result",
        "optimizer": "gives a wrong result when the graph is optimised",
        "nondeterministic": "gives different results from run to run",
        "crashed": "crashes or hangs",
    }
    target = runner.target
    operator = re.sub(r"[^\w+.]", "", finding.operator)[:80]
    environment = [f"{target.name} {target.version}", *(f"{k}={v}" for k, v in target.settings.items()), describe_cpu()]
    observed = [*(_observed(runner, case, problem) or [finding.message]), finding.explanation, finding.trigger]
    sections = {
        "What happens": observed,
        "Model": _listing(case),
        "Environment": environment + target.notes,
        "To reproduce": ["python reproduce.py"],
    }
    parts = [f"# {operator} {symptoms[finding.kind]}"]
    for title, lines in sections.items():
        parts += [f"## {title}", "\n".join(f"    {printable(line)}" for line in lines if line)]
    layout = "hold the ONNX form of these layers, in" if target.layers else "are in"
    parts.append(
        "The script needs only the framework and NumPy, and exits with status 1 while the fault is there. "
        f"`model.onnx` and `test_data_set_0` {layout} ONNX's test layout. The expected outputs were computed from "
        f"the ONNX specification in float64 by refinterp {refinterp.__version__}, and rounded once."
    )
    return "\n\n".join(parts) + "\n"


def _observed(runner: Runner, case: Case, problem: Problem) -> list[str]:
    if problem.judgement is None:
        return []
    try:
        trace = runner.run(case.model.nodes, case.feeds, (), optimize=problem.needs_optimiser)
    except TargetFailure:
        return []
    lines = []
    for comparison in (judgement.worst for judgement in judge(runner.oracle, trace, case.model.outputs)):
        if comparison.malformed:
            lines.append(comparison.malformed)
        if mismatch := comparison.mismatch:
            worst, together = mismatch.worst, f" together, by their {mismatch.test}" * (mismatch.test != "elements")
            lines += [
                f"{mismatch.wrong} element(s) of {mismatch.tensor} {list(mismatch.shape)} are wrong{together}",
                f"at {list(worst.index)}: got {worst.got}, expected {worst.expected} within {worst.allowance:.1g}",
            ]
    return lines


def _listing(case: Case) -> list[str]:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in case.model.opsets.items())
    lines = [f"opset: {opsets}"]
    for name, data in case.tensors.items():
        if isinstance(data, np.ndarray):
            lines.append(f"{name}: {data.dtype}{list(data.shape)}" + f" = {data.tolist()}" * (data.size <= 8))
    return lines + [" ".join(onnx.printer.to_text(node.proto).split())[:300] for node in case.model.nodes[:40]]
