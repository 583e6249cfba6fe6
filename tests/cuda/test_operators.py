"""The operators and random graphs of `conform`, with their inputs on the device, against the CPU."""

from itertools import count, islice
from random import Random

import numpy as np
import pytest

from refinterp import Interpreter
from refinterp.conform.generators import GENERATORS, generate
from refinterp.conform.graphs.growth import random_graph
from refinterp.model.values import leaves
from refinterp.oracle.kernels.cuda import runtime
from refinterp.oracle.kernels.cuda.resident import ResidentKernels
from refinterp.oracle.kernels.cuda.tensors import DeviceTensor

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu", "inputs_on_device")]

CASES = 1 if runtime.SIMULATED else 4


@pytest.fixture
def inputs_on_device(monkeypatch):
    """As if a kernel had made each input. Otherwise most of a lone node's NumPy calls would stay on the host."""
    adopt = ResidentKernels.adopt

    def to_device(self, x):
        x = adopt(self, x)
        return DeviceTensor(x.place.copy(), x.dtype) if type(x) is DeviceTensor and not self.holds(x) else x

    monkeypatch.setattr(ResidentKernels, "adopt", to_device)


def size_of(case):
    return sum(x.size for x in leaves([*case.feeds.values(), *case.model.weights.values()]))


def assert_agreement(model, feeds, **options):
    expected, got = (Interpreter(model, device, **options).run(feeds) for device in ("cpu", "cuda"))
    for ours, theirs in zip(leaves(list(got.values())), leaves(list(expected.values())), strict=True):
        assert type(ours) is np.ndarray and ours.flags.writeable
        if theirs.dtype == np.float64:  # the devices' exp and the like differ by a few ulps
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14 * scale, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("operator", GENERATORS)
def test_operator(operator):
    """The simulator is slow, so the cases are small ones, with floats if the operator takes any."""
    cases = [generate(operator, Random(seed)) for seed in range(6 * CASES)]

    def rank(case):
        has_floats = any(x.dtype.kind == "f" and x.size > 3 for x in leaves(list(case.feeds.values())))
        return not has_floats, size_of(case)

    for case in islice(sorted(cases, key=rank), CASES):
        assert_agreement(case.model, case.feeds)


@pytest.mark.parametrize("precision", ["float64", "declared"])
def test_random_graphs(precision):
    graphs = (random_graph(0, number) for number in count())
    for case in islice((case for case in graphs if size_of(case) <= 100 * CASES), 8 * CASES):
        assert_agreement(case.model, case.feeds, precision=precision)
