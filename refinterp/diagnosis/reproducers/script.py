"""A reproducer's script, and the tensors that it reads."""

import numpy as np

from refinterp.diagnosis.problem import Problem
from refinterp.diagnosis.reproducers.smallest_case import RUNS_OF_AN_UNSTEADY_CASE
from refinterp.judge.compare import compare
from refinterp.judge.elements import total_allowance
from refinterp.judge.twin import typical_error
from refinterp.model.values import Data, narrow
from refinterp.oracle.allowances.expected import Expectation
from refinterp.targets.catalog import CONVERTERS


def tensors_for_script(names: list[str], series: list[list[Data]], expected: list[Expectation]) -> dict[str, Data]:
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


def script_for(problem: Problem, loader: str) -> str:
    """`loader` is source that defines `load`."""
    checker = (CONVERTERS / "reproducer.py").read_text(encoding="utf-8").split("\n", 2)[2]
    runs = 10 * RUNS_OF_AN_UNSTEADY_CASE if problem.kind == "nondeterministic" else 1
    call = f"main(load, runs={runs}, status_on_error={2 if problem.judgement and not problem.judgement.error else 1})"
    return f'{loader}\n\n{checker}\n\nif __name__ == "__main__":\n    {call}\n'
