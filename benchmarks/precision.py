"""`refinterp precision` beside two other ways to choose the nodes to keep, on flan-t5-small's encoder.

python -m benchmarks.precision
"""

import bisect
import contextlib
import io
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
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
from refinterp.model.load import load_model
from refinterp.oracle import kernels
from scripts.fetch_models import fetch
from tests.loss.tools import loss_between, on_onnxruntime, on_reference, quantised, real_inputs

MODEL, FEEDS = fetch("t5-encoder"), real_inputs("t5-encoder")
RIGHT = on_onnxruntime(MODEL, FEEDS)
HEADER = ["", "Nodes kept", "Loss", "Time", "In oracle runs"]


def row(kept: int, loss: float, seconds: float | None = None, run: float = 1.0) -> list[str]:
    return [str(kept), f"{100 * loss:.3g}%", *([f"{seconds:.1f} s", f"{seconds / run:.0f}"] if seconds else ["", ""])]


def by_refinterp(**options: Any) -> tuple[refinterp.Result, float, float]:
    """The result, its time, and that of one warm oracle run. Each is the median of turns that alternate."""
    interpreter, times, runs = refinterp.Interpreter(MODEL), [], []
    [result] = refinterp.precision(MODEL, FEEDS, **options).results
    for _ in range(5):
        runs += [timed(lambda: interpreter.run(FEEDS)) for _ in range(9)]
        times.append(timed(lambda: refinterp.precision(MODEL, FEEDS, **options)))
    return result, statistics.median(times), statistics.median(runs)


def shortest(ranking: Sequence[str], loss_of: Callable[[Sequence[str]], float], limit: float) -> list[str]:
    """The row for the shortest start of the ranking that reaches the limit."""
    length = bisect.bisect_left(range(len(ranking)), True, key=lambda length: loss_of(ranking[:length]) <= limit)
    return row(length, loss_of(ranking[:length]))


def in_true_float16(model: Any, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    return list(refinterp.Interpreter(model, precision="declared").run(feeds).values())


def float16(folder: Path) -> None:
    result, seconds, run = by_refinterp(to="float16", output=folder / "mixed.onnx")
    loss = loss_between(on_reference(folder / "mixed.onnx", FEEDS), RIGHT)
    rows = {"**refinterp**": row(len(result.keep), loss, seconds, run), "local signal-to-noise": _by_local_noise()}
    rows["`auto_mixed_precision`"] = _by_bisection(run)
    print_table(["float16, within 1%", *HEADER[1:]], rows)


def _by_local_noise() -> list[str]:
    model = load_model(MODEL)
    sites = Sites(model, np.dtype(np.float16))
    with kernels.using(kernels.open_device("cpu")):
        sites.survey(FEEDS)
    units = {site.name: site for site in units_of(sites) if site.halved_outputs}
    exposed = expose(model, [site.node.outputs[0] for site in units.values()])
    values = dict(zip(exposed.outputs, on_onnxruntime(exposed.to_proto(), FEEDS), strict=True))

    def noise(name: str) -> float:
        """Of the node's result, or of an input if that is larger."""
        tensors = [values[each] for each in (*units[name].node.inputs, *units[name].node.outputs) if each in values]
        return max(loss_between([x.astype(np.float16)], [x]) if x.any() else 0.0 for x in tensors)

    def loss_of(kept: Sequence[str]) -> float:
        lowered = {site for site in units_of(sites) if site.name not in kept}
        return loss_between(in_true_float16(mixed_model(sites, lowered), FEEDS), RIGHT)

    return shortest(sorted(units, key=noise, reverse=True), loss_of, 0.01)


def _by_bisection(run: float) -> list[str]:
    model, convert = onnx.load(MODEL), auto_mixed_precision.float16.convert_float_to_float16
    own_casts = {node.name for node in model.graph.node if node.op_type == "Cast"}

    def with_casts_mended(model: onnx.ModelProto, **options: Any) -> onnx.ModelProto:
        """The converter leaves a model's own Casts to float32 as they are, and then this model doesn't load."""
        converted, lowered = convert(model, **options), own_casts - set(options["node_block_list"])
        for attribute in (a for node in converted.graph.node if node.name in lowered for a in node.attribute):
            if (attribute.name, attribute.i) == ("to", onnx.TensorProto.FLOAT):
                attribute.i = onnx.TensorProto.FLOAT16
        return converted

    mended, start = (
        mock.patch.object(auto_mixed_precision.float16, convert.__name__, with_casts_mended),
        time.perf_counter(),
    )
    with mended, contextlib.redirect_stdout(io.StringIO()) as printed:
        mixed = auto_mixed_precision.auto_convert_mixed_precision(
            model, FEEDS, lambda right, got: loss_between(got, right) <= 0.01, keep_io_types=True
        )
    seconds = time.perf_counter() - start
    kept = printed.getvalue().rpartition("Done:")[2].partition("]")[0].count("'") // 2
    return row(kept, loss_between(on_reference(load_model(mixed).to_proto(), FEEDS), RIGHT), seconds, run)


def int8(folder: Path) -> None:
    def excluding(kept: Sequence[str], name: str = "again.onnx") -> Path:
        return quantised(MODEL, folder / name, FEEDS, op_types_to_quantize=["MatMul"], nodes_to_exclude=list(kept))

    def loss_of(kept: Sequence[str]) -> float:
        return loss_between(on_onnxruntime(excluding(kept), FEEDS), RIGHT)

    other = excluding([], "int8.onnx")
    result, seconds, run = by_refinterp(against=other, within=0.1)
    rows = {"**refinterp**": row(len(result.keep), loss_of(result.keep), seconds, run)}
    rows["local signal-to-noise"] = shortest(_by_signal_to_noise(other, folder), loss_of, 0.1)
    print_table(["int8, within 10%", *HEADER[1:]], rows)


def _by_signal_to_noise(other: Path, folder: Path) -> list[str]:
    """The MatMuls, by the worst ratio that onnxruntime's debugging tool gives for a tensor that they read or write."""
    qdq_loss_debug.modify_model_output_intermediate_tensors(other, folder / "open.onnx")
    tensors = qdq_loss_debug.collect_activations(str(folder / "open.onnx"), [FEEDS])
    ratios = {
        name: qdq_loss_debug.compute_signal_to_quantization_noice_ratio(pair["pre_qdq"], pair["post_qdq"])
        for name, pair in qdq_loss_debug.create_activation_matching(tensors).items()
    }
    ratios |= qdq_loss_debug.compute_weight_error(qdq_loss_debug.create_weight_matching(str(MODEL), str(other)))
    products = [node for node in load_model(MODEL).nodes if node.op_type == "MatMul"]
    products.sort(key=lambda node: min(ratios[name] for name in (*node.inputs, *node.outputs) if name in ratios))
    return [node.name for node in products]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        int8(Path(scratch))
        float16(Path(scratch))
