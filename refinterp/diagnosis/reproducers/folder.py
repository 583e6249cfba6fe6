"""A folder that shows one fault to a framework's maintainers, with no need for refinterp."""

import itertools
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from refinterp.diagnosis.problem import Problem
from refinterp.diagnosis.reproducers.bug_report import bug_report
from refinterp.diagnosis.reproducers.smallest_case import RUNS_OF_AN_UNSTEADY_CASE, smallest_case
from refinterp.errors import BadInput
from refinterp.judge.case import Case
from refinterp.judge.compare import compare
from refinterp.judge.elements import total_allowance
from refinterp.judge.twin import typical_error
from refinterp.model.save import save_model
from refinterp.model.values import Data, narrow
from refinterp.oracle.allowances.expected import Expectation
from refinterp.results import Finding
from refinterp.targets.catalog import CONVERTERS
from refinterp.targets.interface import TargetFailure, TargetUnavailable
from refinterp.targets.runner import Runner
from refinterp.targets.scratch import Scratch
from refinterp.tensors.files import write_npz
from refinterp.tensors.layout import with_output_types, write_data_set


def with_reproducer(finding: Finding, problem: Problem, root: Path | None) -> tuple[Finding, list[str]]:
    """The finding with a new folder under `root`, if there is a root. Or else a note on why there is no folder."""
    runner = problem.runner
    if root is None or runner is None or not runner.target.can.runs or not finding.is_fault or not problem.nodes:
        return finding, []
    reason = "its script did not show the fault"
    try:
        if (case := smallest_case(problem, runner)) is not None:
            root.mkdir(parents=True, exist_ok=True)
            with Scratch(root) as scratch:  # so that a folder appears whole or not at all
                if _fill(new := scratch.folder / "new", runner.for_model(case.model), case, problem, finding):
                    return replace(finding, reproducer=str(new.rename(_new_folder(root, finding.nodes[0])))), []
    except TargetFailure:
        pass
    except OSError as error:
        reason = f"{root} can't be written: {error.strerror}"
    except (BadInput, TargetUnavailable) as error:  # the verdict is worth more than its reproducer
        reason = re.sub(r"/\.\w+\.partial/new", "", str(error))
    return finding, [f"no reproducer for {finding.nodes[0]}: {reason}"]


def _fill(folder: Path, runner: Runner, case: Case, problem: Problem, finding: Finding) -> bool:
    """Write the files, and tell whether the script shows the fault."""
    target, model = runner.target, runner.part(case.model.nodes, case.feeds, ())
    outcomes = runner.oracle.expect(case.model.nodes, case.feeds, model.outputs, sample=True)
    known = {name: found for outcome in outcomes for name, found in outcome.expected.items()}
    if not known.keys() >= set(model.outputs):
        return False
    inputs, expected = [case.feeds[name] for name in model.inputs], [known[name] for name in model.outputs]
    outputs = [narrow(found.value) for found in expected]
    standalone = target.standalone(with_output_types(model, outputs))
    save_model(standalone, folder / "model.onnx")
    write_data_set(folder / "test_data_set_0", standalone, inputs, outputs)
    series = [list(feeds.values()) for feeds in runner.earlier_feeds(model)]
    write_npz(folder / "tensors.npz", _for_script(list(standalone.inputs), [*series, inputs], expected))
    if finding.trigger and problem.feeds is not None:
        write_npz(folder / "inputs.npz", problem.feeds)
    loader = target.write_loader(model, folder, optimize=problem.needs_optimiser)
    (folder / "reproduce.py").write_text(_script(problem, loader), encoding="utf-8")
    (folder / "report.md").write_text(bug_report(runner, case, problem, finding), encoding="utf-8")
    status = target.run_script([str(folder / "reproduce.py")])
    return status == 1 or (problem.kind == "crashed" and status != 0)


def _new_folder(root: Path, name: str) -> Path:
    """Named after the node, as far as that is safe. An existing folder is never written to."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[-60:] or "node"
    for number in itertools.count(1):
        folder = root / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _for_script(names: list[str], series: list[list[Data]], expected: list[Expectation]) -> dict[str, Data]:
    """The tensors again, since the script can't count on the onnx package. The last of `series` shows the fault."""
    stored: dict[str, Data] = {"input_names": np.array(names, dtype=object), "earlier_runs": np.array(len(series) - 1)}
    for run, inputs in enumerate(series):
        prefix = "input" if inputs is series[-1] else f"earlier_{run}"
        stored |= {f"{prefix}_{position}": data for position, data in enumerate(inputs)}
    for position, found in enumerate(expected):
        stored |= {f"expected_{position}": narrow(found.value), f"allowance_{position}": total_allowance(found)}
        stored |= {f"{key}_{position}": data for key, data in _further_tests(found).items()}
    return stored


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


def _script(problem: Problem, loader: str) -> str:
    """`loader` is source that defines `load`."""
    checker = (CONVERTERS / "reproducer.py").read_text(encoding="utf-8").split("\n", 2)[2]
    runs = 10 * RUNS_OF_AN_UNSTEADY_CASE if problem.kind == "nondeterministic" else 1
    call = f"main(load, runs={runs}, status_on_error={2 if problem.judgement else 1})"
    return f'{loader}\n\n{checker}\n\nif __name__ == "__main__":\n    {call}\n'
