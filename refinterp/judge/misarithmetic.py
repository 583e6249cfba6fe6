"""Faulty arithmetic: a factor, an offset, saturation, or a lower precision than the declared one."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from refinterp.judge.case import Case
from refinterp.judge.misreadings import Misreading
from refinterp.model.dtypes import FLOAT32, is_float, is_representable, precision, round_to
from refinterp.model.lowering import Format, Lowering
from refinterp.model.values import Tensor, Trace, tensors_in

_STORED: tuple[Format, ...] = ("float32", "float16", "bfloat16")


def of_results(name: str, got: Tensor, expected: Tensor) -> Iterator[tuple[Misreading, Tensor]]:
    """Each with its prediction. Any value is some multiple of any other, so these need several to mean anything."""
    if np.count_nonzero(np.unique(expected.flat[:4096])) < 3:
        return

    def then(text: str, op_type: str, operand: float, function: np.ufunc) -> tuple[Misreading, Tensor]:
        constant = np.asarray(operand).astype(expected.dtype)  # the oracle takes float64 beside any float type
        return Misreading(text, lambda case: case.followed_by(name, op_type, constant)), function(expected, constant)

    x, y = (np.nan_to_num(np.asarray(a, np.float64), posinf=0, neginf=0) for a in (expected, got))
    factor, offset = (x * y).sum() / (x * x).sum(), (y - x).mean()
    for digits in (3, 5, 7):
        short_factor, short_offset = float(f"{factor:.{digits}g}"), float(f"{offset:.{digits}g}")
        if np.isfinite(factor) and np.isfinite(offset):
            if short_factor != 1:
                yield then(f"its result were multiplied by {short_factor:.7g}", "Mul", short_factor, np.multiply)
            if short_offset != 0:
                yield then(f"{short_offset:.7g} were added to its result", "Add", short_offset, np.add)
    if np.count_nonzero(expected > got.max()) > 1 and got.min() < got.max():
        yield then(f"its result saturated at {got.max():g}", "Min", got.max(), np.minimum)
    if np.count_nonzero(expected < got.min()) > 1 and got.min() < got.max():
        yield then(f"its result saturated at {got.min():g}", "Max", got.min(), np.maximum)


def lower_precisions(case: Case) -> Iterator[Misreading]:
    """The operands were rounded, and the rest was done in the declared type."""
    types = {x.dtype for x in tensors_in(list(case.tensors.values()))}
    for format_ in _STORED:
        lower = Lowering(format_, "").dtype
        if any(is_float(dtype) and precision(dtype).unit < precision(lower).unit for dtype in types):
            yield Misreading(f"computed in {format_}", partial(_through, is_float, partial(round_to, dtype=lower)))
    if FLOAT32 in types:
        for half_step in (0x1000, 0):  # libraries round to the nearest, and the hardware by itself truncates
            yield Misreading("computed in TF32", partial(_through, FLOAT32.__eq__, partial(_to_tf32, half_step)))
    for lower in (np.dtype(np.int32), FLOAT32) if any(map(_is_wide_integer, types)) else ():
        change = partial(_through, _is_wide_integer, partial(np.asarray, dtype=lower))
        yield Misreading(f"its integers passed through {lower.name}", change)


def lower_storage(got: Trace) -> Iterator[Misreading]:
    """Everything was kept in a narrower type. That shows in the results, whose last digits are all zero."""
    results = list(tensors_in(list(got.values())))
    for format_ in reversed(_STORED):
        lowering = Lowering(format_, "")
        is_narrower = all(lowering.working_type(x.dtype, has_products=False) is not None for x in results)
        if is_narrower and all(is_representable(x, lowering.dtype).all() for x in results):
            yield Misreading(f"computed in {format_}", lambda case: case, lowering)


def _is_wide_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize >= 4


def _through(applies: Callable[[np.dtype], bool], narrowed: Callable[[Tensor], Tensor], case: Case) -> Case:
    tensors = {name: x for name, x in case.tensors.items() if isinstance(x, np.ndarray) and applies(x.dtype)}
    return case.with_tensors({name: np.asarray(narrowed(x)).astype(x.dtype) for name, x in tensors.items()})


def _to_tf32(half_step: int, x: Tensor) -> Tensor:
    """Float32's exponent, with 10 bits of mantissa."""
    bits = np.asarray((x.view(np.uint32) + np.uint32(half_step)) & np.uint32(0xFFFFE000))
    return np.where(np.isfinite(x), bits.view(FLOAT32), x)
