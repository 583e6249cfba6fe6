"""A folder that shows one fault to a framework's maintainers, with no need for refinterp."""

import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from refinterp.diagnosis.problem import Problem
from refinterp.diagnosis.reproducers.bug_report import bug_report
from refinterp.diagnosis.reproducers.of_comparison import fill_for_comparison
from refinterp.diagnosis.reproducers.script import script_for, tensors_for_script
from refinterp.diagnosis.reproducers.smallest_case import smallest_case
from refinterp.errors import BadInput
from refinterp.judge.case import Case
from refinterp.model.save import save_model
from refinterp.model.values import narrow
from refinterp.results import Finding
from refinterp.targets.interface import TargetFailure, TargetUnavailable
from refinterp.targets.runner import Runner
from refinterp.targets.scratch import Scratch
from refinterp.tensors.files import write_npz
from refinterp.tensors.layout import with_output_types, write_data_set


def with_reproducer(finding: Finding, problem: Problem, root: Path | None) -> tuple[Finding, list[str]]:
    """The finding with a new folder under `root`, if there is a root. Or else a note on why there is no folder."""
    runner = problem.runner
    can_run = problem.kind == "conversion" if runner is None else runner.target.can.runs
    if root is None or not can_run or not finding.is_fault or not problem.nodes:
        return finding, []
    reason = "its script did not show the fault"
    try:
        if (fill := _filler(problem)) is not None:
            root.mkdir(parents=True, exist_ok=True)
            with Scratch(root) as scratch:  # so that a folder appears whole or not at all
                if fill(new := scratch.folder / "new", problem, finding):
                    return replace(finding, reproducer=str(new.rename(_new_folder(root, finding.nodes[0])))), []
    except TargetFailure:
        pass
    except OSError as error:
        reason = f"{root} can't be written: {error.strerror}"
    except (BadInput, TargetUnavailable) as error:  # the verdict is worth more than its reproducer
        reason = re.sub(r"/\.\w+\.partial/new", "", str(error))
    return finding, [f"no reproducer for {finding.nodes[0]}: {reason}"]


def _filler(problem: Problem) -> Callable[[Path, Problem, Finding], bool] | None:
    """Only a comparison finds a fault with no target."""
    if problem.runner is None:
        return fill_for_comparison
    case = smallest_case(problem, problem.runner)
    return None if case is None else partial(_fill, problem.runner.for_model(case.model), case)


def _fill(runner: Runner, case: Case, folder: Path, problem: Problem, finding: Finding) -> bool:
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
    write_npz(folder / "tensors.npz", tensors_for_script(list(standalone.inputs), [*series, inputs], expected))
    if finding.trigger and problem.feeds is not None:
        write_npz(folder / "inputs.npz", problem.feeds)
    loader = target.write_loader(model, folder, optimize=problem.needs_optimiser)
    (folder / "reproduce.py").write_text(script_for(problem, loader), encoding="utf-8")
    (folder / "report.md").write_text(bug_report(runner, case, problem, finding, loader), encoding="utf-8")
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
