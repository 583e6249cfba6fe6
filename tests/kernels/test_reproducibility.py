import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from refinterp.oracle.kernels.cpu import host, threads
from tests.kernels.fingerprint import fingerprint


@pytest.fixture(scope="module")
def expected():
    return fingerprint()


def in_another_process(*arguments, **variables):
    command = [sys.executable, "-m", "tests.kernels.fingerprint", *arguments]
    return subprocess.check_output(
        command, env=os.environ | variables, cwd=Path(__file__).parents[2], text=True
    ).strip()


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_any_number_of_threads(expected, monkeypatch, count):
    monkeypatch.setattr(threads, "COUNT", count)
    assert {fingerprint() for _ in range(3)} == {expected}


def test_another_process(expected):
    assert in_another_process(NUMBA_NUM_THREADS="5") == expected


def test_callers_on_several_python_threads(expected, monkeypatch):
    monkeypatch.setattr(threads, "COUNT", 3)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: fingerprint(), range(16))) == {expected}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_after_helper_threads_started(expected, monkeypatch):
    monkeypatch.setattr(threads, "COUNT", 2)
    fingerprint()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fingerprint).get(60) == expected


@pytest.mark.slow
def test_the_most_basic_processor(expected):
    """On x86 that means two lanes, and FMA from the C library."""
    assert in_another_process(NUMBA_CPU_NAME="generic") == expected


@pytest.mark.slow
@pytest.mark.parametrize("tile", ["avx512f", "avx", "neon"])
def test_every_register_tile(expected, tile):
    """LLVM builds wide vectors from narrower ones, so any processor can run each tile."""
    assert in_another_process(tile) == expected


@pytest.mark.parametrize(
    ("features", "tile"), [("+avx,+avx2,+avx512f", "avx512f"), ("+avx,+avx2,-avx512f", "avx"), ("+neon,+sve", "neon")]
)
def test_the_tile_follows_the_features(monkeypatch, features, tile):
    monkeypatch.setenv("NUMBA_CPU_FEATURES", features)
    monkeypatch.setattr(host, "target", host.target.__wrapped__)
    assert host.tile.__wrapped__() == host.TILES[tile]
