"""A whole check beside `allclose`, and the checks that have more to do beside a plain one."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx

from benchmarks.allclose import every_tensor
from benchmarks.commands import Command, check, costs
from benchmarks.timing import print_table
from benchmarks.workloads import TITLES, Workload, real
from scripts.fetch_models import fetch

_FAULTY = "/encoder/layer.2/intermediate/dense/MatMul"


def checks(folder: Path) -> None:
    columns = []
    for workload in (real(name, folder) for name in TITLES):
        script = Command([sys.executable, "-m", "benchmarks.allclose", *workload])
        found = costs({"onnxruntime, onnx.reference and `allclose`": script, "`refinterp check`": check(workload)})
        theirs, ours = (cost.seconds for cost in found.values())
        columns.append({label: str(cost) for label, cost in found.items()} | {"their ratio": f"{ours / theirs:.2f}"})
    print_table(["", *TITLES.values()], {label: [column[label] for column in columns] for label in columns[0]})


def faults(folder: Path) -> None:
    minilm = real("minilm", folder)

    def planted(**faults: list[str]) -> Command:
        option = f"faults={json.dumps(faults)}"
        return check(minilm, "--target", "backend:tests.planted", "--option", option, status=int(bool(faults)))

    def recorded(*, is_whole: bool, is_wrong: bool) -> Command:
        path = folder / f"recording-{is_whole}-{is_wrong}.npz"
        _record(minilm, path, is_whole, is_wrong)
        return check(minilm, "--target", f"recorded:{path}", status=int(is_wrong))

    pairs = {
        "in int8, and in float32": (check(minilm._replace(model=fetch("minilm-int8"))), check(minilm)),
        "with a wrong node, and without": (planted(wrong=[_FAULTY]), planted()),
        "with a wrong fusion, and without": (planted(fused=[_FAULTY]), planted()),
        **{
            f"a wrong recording of {what}, and a right one": tuple(
                recorded(is_whole=is_whole, is_wrong=is_wrong) for is_wrong in (True, False)
            )
            for what, is_whole in (("the outputs", False), ("every tensor", True))
        },
    }
    rows = {}
    for label, pair in pairs.items():
        first, second = (cost.seconds for cost in costs(dict(zip("12", pair, strict=True)), rounds=3).values())
        rows[label] = [f"{first:.2f} s and {second:.2f} s", f"{first / second:.2f}"]
    print_table(["`refinterp check` of MiniLM", "Times", "Their ratio"], rows)


def _record(workload: Workload, path: Path, is_whole: bool, is_wrong: bool) -> None:
    """A wrong one has Tanh for Erf, which no explanation fits, so that the search for one goes to its end."""
    model = onnx.load(workload.model)
    outputs = [output.name for output in model.graph.output]
    for node in model.graph.node:
        if is_wrong and node.op_type == "Erf":
            node.op_type = "Tanh"
    tensors = every_tensor(model, dict(np.load(workload.feeds)))
    np.savez(path, allow_pickle=False, **(tensors if is_whole else {name: tensors[name] for name in outputs}))
