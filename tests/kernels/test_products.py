import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refinterp.oracle.kernels.cpu import CpuKernels
from refinterp.oracle.kernels.cpu.padding import padded
from refinterp.oracle.kernels.interface import Window
from tests.kernels.plain import assert_same_bits, chain, conv_element, layouts, normal, sample, taps

cpu = CpuKernels()
TYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]


def assert_product(a, b, absolute=False):
    """Every element is close to NumPy's, and a sample has the plain loop's very bits."""
    result = cpu.matmul(a, b, absolute=absolute)
    a, b = (np.abs(x.astype(float)) if absolute else x.astype(float) for x in (a, b))
    np.testing.assert_allclose(result, a @ b, rtol=1e-12, atol=1e-12, strict=True)
    a, b = (np.broadcast_to(x, result.shape[:-2] + x.shape[-2:]) for x in (a, b))
    for *batch, i, j in sample(result.shape, 12):
        assert result[(*batch, i, j)] == chain(zip(a[(*batch, i)], b[(*batch, ..., j)], strict=True))


def test_every_size_of_partial_tile():
    for rows in range(1, 11):
        for columns in range(1, 27):
            assert_product(normal(rows, 3), normal(3, columns))


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 700, 1100), (1, 256, 37), (7, 257, 49), (13, 600, 301), (130, 5, 2100), (300, 513, 1), (65, 256, 150)],
)
def test_sums_that_span_blocks(rows, depth, columns):
    assert_product(normal(rows, depth), normal(depth, columns))
    assert_product(normal(rows, depth), normal(columns, depth, dtype=np.float32).T, absolute=True)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("rows", [1, 9])
def test_stored_types_in_any_layout(dtype, rows):
    for a, b in zip(layouts(normal(rows, 21, dtype=dtype)), layouts(normal(21, 19, dtype=dtype)), strict=True):
        assert_product(a, b)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_value_is_widened_exactly(dtype):
    values = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(cpu.matmul(np.ones((2, 1)), values[None])[1], values.astype(float))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 5, 4), (4, 6)), ((5, 4), (3, 4, 6)), ((2, 1, 5, 4), (3, 4, 6)), ((2, 3, 1, 4), (2, 1, 4, 6)),
        ((0, 4), (4, 3)), ((3, 0), (0, 5)), ((1, 0), (0, 5)), ((3, 4), (4, 0)), ((0, 2, 3), (1, 3, 2)),
        ((2, 3, 0), (0, 2)),
    ],
)  # fmt: skip
def test_batches_and_empty_operands(left, right):
    for a, b in zip(layouts(normal(*left)), layouts(normal(*right)), strict=True):
        assert_product(a, b)


def test_infinity_and_nan_stay_in_their_row_and_column():
    a, b = np.ones((7, 5)), np.ones((5, 11))
    a[6, 2], b[1, 10] = np.inf, np.nan
    expected = np.full((7, 11), 5.0)
    expected[6], expected[:, 10] = np.inf, np.nan
    assert_same_bits(cpu.matmul(a, b), expected)
    assert_same_bits(cpu.matmul(np.ones((7, 5)), np.ones((5, 11))), np.full((7, 11), 5.0))


@st.composite
def windows(draw):
    """Any window is valid: it may start inside the input, or miss it altogether."""
    rank = draw(st.integers(1, 3))

    def per_axis(low, high):
        return tuple(draw(st.integers(low, high)) for _ in range(rank))

    largest = (40, 9, 4)[rank - 1]
    return per_axis(1, largest), Window(
        per_axis(1, 3), per_axis(1, 3), per_axis(1, 2), per_axis(-1, 3), per_axis(1, largest)
    )


@given(
    windows(),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([1, 2, 7]),
    st.booleans(),
    st.sampled_from(TYPES[:2]),
)
def test_conv(geometry, groups, channels, filters, biased, dtype):
    space, window = geometry
    x, w = (
        normal(2, groups * channels, *space, dtype=dtype),
        normal(groups * filters, channels, *window.kernel, dtype=dtype),
    )
    bias = normal(len(w)) if biased else None
    results = [cpu.conv(*pair, bias, window, groups) for pair in zip(layouts(x), layouts(w), strict=True)]
    for index in sample((2, len(w), *window.output), 30):
        assert {result[index] for result in results} == {conv_element(x, w, bias, window, groups, index)}
    magnitude = cpu.conv(np.abs(x), np.abs(w), np.abs(bias) if biased else None, window, groups)
    assert_same_bits(cpu.conv(x, w, bias, window, groups, absolute=True), magnitude)


@pytest.mark.parametrize(("channels", "filters", "groups"), [(40, 15, 1), (1, 6, 6), (35, 2, 2)])
def test_conv_that_spans_blocks(channels, filters, groups):
    x, w, bias = normal(1, channels * groups, 37, 35), normal(filters, channels, 3, 3), normal(filters)
    window = Window((3, 3), (1, 1), (1, 1), (1, 1), (37, 35))
    result = cpu.conv(x, w, bias, window, groups)
    for index in sample(result.shape, 30):
        assert result[index] == conv_element(x, w, bias, window, groups, index)


@pytest.mark.parametrize("dtype", TYPES[:4])
@pytest.mark.parametrize(("space", "before"), [((3001,), (2,)), ((67, 53), (1, -1)), ((5, 31, 23), (-1, 2, 1))])
def test_large_inputs_are_padded_as_numpy_does_it(dtype, space, before):
    rank, x = len(space), normal(2, 4, *space, dtype=dtype)
    window = Window((3,) * rank, (1,) * rank, (1,) * rank, before, space)
    whole = np.pad(x.astype(float), [(0, 0)] * 2 + [(3, 3)] * rank, constant_values=-np.inf)
    expected = whole[:, :, *(slice(3 - lead, 5 - lead + size) for lead, size in zip(before, space, strict=True))]
    for view in layouts(x):
        assert_same_bits(padded(view, window, -np.inf), expected)


def test_unfinished_sums_of_a_tall_product_fit_the_scratch_space():
    assert_product(normal(4001, 257), normal(257, 260))


def test_conv_of_nothing():
    window = Window((2,), (1,), (1,), (0,), (3,))
    assert cpu.conv(normal(0, 2, 4), normal(3, 2, 2), None, window, 1).shape == (0, 3, 3)
    assert_same_bits(
        cpu.conv(normal(1, 0, 4), normal(2, 0, 2), np.array([1.0, 2.0]), window, 1), [[[1.0] * 3, [2.0] * 3]]
    )


@given(windows())
def test_pool(geometry):
    space, window = geometry
    x = normal(2, 3, *space)
    x[1, 2].flat[0] = np.nan
    sums, peaks = np.zeros((2, 3, *window.output)), np.full((2, 3, *window.output), -np.inf)
    for position in np.ndindex(*window.output):
        for _, place in taps(space, window, position):
            sums[(..., *position)] += x[(..., *place)]
            peaks[(..., *position)] = np.maximum(peaks[(..., *position)], x[(..., *place)])
    for view in layouts(x):
        assert_same_bits(cpu.pool("sum", view, window), sums)
        assert_same_bits(cpu.pool("max", view, window), peaks)
