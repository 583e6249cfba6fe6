"""`refinterp precision` beside two other ways to choose the nodes to keep.

python -m benchmarks.precision
"""

import bisect
import contextlib
import io
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Collection, Container, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import refinterp  # isort: skip  (it switches onnxruntime's telemetry off)

import numpy as np
import onnx
from onnxconverter_common import auto_mixed_precision
from onnxruntime.quantization import qdq_loss_debug

from benchmarks.timing import print_table, timed
from refinterp.loss.half.simulation import units_of
from refinterp.loss.half.sites import Sites
from refinterp.loss.half.writer import mixed_model
from refinterp.model.extract import expose
from refinterp.model.graph import Model
from refinterp.model.load import load_model
from refinterp.oracle import kernels
from scripts.fetch_models import fetch
from tests.loss.tools import loss_between, on_onnxruntime, on_reference, quantised, real_inputs

HEADER = ["Nodes kept", "of them MatMuls", "Loss", "Time", "In oracle runs"]
PATIENCE = 120
"""Seconds after which `auto_mixed_precision` is stopped if it has not found one node to lower."""


class Subject:
    def __init__(self, name: str, folder: Path) -> None:
        self.path, self.feeds, self.folder = fetch(name), real_inputs(name), folder
        self.right, self.model = on_onnxruntime(self.path, self.feeds), load_model(self.path)
        self.sites = Sites(self.model, np.dtype(np.float16))
        with kernels.using(kernels.open_device("cpu")):
            self.sites.survey(self.feeds)

    def row(self, kept: Collection[str], outputs: list[np.ndarray], seconds: float = 0.0) -> list[str]:
        interpreter = refinterp.Interpreter(self.model)
        run = statistics.median(timed(lambda: interpreter.run(self.feeds)) for _ in range(41))
        times = [f"{seconds:.1f} s", f"{seconds / run:,.0f}"] if seconds else ["", ""]
        products = sum(node.op_type == "MatMul" and node.name in kept for node in self.model.nodes)
        return [str(len(kept)), str(products), f"{100 * loss_between(outputs, self.right):.3g}%", *times]

    def by_refinterp(self, **options: Any) -> tuple[Sequence[str], float]:
        [result] = refinterp.precision(self.path, self.feeds, **options).results
        times = [timed(lambda: refinterp.precision(self.path, self.feeds, **options)) for _ in range(5)]
        return result.keep, statistics.median(times)

    def shortest(self, ranking: list[str], run: Callable[[list[str]], list[np.ndarray]], limit: float) -> list[str]:
        """The row for the shortest start of the ranking that reaches the limit."""

        def reaches(length: int) -> bool:
            return bool(loss_between(run(ranking[:length]), self.right) <= limit)

        length = bisect.bisect_left(range(len(ranking)), True, key=reaches)
        return self.row(ranking[:length], run(ranking[:length]))

    def mixed(self, kept: Container[str]) -> Model:
        return mixed_model(self.sites, {site for site in units_of(self.sites) if site.name not in kept})

    def in_float16(self, within: float) -> dict[str, list[str]]:
        keep, seconds = self.by_refinterp(to="float16", within=within, output=self.folder / "mixed.onnx")
        ours = self.row(keep, on_reference(self.folder / "mixed.onnx", self.feeds), seconds)
        noise = self.shortest(_by_local_noise(self), lambda kept: truly(self.mixed(kept), self.feeds), within)
        return {"**refinterp**": ours, "local signal-to-noise": noise}


