"""The text that a user can paste into the issue tracker of a framework, or for a conversion of its exporter."""

import ast
import re
import sys
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

import refinterp
from refinterp.diagnosis.problem import Problem, describe_failure, output_at_fault, output_name
from refinterp.judge.case import Case
from refinterp.judge.verdicts import judge
from refinterp.model.graph import Model
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import Finding
from refinterp.targets.interface import Hung, Target, TargetFailure
from refinterp.targets.native import NativeModel
from refinterp.targets.runner import Runner
from refinterp.text import printable

_SYMPTOMS = {
    "conversion": "is converted to ONNX nodes that compute something else",
    "nondeterministic": "gives different results from run to run",
}


def bug_report(runner: Runner, case: Case, problem: Problem, finding: Finding, loader: str) -> str:
    """`loader` is the part of the script that is the target's own."""
    target, is_conversion = runner.target, finding.kind == "conversion"
    environment = [f"{target.name} {target.version}", *(f"{k}={v}" for k, v in target.settings.items()), describe_cpu()]
    lines, failure = _observed(runner, case, problem)
    observed = [*(lines or [finding.message]), finding.explanation, finding.trigger]
    sections = {
        **({"Exporter": [_exporter_of(problem.oracle.model)]} if is_conversion else {}),
        "What happens": [*observed, finding.caveat * is_conversion],
        **({"Workaround": _workaround(finding)} if finding.advice else {}),
        "Model": _listing(case),
        "Environment": environment + target.notes,
        "To reproduce": ["python reproduce.py", f"it needs: {', '.join(_needs(target, loader))}"],
    }
    closing = _about_a_conversion() if is_conversion else _about_a_runtime(has_layers=bool(target.layers))
    return _markdown(finding, _symptom(problem, failure), sections, closing)


def comparison_report(case: Case, problem: Problem, finding: Finding) -> str:
    """For the makers of a converter, where no target ran."""
    worst = finding.mismatch.worst if finding.mismatch else None
    element = worst and f"at {list(worst.index)}: the ONNX nodes give {worst.got}, the original {worst.expected}"
    sections = {
        "Converter": [_exporter_of(problem.oracle.model)],
        "Original": [" ".join(filter(None, (p.operator, p.module or p.name, p.line))) for p in finding.source[-20:]],
        "What happens": [element or finding.message, finding.explanation, finding.trigger, finding.caveat],
        "Model": _listing(case),
        "To reproduce": ["python reproduce.py"],
    }
    closing = (
        "This report is for the makers of the converter. No runtime is at fault. `model.onnx` holds the nodes that the "
        "converter wrote. `test_data_set_0` holds the original's tensors before and after them, as refinterp "
        f"{refinterp.__version__} recorded them. The script needs only onnxruntime and NumPy. It runs the nodes, and "
        "exits with status 1 if they don't give what the original does."
    )
    return _markdown(finding, _SYMPTOMS["conversion"], sections, closing)


def _symptom(problem: Problem, failure: TargetFailure | None) -> str:
    if problem.kind in _SYMPTOMS:
        return _SYMPTOMS[problem.kind]
    when = " when the graph is optimised" * problem.as_shipped
    if problem.judgement is None:
        return ("hangs" if isinstance(failure, Hung) else "crashes" if problem.kind == "crashed" else "fails") + when
    output = re.sub(r"\W", "", output_at_fault(problem))
    what = "a wrong shape or type" if problem.judgement.worst.malformed else "a wrong result"
    return f"gives {what}{f' in output {output}' * bool(output)}{when}"


def _needs(target: Target, loader: str) -> list[str]:
    """What the script imports whenever it runs, and the user's own module or program."""
    statements = ast.parse(loader).body
    names = [alias.name for each in statements if isinstance(each, ast.Import) for alias in each.names]
    names += [each.module for each in statements if isinstance(each, ast.ImportFrom) and each.module]
    packages = sorted({"numpy", *(name.partition(".")[0] for name in names)} - sys.stdlib_module_names)
    return list(dict.fromkeys([target.name.partition(":")[2] or target.name, *packages]))


