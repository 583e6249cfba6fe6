"""The product with a weight that stays packed."""

import tracemalloc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from refinterp.oracle.kernels import interface
from refinterp.oracle.kernels.cpu import CpuKernels
from refinterp.oracle.kernels.packed import Blocks
from tests.kernels.plain import assert_same_bits, chain, layouts, normal, sample

cpu = CpuKernels()
FORMS = {"plain": np.positive, "absolute": np.abs, "squared": np.square}


def blocks(rows, length, bits=4, size=32, dtype=np.float32):
    count = -(-length // size)
    codes = np.random.default_rng(0).integers(0, 256, (rows, count, size * bits // 8), np.uint8)
    return Blocks(codes, bits, normal(count, rows, dtype=dtype).T, normal(rows, count, dtype=dtype), length)


def widened(weight):
    matrix, size = np.empty(weight.shape), weight.codes.shape[2] * 8 // weight.bits
    for column in range(weight.length):
        block, place = divmod(column, size)
        byte, shift = divmod(place * weight.bits, 8)
        codes = weight.codes[:, block, byte].astype(int) // 2**shift % 2**weight.bits
        matrix[:, column] = (codes - weight.zeros[:, block].astype(float)) * weight.scales[:, block].astype(float)
    return matrix


def assert_product(a, weight, form="plain"):
    """It has the bits of the product with the whole matrix, and a sample has those of the plain loop."""
    result, matrix = cpu.packed_matmul(a, weight, form), FORMS[form](widened(weight))
    assert_same_bits(result, cpu.matmul(a, matrix.T))
    for i, j in sample(result.shape, 3):
        assert result[i, j] == chain(zip(a[i], matrix[j], strict=True))


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("size", "length"), [(16, 5), (32, 601), (512, 1030), (48, 600), (20, 60)])
def test_blocks_that_end_within_a_chunk_or_span_several(bits, form, size, length):
    assert_product(normal(3, length), blocks(37, length, bits, size), form)


def test_every_size_of_partial_tile():
    for rows in range(1, 11):
        for columns in (*range(1, 27), 97, 210):
            assert_product(normal(rows, 3), blocks(columns, 3))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_stored_types_in_any_layout(dtype):
    weight = blocks(19, 70, dtype=dtype)
    for a, codes, zeros, scales in zip(
        *map(layouts, (normal(3, 70), weight.codes, weight.zeros, weight.scales)), strict=True
    ):
        assert_product(a, replace(weight, codes=codes, zeros=zeros, scales=scales))
    assert_product(normal(3, 70), replace(weight, zeros=np.broadcast_to(np.float32(8), weight.scales.shape)))


@pytest.mark.parametrize(("height", "rows", "length"), [(0, 4, 32), (3, 0, 32), (3, 4, 0)])
def test_empty_operands(height, rows, length):
    assert_product(normal(height, length), blocks(rows, length))


def test_infinity_and_nan_stay_in_their_row_and_column():
    a, weight = normal(5, 40), blocks(9, 40)
    a[4, 39], weight.scales[8, 1] = np.inf, np.nan
    is_finite = np.isfinite(cpu.packed_matmul(a, weight, "plain"))
    assert is_finite[:4, :8].all() and not is_finite[4].any() and not is_finite[:, 8].any()


def test_the_size_of_a_panel_changes_no_bit(monkeypatch):
    monkeypatch.setattr(interface, "_PANEL", 200)
    assert_product(normal(3, 60), blocks(37, 60, size=20))


@pytest.mark.parametrize("size", [32, 20], ids=["in the kernel", "panel by panel"])
def test_the_weight_is_never_widened_whole(size):
    a, weight = normal(1, 2560), blocks(8192, 2560, size=size)
    cpu.packed_matmul(a, blocks(2, 2560, size=size), "plain")  # compiles
    tracemalloc.start()
    try:
        cpu.packed_matmul(a, weight, "plain")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8192 * 2560 * 8 / 4
