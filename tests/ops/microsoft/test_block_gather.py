"""GatherBlockQuantized, against a Gather from the whole dequantised table."""

import ml_dtypes
import numpy as np
import pytest

from refinterp.errors import InvalidNode
from tests.ops.microsoft.block_loops import codes, dequantised, pack, scales
from tests.ops.microsoft.nodes import assert_sharp, vendor_node, vendor_result

GATHER = "GatherBlockQuantized"
INDICES = np.array([[2, 0], [-1, 2]])


def table(values, factors, zeros, axis, size):
    zeros = np.broadcast_to(zeros, factors.shape)
    moved = (np.moveaxis(x, axis, -1) for x in (values, factors, zeros))
    return np.moveaxis(dequantised(*moved, np.arange(values.shape[axis]) // size), -1, axis)


def assert_equal(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_packed_bytes(bits, has_zeros, dtype):
    values, factors, zeros = codes(5, 2, 40, bits=bits), scales(5, 2, 3, dtype=dtype), codes(5, 2, 3, bits=bits)
    inputs = pack(values, bits), INDICES, factors, pack(zeros, bits) if has_zeros else None
    attributes = {"bits": bits, "block_size": 16, "quantize_axis": -1}
    expected = table(values, factors, zeros if has_zeros else 2 ** (bits - 1), 2, 16)[INDICES]
    assert_equal(vendor_result(GATHER, *inputs, **attributes), expected)
    assert_sharp(*vendor_node(GATHER, *inputs, **attributes))


@pytest.mark.parametrize(("dtype", "lowest"), [(ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (-1, 0), (0, -3)])
def test_four_bit_types_along_any_axes(dtype, lowest, has_zeros, gather_axis, quantize_axis):
    blocks = [20, 35, 3]
    values, indices = codes(*blocks, bits=4) + lowest, INDICES.astype(np.int32)
    blocks[quantize_axis] = -(-blocks[quantize_axis] // 16)
    factors, zeros = scales(*blocks), codes(*blocks, bits=4) + lowest
    inputs = values.astype(dtype), indices, factors, zeros.astype(dtype) if has_zeros else None
    y = vendor_result(GATHER, *inputs, gather_axis=gather_axis, quantize_axis=quantize_axis, block_size=16, opset=21)
    assert_equal(y, table(values, factors, zeros * has_zeros, quantize_axis, 16).take(indices, gather_axis))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float4_e2m1fn])
@pytest.mark.parametrize(("size", "shape"), [(16, (5, 2)), (16, (1, 2)), (0, (5, 1)), (0, (1, 1))])
def test_float_codes_may_share_their_scales(dtype, size, shape):
    values, factors = np.array([-6, -1.5, 0, 0.5, 1, 2, 3, 4])[codes(5, 32, bits=3)], scales(*shape)
    y = vendor_result(GATHER, values.astype(dtype), INDICES, factors, block_size=size, opset=23)
    assert_equal(y, table(values, np.broadcast_to(factors, (5, shape[1])), 0, 1, size or 32)[INDICES])


def test_the_default_is_rows_in_blocks_of_128_with_zeros_for_an_index_out_of_range():
    values, factors = codes(3, 256, bits=4), scales(3, 2)
    inputs = pack(values, 4), np.array([3, -3, -4]), factors
    assert_equal(vendor_result(GATHER, *inputs), np.outer([0, 1, 0], table(values, factors, 8, 1, 128)[0]))
    assert_equal(vendor_result(GATHER, inputs[0], np.array(1), factors), table(values, factors, 8, 1, 128)[1])
    assert_sharp(*vendor_node(GATHER, *inputs))


@pytest.mark.parametrize(
    ("parameters", "attributes", "words"),
    [
        ([scales(3, 1)], {}, "scales must have shape"),
        ([scales(3, 2), np.zeros((3, 2), np.uint8)], {}, "zero_points must have shape"),
        ([scales(3, 2), scales(3, 1)], {}, "can't have zero points"),
        ([scales(3, 2)], {"gather_axis": 1}, "gather_axis must be 0"),
        ([scales(3, 2)], {"quantize_axis": 2}, "axis"),
        ([scales(3, 1)], {"block_size": 0}, "power of two"),
    ],
)
def test_invalid_nodes(parameters, attributes, words):
    with pytest.raises(InvalidNode, match=words):
        vendor_result(GATHER, np.zeros((3, 16), np.uint8), INDICES, *parameters, **{"block_size": 16} | attributes)
