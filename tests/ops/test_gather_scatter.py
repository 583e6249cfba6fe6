"""Gathers and scatters against plain loops."""

import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from refinterp.errors import InvalidNode
from tests.models import evaluate, normal, single_node
from tests.ops.statuses import runtime_outputs, verdicts

shapes = st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple)
index_shapes = st.lists(st.integers(0, 3), max_size=2).map(tuple)
generators = st.integers(0, 2**32).map(np.random.default_rng)
REDUCTIONS = {"add": sum, "mul": math.prod, "max": max, "min": min, "mean": lambda group: sum(group) / len(group)}


def tuples_into(sizes, shape, rng):
    return rng.integers(-np.array(sizes, int), sizes, (*shape, len(sizes)))


def element_indices(shape, axis, rng):
    """Any length along the axis, and no longer than the data along the others."""
    lengths = [rng.integers(1, size + 1) for size in shape]
    lengths[axis] = rng.integers(0, 7)
    return rng.integers(-shape[axis], shape[axis], lengths)


def replaced(position, axis, index):
    return tuple(index if at == axis % len(position) else value for at, value in enumerate(position))


@given(shapes, index_shapes, generators, st.sampled_from([1, 11, 13]))
def test_gather(shape, index_shape, rng, opset):
    data, axis = normal(*shape), int(rng.integers(len(shape)))
    indices = rng.integers(-shape[axis], shape[axis], index_shape)
    expected = np.empty(shape[:axis] + index_shape + shape[axis + 1 :])
    for at in np.ndindex(expected.shape):
        end = axis + indices.ndim
        expected[at] = data[*at[:axis], indices[at[axis:end]], *at[end:]]
    assert_array_equal(evaluate("Gather", data, indices, axis=axis - len(shape), opset=opset), expected, strict=True)


@given(shapes, generators)
def test_gather_elements(shape, rng):
    data, axis = normal(*shape), int(rng.integers(-len(shape), len(shape)))
    indices = element_indices(shape, axis, rng)
    expected = np.reshape([data[replaced(at, axis, i)] for at, i in np.ndenumerate(indices)], indices.shape)
    assert_array_equal(evaluate("GatherElements", data, indices, axis=axis), expected)


@given(shapes, index_shapes, generators)
def test_gather_nd(shape, index_shape, rng):
    data, batch = normal(*shape), int(rng.integers(len(shape)))
    end = rng.integers(batch, len(shape)) + 1
    indices = tuples_into(shape[batch:end], shape[:batch] + index_shape, rng)
    expected = np.empty(indices.shape[:-1] + shape[end:])
    for at in np.ndindex(indices.shape[:-1]):
        expected[at] = data[*at[:batch], *indices[at]]
    assert_array_equal(evaluate("GatherND", data, indices, batch_dims=batch), expected, strict=True)


def scattered(data, writes, reduction):
    groups = defaultdict(list)
    for at, value in writes:
        groups[tuple(np.mod(at, data.shape))].append(float(value))
    result = data.astype(float)
    for at, group in groups.items():
        result[at] = REDUCTIONS[reduction]([result[at], *group])
    return result


@given(shapes, generators, st.sampled_from(list(REDUCTIONS)))
def test_scatter_elements(shape, rng, reduction):
    data, axis = normal(*shape), int(rng.integers(-len(shape), len(shape)))
    indices = element_indices(shape, axis, rng)
    updates = normal(*indices.shape, seed=1)
    writes = [(replaced(at, axis, index), updates[at]) for at, index in np.ndenumerate(indices)]
    result = evaluate("ScatterElements", data, indices, updates, axis=axis, reduction=reduction, opset=29)
    assert_allclose(result, scattered(data, writes, reduction), rtol=1e-14)


@given(shapes, index_shapes, generators, st.sampled_from(list(REDUCTIONS)))
def test_scatter_nd(shape, index_shape, rng, reduction):
    data, depth = normal(*shape), rng.integers(len(shape) + 1)
    indices, updates = tuples_into(shape[:depth], index_shape, rng), normal(*index_shape, *shape[depth:], seed=1)
    rank = len(index_shape)
    writes = [((*indices[at[:rank]], *at[rank:]), value) for at, value in np.ndenumerate(updates)]
    result = evaluate("ScatterND", data, indices, updates, reduction=reduction, opset=29)
    assert_allclose(result, scattered(data, writes, reduction), rtol=1e-14)


def test_integer_mean_rounds_down_without_overflow():
    data, updates = np.array([127, -1], np.int8), np.array([127, 126, -2], np.int8)
    assert evaluate("ScatterElements", data, [0, 0, 1], updates, reduction="mean", opset=29).tolist() == [126, -2]


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize("op_type", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_index_out_of_range_is_an_error(op_type, index):
    indices, updates = [[index]] if op_type.endswith("ND") else [index], [normal(1)] * op_type.startswith("Scatter")
    with pytest.raises(InvalidNode, match="out of bounds"):
        evaluate(op_type, normal(3), indices, *updates)


def test_an_unknown_reduction_is_an_error():
    with pytest.raises(InvalidNode, match="'median' is not defined"):
        evaluate("ScatterElements", normal(3), [0], normal(1), reduction="median")


def test_only_the_element_written_twice_is_open():
    model, feeds = single_node("ScatterElements", np.array([1, 2, 3]), [0, -3, 1], [7, 8, 9])
    results = [verdicts(model, feeds, {"y0": np.array(y)}) for y in ([7, 9, 3], [8, 9, 3], [8, 2, 3], [8, 9, 4])]
    assert results == [{"right"}, {"right"}, {"wrong"}, {"wrong"}]


@pytest.mark.parametrize("reduction", ["add", "mul", "max"])
def test_allowance_admits_onnxruntime_and_catches_a_scale_error(reduction):
    indices = np.random.default_rng(0).integers(0, 40, (2000, 1))
    model, feeds = single_node("ScatterND", normal(50, 4), indices, 1 + normal(2000, 4) / 4, reduction=reduction)
    outputs = runtime_outputs(model, feeds)
    assert verdicts(model, feeds, outputs) == {"right"}
    outputs["y0"][:40] *= 1.001
    assert verdicts(model, feeds, outputs) == {"wrong"}
