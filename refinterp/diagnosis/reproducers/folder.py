"""A folder that shows one fault to a framework's maintainers, with no need for refinterp."""

import itertools
import re
import shutil
from pathlib import Path

import numpy as np
import onnx

import refinterp
from refinterp.diagnosis.problem import Problem
from refinterp.diagnosis.reproducers.smallest_case import RUNS_OF_AN_UNSTEADY_CASE, smallest_case
from refinterp.errors import BadInput
from refinterp.judge.case import Case
from refinterp.judge.compare import compare
from refinterp.judge.elements import total_allowance
from refinterp.judge.twin import typical_error
from refinterp.judge.verdicts import judge
from refinterp.model.save import save_model
from refinterp.model.values import Data, narrow
from refinterp.oracle.allowances.expected import Expectation
from refinterp.oracle.expectation import Oracle
from refinterp.oracle.kernels.cpu import describe_cpu
from refinterp.results import Finding
from refinterp.targets.catalog import CONVERTERS
from refinterp.targets.interface import Target, TargetFailure
from refinterp.tensors.files import write_npz
from refinterp.tensors.layout import with_output_types, write_data_set
from refinterp.text import printable


def write_reproducer(root: Path, problem: Problem, finding: Finding, target: Target) -> Path | None:
    """A new folder under `root`, or None if its script would not show the fault."""
    case = smallest_case(problem, target)
    if case is None:
        return None
    oracle, model = problem.oracle.of(case.model), case.model
    outcomes = oracle.expect(model.nodes, case.feeds, model.outputs, sample=True)
    expected = {
        name: found for outcome in outcomes for name, found in outcome.expected.items() if name in model.outputs
    }
    folder = new_folder(root, finding.nodes[0])
    try:
        if len(expected) == len(model.outputs):
            _write_tensors(folder, case, [expected[name] for name in model.outputs], target)
            script = script_for(problem, target.script(optimize=problem.as_shipped))
            (folder / "reproduce.py").write_text(script, encoding="utf-8")
            (folder / "report.md").write_text(_bug_report(oracle, case, problem, finding, target), encoding="utf-8")
            status = target.run_script([str(folder / "reproduce.py")])
            if status == 1 or (problem.kind == "crashed" and status != 0):
                return folder
    except BaseException:
        shutil.rmtree(folder)
        raise
    shutil.rmtree(folder)
    return None


def new_folder(root: Path, name: str) -> Path:
    """Named after the node, as far as that is safe. An existing folder is never written to."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[-60:] or "node"
    for number in itertools.count(1):
        folder = root / (stem if number == 1 else f"{stem}-{number}")
        try:
            root.mkdir(parents=True, exist_ok=True)
            if not folder.exists():
                folder.mkdir()
                break
        except FileExistsError:
            if not root.is_dir():
                raise BadInput(f"{root} is not a folder, so reproducers can't be written there") from None
        except OSError as error:
            raise BadInput(f"can't write to {root}: {error.strerror}") from None
    return folder


def _write_tensors(folder: Path, case: Case, expected: list[Expectation], target: Target) -> None:
    """In ONNX's test layout, and again as .npz for the script, which can't count on the onnx package."""
    inputs, outputs = [case.feeds[name] for name in case.model.inputs], [narrow(found.value) for found in expected]
    model = target.standalone(with_output_types(case.model, outputs))
    save_model(model, folder / "model.onnx")
    write_data_set(folder / "test_data_set_0", model, inputs, outputs)
    write_tensors_for_script(folder, dict(zip(model.inputs, inputs, strict=True)), expected)


def write_tensors_for_script(folder: Path, inputs: dict[str, Data], expected: list[Expectation]) -> None:
    stored: dict[str, Data] = {"input_names": np.array(list(inputs), dtype=object)}
    stored |= {f"input_{position}": data for position, data in enumerate(inputs.values())}
    for position, found in enumerate(expected):
        stored |= {f"expected_{position}": narrow(found.value), f"allowance_{position}": total_allowance(found)}
        stored |= {f"{key}_{position}": data for key, data in _further_tests(found).items()}
    write_npz(folder / "tensors.npz", stored)


def _further_tests(expected: Expectation) -> dict[str, Data]:
    """What the script needs to show a fault that leaves every element within its allowance."""
    value, found = expected.value, dict[str, Data]()
    if expected.signed_zeros is not None:
        found["signed"] = np.broadcast_to(expected.signed_zeros, value.data.shape)
    if expected.twin is not None and (sharpness := compare("", narrow(value), expected).sharpness):
        with np.errstate(all="ignore"):
            found |= {
                "typical": typical_error(value.data, expected.twin, value.dtype),
                "sharpness": np.array(sharpness),
            }
    return found


def script_for(problem: Problem, loader: str) -> str:
    """`loader` is source that defines `load`."""
    checker = (CONVERTERS / "reproducer.py").read_text(encoding="utf-8").split("\n", 2)[2]
    runs = 10 * RUNS_OF_AN_UNSTEADY_CASE if problem.kind == "nondeterministic" else 1
    call = f"main(load, runs={runs}, status_on_error={2 if problem.judgement else 1})"
    return f'{loader}\n\n{checker}\n\nif __name__ == "__main__":\n    {call}\n'


def _bug_report(oracle: Oracle, case: Case, problem: Problem, finding: Finding, target: Target) -> str:
    """Whatever comes from the model is indented, which in Markdown makes it plain text."""
    symptoms = {
        "wrong": "gives a wrong result",
        "optimizer": "gives a wrong result when the graph is optimised",
        "nondeterministic": "gives different results from run to run",
        "crashed": "crashes or hangs",
    }
    operator = re.sub(r"[^\w+.]", "", finding.operator)[:80]
    environment = [f"{target.name} {target.version}", *(f"{k}={v}" for k, v in target.settings.items()), describe_cpu()]
    observed = [*(_observed(oracle, case, problem, target) or [finding.message]), finding.explanation]
    sections = {
        "What happens": observed,
        "Model": _listing(case),
        "Environment": environment + target.notes,
        "To reproduce": ["python reproduce.py"],
    }
    parts = [f"# {operator} {symptoms[finding.kind]}"]
    for title, lines in sections.items():
        parts += [f"## {title}", "\n".join(f"    {printable(line)}" for line in lines if line)]
    parts.append(
        "The script needs only the framework and NumPy, and exits with status 1 while the fault is there. "
        "`model.onnx` and `test_data_set_0` are in ONNX's test layout. The expected outputs were computed from the "
        f"ONNX specification in float64 by refinterp {refinterp.__version__}, and rounded once."
    )
    return "\n\n".join(parts) + "\n"


def _observed(oracle: Oracle, case: Case, problem: Problem, target: Target) -> list[str]:
    if problem.judgement is None:
        return []
    try:
        trace = {**case.feeds, **target.run_once(case.model, case.feeds, optimize=problem.as_shipped)}
    except TargetFailure:
        return []
    lines = []
    for comparison in (judgement.worst for judgement in judge(oracle, trace, case.model.outputs)):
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
