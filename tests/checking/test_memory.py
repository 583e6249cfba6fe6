"""What a check gives back once it is done with it."""

import mmap
import sys

import numpy as np
import onnx
import psutil
import pytest

import refinterp
from benchmarks.decoder import Sizes, write_decoder
from refinterp.checking import nodes, subject
from refinterp.model import pages
from refinterp.model.load import load_model
from refinterp.targets import open_target
from refinterp.targets.onnx_target import OnnxSession
from tests.models import make_model, node, normal

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is resident of each map")


def resident(ending):
    """The bytes that this process has in memory of the mapped files whose names hold `ending`."""
    return sum(area.rss for area in psutil.Process().memory_maps() if ending in area.path)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(pages, "SMALLEST_RELEASED", 0)


@on_linux
def test_the_weights_leave_this_process_while_a_target_loads_them(tmp_path, eager):
    x, w = normal(1, 1000), normal(1000, 1000)
    proto = make_model([node("MatMul", "x,w", "y")], {"x": x}, weights={"w": w})
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, location="released.bin")
    model = load_model(tmp_path / "model.onnx")
    np.testing.assert_array_equal(model.weights["w"], w)
    assert resident("released.bin") >= w.nbytes
    with open_target("onnxruntime") as target, target.load(model, optimize=False):
        assert resident("released.bin") == 0
    np.testing.assert_array_equal(model.weights["w"], w)


def test_what_was_written_to_a_private_map_is_kept(tmp_path, eager):
    (tmp_path / "zeros").write_bytes(bytes(mmap.PAGESIZE))
    array = np.memmap(tmp_path / "zeros", mode="c")
    array[:] = 7
    pages.release_pages([array])
    assert (array == 7).all()


@on_linux
def test_only_the_part_that_is_being_judged_is_in_memory(monkeypatch, eager):
    x, judge_trace, before = normal(512, 512), nodes.judge_trace, []
    chain = [node("Neg", f"t{index}", f"t{index + 1}") for index in range(6)]

    def watched(*arguments):
        before.append(resident(".tensors"))
        return judge_trace(*arguments)

    monkeypatch.setenv("REFINTERP_TRACE_BYTES", str(x.nbytes))
    monkeypatch.setattr(nodes, "judge_trace", watched)
    assert refinterp.check(make_model(chain, {"t0": x}), inputs={"t0": x}).verdict == "pass"
    assert len(before) == 6 and max(before) - before[0] <= x.nbytes  # the next part's input has been read again


@pytest.mark.parametrize(("weights", "parts"), [("aaaa", [4]), ("abcd", [2, 2])])
def test_a_part_counts_each_of_its_weights_once(monkeypatch, weights, parts):
    x, judge_trace, judged = normal(1, 64), nodes.judge_trace, []
    chain = [node("MatMul", f"t{index},{name}", f"t{index + 1}") for index, name in enumerate(weights)]
    model = make_model(chain, {"t0": x}, weights={name: normal(64, 64, seed=ord(name)) for name in weights})
    monkeypatch.setenv("REFINTERP_TRACE_BYTES", "40000")
    monkeypatch.setattr(nodes, "judge_trace", lambda *given: judged.append(len(given[2])) or judge_trace(*given))
    assert refinterp.check(model, inputs={"t0": x}).verdict == "pass"
    assert judged == parts


@pytest.mark.parametrize(("budget", "order"), [(1 << 30, "survey load survey"), (1000, "survey survey load")])
def test_the_oracle_does_not_run_beside_the_load_of_weights_that_exceed_the_budget(monkeypatch, budget, order):
    x, survey, prepare, begun = normal(1, 64), subject.survey, OnnxSession.prepare, []
    model = make_model([node("MatMul", "x,w", "y")], {"x": x}, weights={"w": normal(64, 64)})
    monkeypatch.setenv("REFINTERP_TRACE_BYTES", str(budget))
    monkeypatch.setattr(subject, "survey", lambda *given: begun.append("survey") or survey(*given))
    monkeypatch.setattr(OnnxSession, "prepare", lambda session: begun.append("load") or prepare(session))
    assert refinterp.check(model, inputs={"x": x}).verdict == "pass"
    assert begun[:3] == order.split()


@on_linux
def test_a_worker_gives_back_the_memory_of_a_closed_session(tmp_path):
    size = write_decoder(tmp_path / "model.onnx", Sizes.of(6e7))
    model = load_model(tmp_path / "model.onnx")
    with open_target("onnxruntime") as target:
        target.description()
        folder = str(target.worker.scratch.folder)
        [worker] = (p for p in psutil.Process().children() if {"-u", folder} <= set(p.cmdline()))
        idle = worker.memory_info().rss
        with target.load(model, optimize=True):
            assert worker.memory_info().rss > idle + size / 2
        assert worker.memory_info().rss < idle + size / 2


def test_a_decoder_of_the_benchmark_passes(tmp_path):
    write_decoder(tmp_path / "model.onnx", Sizes.of(1e6))
    [result] = refinterp.check(tmp_path / "model.onnx").results
    assert (result.verdict, result.judged) == ("pass", result.total)