def truly(model: Model, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    """In true float16, and sooner than onnx.reference."""
    return list(refinterp.Interpreter(model, precision="declared").run(feeds).values())


def _by_local_noise(subject: Subject) -> list[str]:
    """The nodes, by the worst ratio of a tensor that they read or write."""
    units = {site.name: site.node for site in units_of(subject.sites) if site.halved_outputs}
    exposed = expose(subject.model, [node.outputs[0] for node in units.values()])
    values = zip(exposed.outputs, on_onnxruntime(exposed.to_proto(), subject.feeds), strict=True)
    noise = {name: loss_between([x.astype(np.float16)], [x]) for name, x in values if x.any()}
    return sorted(units, key=lambda name: -max(noise.get(x, 0.0) for x in (*units[name].reads, *units[name].writes)))


def by_bisection(subject: Subject, within: float, *, is_helped: bool = False) -> tuple[list[str], float]:
    """The row and the loss. Where it `is_helped`, it gets refinterp's converter and true float16 to try its sets on."""
    model, tool, start = onnx.load(subject.path), auto_mixed_precision, time.perf_counter()
    convert, run, passes, kept = tool.float16.convert_float_to_float16, tool.get_tensor_values_using_ort, [], set[str]()
    casts = {node.name for node in model.graph.node if node.op_type == "Cast"}

    def converted(model: onnx.ModelProto, node_block_list: list[str], **options: Any) -> onnx.ModelProto | Model:
        """Its converter leaves a model's own Casts to float32 as they are, and then the model doesn't load."""
        kept.clear()
        kept.update(node_block_list)
        if is_helped:
            return subject.mixed(kept)
        result, lowered = convert(model, node_block_list=node_block_list, **options), casts - kept
        for attribute in (a for node in result.graph.node if node.name in lowered for a in node.attribute):
            if (attribute.name, attribute.i) == ("to", onnx.TensorProto.FLOAT):
                attribute.i = onnx.TensorProto.FLOAT16
        return result

    def tried(model: onnx.ModelProto | Model, *arguments: Any) -> Any:
        return truly(model, *arguments) if isinstance(model, Model) else run(model, *arguments)

    def is_valid(right: list[np.ndarray], got: list[np.ndarray]) -> bool:
        passes.append(bool(loss_between(got, right) <= within))
        if not any(passes[1:]) and time.perf_counter() - start > PATIENCE:
            raise TimeoutError
        return passes[-1]

    try:
        with (
            mock.patch.object(tool.float16, convert.__name__, converted),
            mock.patch.object(tool, run.__name__, tried),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            mixed = tool.auto_convert_mixed_precision(model, subject.feeds, is_valid, keep_io_types=True)
    except TimeoutError:
        return [f"no set passed in {len(passes) - 1} tries", "", "", f"over {PATIENCE} s", ""], np.inf
    seconds, outputs = time.perf_counter() - start, on_reference(load_model(mixed).to_proto(), subject.feeds)
    return subject.row(kept, outputs, seconds), loss_between(outputs, subject.right)


def t5_in_float16(subject: Subject) -> None:
    rows = subject.in_float16(0.01) | {"`auto_mixed_precision`": by_bisection(subject, 0.01)[0]}
    for within in 0.01, 0.0015:
        rows[f"the same, helped, within {within:.2%}"] = by_bisection(subject, within, is_helped=True)[0]
    print_table(["T5 in float16, within 1%", *HEADER], rows)


def minilm_in_float16(subject: Subject) -> None:
    """The others must reach the loss that `auto_mixed_precision` gets."""
    theirs, loss = by_bisection(subject, 0.001, is_helped=True)
    print_table(["MiniLM in float16", *HEADER], subject.in_float16(loss) | {"`auto_mixed_precision`, helped": theirs})


def t5_in_int8(subject: Subject) -> None:
    def excluding(kept: Sequence[str], name: str = "again.onnx") -> Path:
        options = {"op_types_to_quantize": ["MatMul"], "nodes_to_exclude": list(kept)}
        return quantised(subject.path, subject.folder / name, subject.feeds, **options)

    def run(kept: Sequence[str]) -> list[np.ndarray]:
        return on_onnxruntime(excluding(kept), subject.feeds)

    keep, seconds = subject.by_refinterp(against=(other := excluding([], "int8.onnx")), within=0.1)
    ours = subject.row(keep, run(keep), seconds)
    noise = subject.shortest(_by_signal_to_noise(subject, other), run, 0.1)
    print_table(["T5 in int8, within 10%", *HEADER], {"**refinterp**": ours, "local signal-to-noise": noise})


def _by_signal_to_noise(subject: Subject, other: Path) -> list[str]:
    """The MatMuls, by the worst ratio that onnxruntime's debugging tool gives for a tensor that they read or write."""
    qdq_loss_debug.modify_model_output_intermediate_tensors(other, subject.folder / "open.onnx")
    tensors = qdq_loss_debug.collect_activations(str(subject.folder / "open.onnx"), [subject.feeds])
    ratios = {
        name: qdq_loss_debug.compute_signal_to_quantization_noice_ratio(pair["pre_qdq"], pair["post_qdq"])
        for name, pair in qdq_loss_debug.create_activation_matching(tensors).items()
    }
    ratios |= qdq_loss_debug.compute_weight_error(qdq_loss_debug.create_weight_matching(str(subject.path), str(other)))
    products = [node for node in subject.model.nodes if node.op_type == "MatMul"]
    products.sort(key=lambda node: min(ratios[name] for name in (*node.inputs, *node.outputs) if name in ratios))
    return [node.name for node in products]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        t5_in_int8(t5 := Subject("t5-encoder", Path(scratch)))
        t5_in_float16(t5)
        minilm_in_float16(Subject("minilm", Path(scratch)))
