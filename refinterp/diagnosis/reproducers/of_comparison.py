"""The reproducer of a fault that a comparison found: the converted nodes, between the original's tensors."""

from pathlib import Path

import numpy as np

from refinterp.diagnosis.problem import Problem, shown_by
from refinterp.diagnosis.reproducers.bug_report import comparison_report
from refinterp.diagnosis.reproducers.script import script_for, tensors_for_script
from refinterp.judge.case import cut_out
from refinterp.model.extract import ancestors
from refinterp.model.save import save_model
from refinterp.model.values import Data, Typed, leaves, narrow, outline, typed, widen
from refinterp.oracle.allowances.expected import Expectation
from refinterp.results import Finding
from refinterp.targets import open_target
from refinterp.tensors.files import write_npz
from refinterp.tensors.layout import with_output_types, write_data_set


def fill_for_comparison(folder: Path, problem: Problem, finding: Finding) -> bool:
    """Write the files, and tell whether the script shows the fault. It runs the nodes on onnxruntime."""
    whole, [name] = problem.oracle.model, shown_by(problem)
    computed = {each for each, node in whole.producers.items() if node.op_type == "Constant"}
    case = cut_out(whole, ancestors(whole, [name], problem.trace.keys() - computed), problem.trace, [name])
    [outcome] = problem.oracle.expect(case.model.nodes, case.feeds, [name], sample=True)
    original, own = problem.trace[name], outcome.expected.get(name)
    model = with_output_types(case.model, [narrow(own.value) if own else original])
    inputs = [case.feeds[each] for each in model.inputs]
    save_model(model, folder / "model.onnx")
    write_data_set(folder / "test_data_set_0", model, inputs, [original])
    write_npz(folder / "tensors.npz", tensors_for_script(list(model.inputs), [inputs], [_around(original, own)]))
    if finding.trigger and problem.feeds is not None:
        write_npz(folder / "inputs.npz", problem.feeds)
    (folder / "report.md").write_text(comparison_report(case, problem, finding), encoding="utf-8")
    with open_target("onnxruntime") as target:
        loader = target.write_loader(model, folder, optimize=False)
        (folder / "reproduce.py").write_text(script_for(problem, loader), encoding="utf-8")
        return target.run_script([str(folder / "reproduce.py")]) == 1


def _around(original: Data, own: Expectation | None) -> Expectation:
    """The original's tensor, with the room for rounding that the nodes have. An open element has none."""
    value = Typed(widen(original), typed(original).dtype)
    if own is None or outline(own.value.data) != outline(original) or own.value.dtype != value.dtype:
        return Expectation(value, [0.0] * len(leaves(original)))
    return Expectation(value, [np.nan_to_num(limit, posinf=0) for limit in own.limits], twin=own.twin)
