"""NumPy's functions on tensors that are on the device.

Each leaves the work to NumPy if no operand would have to be fetched, or if the types are not those of its kernel.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from refinterp.model.dtypes import FLOAT32, FLOAT64
from refinterp.oracle.kernels.cuda.buffers import Device, View
from refinterp.oracle.kernels.cuda.resident import ResidentKernels
from refinterp.oracle.kernels.cuda.scalars import ON_BOOLEANS, ON_FLOATS
from refinterp.oracle.kernels.cuda.tensors import BOOL, FUNCTIONS, DeviceTensor, view_on

_ARITHMETIC = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "div", np.sqrt: "sqrt"}
_SAME_ON_BOOLEANS = {np.invert: np.logical_not, np.bitwise_and: np.logical_and, np.bitwise_or: np.logical_or}


def _needs_device(operands: Sequence[Any]) -> bool:
    return any(type(x) is DeviceTensor and x.is_only_on_device for x in operands)


def _common_type(operands: Sequence[Any]) -> np.dtype | None:
    if not all(isinstance(x, np.ndarray | np.generic | int | float) for x in operands):
        return None
    return np.result_type(*(getattr(x, "dtype", x) for x in operands))


def _operand(device: Device, x: Any, dtype: np.dtype) -> tuple[View, np.dtype]:
    return view_on(device, x if type(x) is DeviceTensor else np.asarray(x, dtype)), dtype


def _ufunc(name: str, takes: np.dtype, gives: np.dtype, device: Device, *operands: Any, **options: Any) -> Any:
    if options or not _needs_device(operands) or _common_type(operands) is not takes:
        return NotImplemented
    kernel = f"unary {name}" if len(operands) == 1 else f"binary {name}"
    return DeviceTensor(device.map(kernel, *(_operand(device, x, takes) for x in operands), dtype=gives))


def _where(device: Device, condition: Any, *choices: Any) -> Any:
    if not choices or not _needs_device([condition, *choices]):
        return NotImplemented
    if _common_type([condition]) is not BOOL or _common_type(choices) is not FLOAT64:
        return NotImplemented
    operands = _operand(device, condition, BOOL), *(_operand(device, x, FLOAT64) for x in choices)
    return DeviceTensor(device.map("where", *operands))


def _concatenate(device: Device, parts: Any, axis: int | None = 0, **options: Any) -> Any:
    if options or axis is None or not _needs_device(parts) or not all(isinstance(x, np.ndarray) for x in parts):
        return NotImplemented
    dtype, axis = parts[0].dtype, normalize_axis_index(axis, parts[0].ndim)
    kinds = {(x.dtype, x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}
    if len(kinds) > 1 or dtype not in (FLOAT64, FLOAT32, BOOL):
        return NotImplemented
    ends = list(accumulate(x.shape[axis] for x in parts))
    result = device.empty((*parts[0].shape[:axis], ends[-1], *parts[0].shape[axis + 1 :]), dtype)
    for x, end in zip(parts, ends, strict=True):
        target = result.array[*[slice(None)] * axis, end - x.shape[axis] : end]
        result.seen_as(target).fill(view_on(device, x))
    return DeviceTensor(result)


def _tile(device: Device, x: Any, counts: Any) -> Any:
    if not _needs_device([x]) or np.shape(counts) != (x.ndim,):
        return NotImplemented
    pairs = [(int(count), length) for count, length in zip(counts, x.shape, strict=True)]
    repeated = np.broadcast_to(np.expand_dims(x, tuple(range(0, 2 * x.ndim, 2))), [n for pair in pairs for n in pair])
    return repeated.reshape([count * length for count, length in pairs])


def _quantifier(name: Literal["max", "min"], device: Device, x: Any, axis: Any = None, **options: Any) -> Any:
    """`any` is a maximum, and `all` a minimum."""
    if not _needs_device([x]) or x.dtype != BOOL or options.keys() - {"keepdims"}:
        return NotImplemented
    if axis is None and not options:
        witnesses = x if name == "max" else ~x
        found, place = device.view_of(np.array(False)).copy(), witnesses.place
        device.launch("any", x.size, found.data(), place.data(), place.layout(), x.size)
        return found.fetched()[()] == (name == "max")
    axes = tuple(sorted(normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)))
    result = ResidentKernels(device).reduce(name, x.astype(FLOAT64), axes) > 0
    return result if options.get("keepdims") else result.squeeze(axes)


FUNCTIONS.update({np.where: _where, np.concatenate: _concatenate, np.tile: _tile})
FUNCTIONS.update({np.any: partial(_quantifier, "max"), np.all: partial(_quantifier, "min")})
for _function, _name in _ARITHMETIC.items():
    FUNCTIONS[_function] = partial(_ufunc, _name, FLOAT64, FLOAT64)
for _function in ON_FLOATS:
    _gives = _function.resolve_dtypes((*[FLOAT64] * _function.nin, None))[-1]
    FUNCTIONS[_function] = partial(_ufunc, _function.__name__, FLOAT64, _gives)
for _function in ON_BOOLEANS:
    FUNCTIONS[_function] = partial(_ufunc, _function.__name__, BOOL, BOOL)
for _function, _same in _SAME_ON_BOOLEANS.items():
    FUNCTIONS[_function] = FUNCTIONS[_same]