def _markdown(finding: Finding, symptom: str, sections: Mapping[str, Sequence[str]], closing: str) -> str:
    """Whatever comes from the model is indented, which in Markdown makes it plain text."""
    operator = re.sub(r"[^\w+.]", "", finding.operator)[:80]
    parts = [f"# {operator} {symptom}"]
    for title, lines in sections.items():
        parts += [f"## {title}", "\n".join(f"    {printable(line)}" for line in lines if line)]
    return "\n\n".join([*parts, closing]) + "\n"


def _workaround(finding: Finding) -> list[str]:
    return [f"at fault: {', '.join(finding.passes)}" * bool(finding.passes), finding.remedy or "", finding.advice]


def _about_a_runtime(*, has_layers: bool) -> str:
    layout = "hold the ONNX form of these layers, in" if has_layers else "are in"
    return (
        "The script does not need refinterp. It fails while the fault is there, and succeeds once it is fixed. "
        f"`model.onnx` and `test_data_set_0` {layout} ONNX's test layout. The expected outputs were computed from "
        f"the ONNX specification in float64 by refinterp {refinterp.__version__}, and rounded once."
    )


def _about_a_conversion() -> str:
    return (
        "This report is for the makers of the exporter. No runtime is at fault. `model.onnx` holds the nodes that the "
        "exporter wrote, and `test_data_set_0` their inputs and outputs. Those outputs were computed from the ONNX "
        f"specification in float64 by refinterp {refinterp.__version__}, and rounded once. The script does not need "
        "refinterp. It runs the original, and exits with status 1 if that gives other outputs: it prints "
        "the original's as `got`, and those of the ONNX nodes as `expected`."
    )


def _exporter_of(model: Model) -> str:
    if isinstance(model, NativeModel):
        return model.exporter
    return f"{model.proto.producer_name} {model.proto.producer_version}".strip() or "the file does not name it"


def _observed(runner: Runner, case: Case, problem: Problem) -> tuple[list[str], TargetFailure | None]:
    """What the reproducer's own model gives, which may be smaller than the finding's."""
    try:
        trace = runner.run(case.model.nodes, case.feeds, (), optimize=problem.needs_optimiser)
    except TargetFailure as failure:
        return [describe_failure(failure)] * (problem.judgement is None), failure
    if problem.judgement is None:
        return [], None
    lines, is_conversion = [], problem.kind == "conversion"
    got, expected = ("the original gives", "the ONNX nodes give") if is_conversion else ("got", "expected")
    judgements = [each for each in judge(runner.oracle, trace, case.model.outputs) if not each.passed]
    for judgement, comparison in ((each, c) for each in judgements for c in each.comparisons if not c.passed):
        formal = output_name(case.model, judgement.node, comparison.tensor)
        name = comparison.tensor + f" (output {formal} of {judgement.node.op_type})" * bool(formal)
        if comparison.malformed:
            lines.append(f"{name}: {problem.message if is_conversion else comparison.malformed}")
        if mismatch := comparison.mismatch:
            worst, together = mismatch.worst, f" together, by their {mismatch.test}" * (mismatch.test != "elements")
            lines += [
                f"{mismatch.wrong} element(s) of {name} {list(mismatch.shape)} are wrong{together}",
                f"at {list(worst.index)}: {got} {worst.got}, {expected} {worst.expected} within {worst.allowance:.1g}",
            ]
    return lines, None


def _listing(case: Case) -> list[str]:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in case.model.opsets.items())
    lines = [f"opset: {opsets}"]
    for name, data in case.tensors.items():
        if isinstance(data, np.ndarray):
            lines.append(f"{name}: {data.dtype}{list(data.shape)}" + f" = {data.tolist()}" * (data.size <= 8))
    return lines + [" ".join(onnx.printer.to_text(node.proto).split())[:300] for node in case.model.nodes[:40]]
