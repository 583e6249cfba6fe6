"""Float64 arithmetic on the active device. Operators import this package as `k`.

Integers never reach a device: where a function accepts them, they stay exact and wrap around as NumPy's do.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from refinterp.errors import BadInput, InvalidNode
from refinterp.model import work
from refinterp.model.dtypes import FLOAT64, is_float
from refinterp.model.limits import require_size
from refinterp.model.values import Resident, Tensor
from refinterp.oracle.kernels import forks, integers
from refinterp.oracle.kernels.interface import Binary, Kernels, Reduction, Unary, Window
from refinterp.oracle.kernels.packed import Form, Packed

Operand: TypeAlias = Tensor | float

_WITH_DTYPE = (np.ndarray, np.generic)
_active: ContextVar[Kernels] = ContextVar("kernels")


def open_device(name: str) -> Kernels:
    """New kernels for "cpu" or "cuda". They may keep packed copies of weights for as long as they live."""
    if name == "cpu":
        with forks.postponed:
            from refinterp.oracle.kernels.cpu import CpuKernels

        return CpuKernels()
    if name == "cuda":
        from refinterp.oracle.kernels.cuda import CudaKernels

        return CudaKernels()
    raise BadInput(f"unknown device {name!r}; choose cpu or cuda")


@contextmanager
def using(kernels: Kernels) -> Iterator[None]:
    """Infinities and NaN are ordinary results here, so NumPy's warnings about them are off."""
    token = _active.set(kernels)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _active.reset(token)


def active() -> Kernels:
    return _active.get()


def _float64(x: Operand) -> Tensor:
    return x.astype(FLOAT64) if isinstance(x, Resident) else np.asarray(x, FLOAT64)  # type: ignore[union-attr]


def _is_exact(x: Operand) -> bool:
    return not is_float(x.dtype) if isinstance(x, _WITH_DTYPE) else isinstance(x, int)


def _unary(name: Unary) -> Callable[[Operand], Tensor]:
    return lambda x: active().unary(name, _float64(x))


def _binary(name: Binary, on_integers: np.ufunc | None = None) -> Callable[[Operand, Operand], Tensor]:
    def apply(a: Operand, b: Operand) -> Tensor:
        if type(a) is type(b) is np.ndarray and a.dtype is b.dtype is FLOAT64:  # nearly always
            return active().binary(name, a, b)
        if on_integers is not None and _is_exact(a) and _is_exact(b):
            return np.asarray(on_integers(a, b))
        return active().binary(name, _float64(a), _float64(b))

    return apply


exp, expm1, log, log1p, sqrt = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p"), _unary("sqrt")
sigmoid, erf, erfc = _unary("sigmoid"), _unary("erf"), _unary("erfc")
sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
asin, acos, atan = _unary("asin"), _unary("acos"), _unary("atan")
sinh, cosh, tanh = _unary("sinh"), _unary("cosh"), _unary("tanh")
asinh, acosh, atanh = _unary("asinh"), _unary("acosh"), _unary("atanh")
add, sub, mul = _binary("add", np.add), _binary("sub", np.subtract), _binary("mul", np.multiply)
maximum, minimum = _binary("max", np.maximum), _binary("min", np.minimum)
div, power = _binary("div"), _binary("pow")

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _axes(x: Tensor, axes: int | Iterable[int] | None) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(x.ndim))
    return _ascending(tuple(map(int, axes)) if isinstance(axes, Iterable) else (axes,), x.ndim)


@lru_cache(maxsize=1024)
def _ascending(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return tuple(sorted(np.lib.array_utils.normalize_axis_tuple(axes, rank)))


def reduce(name: Reduction, x: Tensor, axes: int | Iterable[int] | None = None, *, keepdims: bool = True) -> Tensor:
    over = _axes(x, axes)
    if _is_exact(x):
        result = np.asarray(_UFUNCS[name].reduce(x, over, dtype=x.dtype, keepdims=True))
    else:
        result = active().reduce(name, _float64(x), over)
    return result if keepdims else result.squeeze(over)


def accumulate(name: Literal["sum", "prod"], x: Tensor, axis: int) -> Tensor:
    if _is_exact(x):
        return _UFUNCS[name].accumulate(x, axis, dtype=x.dtype)
    return active().accumulate(name, _float64(x), _axes(x, axis)[0])


def matmul(a: Tensor, b: Tensor, *, absolute: bool = False) -> Tensor:
    """Both of rank 2 or more. Floats may be in their stored type."""
    if a.shape[-1] != b.shape[-2]:
        raise InvalidNode(f"can't multiply shapes {list(a.shape)} and {list(b.shape)}")
    batch = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    products = math.prod(batch) * a.shape[-2] * a.shape[-1] * b.shape[-1]
    if _is_exact(a) and _is_exact(b):
        work.spend(work.VISIT * products)
        return integers.matmul(a, b)
    work.spend(products)
    return active().matmul(a, b, absolute=absolute)


def packed_matmul(a: Tensor, weight: Packed, form: Form = "plain") -> Tensor:
    """The rows of `a`, along its last axis, by the transposed weight. `form` leaves `a` as it is."""
    count, length = weight.shape
    if a.shape[-1:] != (length,):
        raise InvalidNode(f"can't multiply shapes {list(a.shape)} and {[length, count]}")
    require_size(shape := (*a.shape[:-1], count))
    rows = _float64(a).reshape(math.prod(a.shape[:-1]), length)
    work.spend(len(rows) * count * length)
    return active().packed_matmul(rows, weight, form).reshape(shape)


def through_int8(x: Tensor, block: int) -> Tensor:
    return active().through_int8(_float64(x), block)


def conv(x: Tensor, w: Tensor, bias: Tensor | None, window: Window, groups: int, *, absolute: bool = False) -> Tensor:
    """Kernels don't check bounds, so the shapes are checked here."""
    fits = x.ndim == w.ndim and w.shape[2:] == window.kernel and groups > 0
    if not fits or x.shape[1] != w.shape[1] * groups or w.shape[0] % groups:
        raise InvalidNode(f"input {list(x.shape)} and weights {list(w.shape)} don't fit in {groups} group(s)")
    if bias is not None and bias.shape != w.shape[:1]:
        raise InvalidNode(f"bias {list(bias.shape)} doesn't fit weights {list(w.shape)}")
    work.spend(len(x) * w.size * math.prod(window.output) * (work.VISIT if len(w) < 4 * groups else 1))  # else a GEMM
    return active().conv(x, w, None if bias is None else _float64(bias), window, groups, absolute=absolute)


def pool(name: Literal["sum", "max"], x: Tensor, window: Window) -> Tensor:
    if x.ndim != len(window.kernel) + 2:
        raise InvalidNode(f"input {list(x.shape)} doesn't fit kernel {list(window.kernel)}")
    window = window.trimmed(x.shape[2:])
    work.spend(work.VISIT * math.prod((*x.shape[:2], *window.output, *window.kernel)))
    return active().pool(name, _float64(x), window)


def softmax(x: Tensor, axis: int) -> Tensor:
    return active().softmax(_float64(x), _axes(x, axis)[0])


def standardize(x: Tensor, axes: Iterable[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    return active().standardize(_float64(x), _axes(x, axes), epsilon)


def affine(x: Tensor, scale: Operand, shift: Operand) -> Tensor:
    return active().affine(_float64(x), _float64(scale), _float64(shift))


def amend(y: Tensor, where: Tensor, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return active().amend(y, where, function, x)


def surround(x: Tensor, shape: Sequence[int], place: tuple[slice, ...], fill: Any) -> Tensor:
    return active().surround(x, tuple(shape), place, fill)
