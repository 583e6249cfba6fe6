"""Gathering from a table that is quantised in blocks. Only the slices that are asked for are widened."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import is_float
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.elementwise import basic_arithmetic
from refinterp.oracle.kernels.packed import unpack
from refinterp.oracle.ops.microsoft.block_weights import bytes_for, require_block_size, require_codes
from refinterp.oracle.ops.microsoft.schemas import vendor
from refinterp.oracle.ops.quantization import real
from refinterp.oracle.registry import Stored


def _require_parameters(data: Tensor, scales: Tensor, zeros: Tensor | None, blocks: tuple[int, ...], bits: int) -> None:
    """`blocks` is the shape that has one element for each block. Float codes may share scales along any axis."""
    choices = [(size, 1) if is_float(data.dtype) else (size,) for size in blocks]
    if scales.ndim != data.ndim or any(size not in sizes for size, sizes in zip(scales.shape, choices, strict=True)):
        raise InvalidNode(f"scales must have shape {list(blocks)}, not {list(scales.shape)}")
    if zeros is None:
        return
    if is_float(data.dtype) or zeros.dtype != data.dtype:
        raise InvalidNode(f"data of type {data.dtype} can't have zero points of type {zeros.dtype}")
    if zeros.shape != (shape := (*blocks[:-1], bytes_for(blocks[-1], bits))):
        raise InvalidNode(f"zero_points must have shape {list(shape)}, not {list(zeros.shape)}")


@vendor("GatherBlockQuantized", allowance=basic_arithmetic, like=2)
def gather_block_quantized(
    data: Stored,
    indices: Tensor,
    scales: Stored,
    zero_points: Stored | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    """Gather, then DequantizeLinear. Uint8 data is packed along its last axis. An index out of range gives zeros."""
    axis, along = (normalize_axis_index(x, data.ndim) for x in (gather_axis, quantize_axis))
    is_packed = data.dtype == np.uint8
    if is_packed:
        require_codes("data", data, bits)
    if is_packed and (axis != 0 or (bits < 8 and along == 0)):
        raise InvalidNode("with uint8 data gather_axis must be 0, and below 8 bits quantize_axis must differ from it")
    shape = (*data.shape[:-1], data.shape[-1] * (8 // bits if is_packed else 1))
    if block_size or not is_float(data.dtype):
        require_block_size(block_size)
    size = block_size or max(shape[along], 1)
    blocks = (*shape[:along], -(-shape[along] // size), *shape[along + 1 :])
    _require_parameters(data, scales, zero_points, blocks, bits if is_packed else 8)
    require_size(result_shape := (*shape[:axis], *indices.shape, *shape[axis + 1 :]))

    flat = indices.reshape(-1)
    is_valid = (flat >= -shape[axis]) & (flat < shape[axis])
    chosen = flat[is_valid].astype(np.intp) % max(shape[axis], 1)

    def gathered(x: Tensor, at: Tensor, count: int) -> Tensor:
        some = x[(slice(None),) * axis + (at,)]
        return real(unpack(some, bits)[..., :count] if x.dtype == np.uint8 and bits < 8 else some)

    def parameter(x: Tensor) -> Tensor:
        x = np.broadcast_to(x, blocks) if is_float(data.dtype) else x
        if along == axis:
            return gathered(x, chosen // size, blocks[-1])
        return gathered(x, chosen, blocks[-1]).take(np.arange(shape[along]) // size, along)

    zeros = parameter(zero_points) if zero_points is not None else 2.0 ** (bits - 1) * is_packed
    y = np.zeros((*shape[:axis], flat.size, *shape[axis + 1 :]))
    y[*[slice(None)] * axis, is_valid] = k.mul(k.sub(gathered(data, chosen, shape[-1]), zeros), parameter(scales))
    return y.reshape(result_shape)
