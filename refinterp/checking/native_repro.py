"""A reproducer for a wrong Keras layer: the layer as a model of its own, and a script that needs only Keras."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from refinterp import progress
from refinterp.diagnosis.problem import Problem, shown_by
from refinterp.diagnosis.reproducers.folder import new_folder, script_for, write_tensors_for_script
from refinterp.model.extract import ancestors, boundary
from refinterp.model.values import identical
from refinterp.results import Finding, Result
from refinterp.targets.interface import TargetFailure
from refinterp.targets.native import Backend, NativeModel
from refinterp.targets.native.formats import KERAS
from refinterp.text import printable


def with_reproducers(
    result: Result, root: Path, model: NativeModel, problems: Sequence[Problem], backend: Backend
) -> Result:
    """One for the first finding of each cause, or a note that says why there is none."""
    by_label, findings, notes = {problem.label: problem for problem in problems}, [], []
    causes = set()
    for finding in result.findings:
        if finding.is_fault and finding.cause not in causes:
            causes.add(finding.cause)
            problem = by_label["".join(finding.nodes[-1:])]
            inputs = [name for name in boundary(problem.nodes) if name in problem.trace]
            if model.family is not KERAS or finding.kind != "wrong" or len(inputs) != 1:
                obstacle = "only a wrong Keras layer with one input gets one"
            else:
                progress.working("writing a reproducer")
                finding = replace(finding, reproducer=_write(root, model, problem, inputs[0], backend, result, finding))
                obstacle = "" if finding.reproducer else "it did not fail in the same way on its own"
            notes += [f"no reproducer for {problem.label or 'the model'}: {obstacle}"] * bool(obstacle)
        findings.append(finding)
    return replace(result, findings=tuple(findings), notes=(*result.notes, *notes))


def _write(
    root: Path, model: NativeModel, problem: Problem, source: str, backend: Backend, result: Result, finding: Finding
) -> str:
    """The folder, if the layer gives the very same result on its own and the script shows the fault."""
    folder, trace, is_kept = new_folder(root, problem.label), problem.trace, False
    [layer] = [layer for layer in model.layers if layer.name == problem.label]
    try:
        outputs, loader = backend.isolate(layer.name, trace[source], folder)
        alone = dict(zip(layer.tensors, outputs, strict=False))  # a shared layer's first call
        if alone.keys() >= set(shown_by(problem)) and all(identical(alone[name], trace[name]) for name in alone):
            outcomes = problem.oracle.expect(ancestors(model, alone, trace), trace, alone, sample=True)
            expected = {name: found for outcome in outcomes for name, found in outcome.expected.items()}
            write_tensors_for_script(folder, {"input": trace[source]}, [expected[name] for name in alone])
            (folder / "reproduce.py").write_text(script_for(problem, loader), encoding="utf-8")
            (folder / "report.md").write_text(_bug_report(result, finding), encoding="utf-8")
            is_kept = backend.run_script(folder / "reproduce.py") == 1
    except TargetFailure:
        pass
    finally:
        if not is_kept:
            shutil.rmtree(folder)
    return str(folder) if is_kept else ""


def _bug_report(result: Result, finding: Finding) -> str:
    """Whatever comes from the model is indented, which in Markdown makes it plain text."""
    lines = [f"{finding.operator} {finding.nodes[0]}: {finding.explanation or finding.message}"]
    if finding.mismatch:
        worst = finding.mismatch.worst
        lines.append(f"at {list(worst.index)}: got {worst.got}, expected {worst.expected} within {worst.allowance:.1g}")
    lines += [*(f"{name} {version}" for name, version in result.settings.items()), result.cpu]
    facts = "\n".join(f"    {printable(line)}" for line in lines)
    return (
        f"# A layer gives a wrong result on {result.target}\n\n{facts}\n\n"
        "`python reproduce.py` runs the layer alone, and exits with status 1 while the fault is there. "
        "The expected outputs were computed in float64 by refinterp, from the layer's ONNX form.\n"
    )
