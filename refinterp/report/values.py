"""A short summary of a model's outputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from refinterp.model.dtypes import STRING, type_name
from refinterp.model.values import Data, Tensor
from refinterp.text import NAME_LIMIT, aligned, count, printable

_OUTPUTS = 12
_ELEMENTS = 6


def summarise(values: Mapping[str, Data], notes: Sequence[str]) -> str:
    rows = [(printable(name, NAME_LIMIT), *_describe(data)) for name, data in list(values.items())[:_OUTPUTS]]
    lines = aligned(rows)
    if len(values) > _OUTPUTS:
        lines.append(f"... and {count(len(values) - _OUTPUTS, 'more output')}")
    return "\n".join(printable(line, 300) for line in [*lines, *[""] * bool(notes), *notes])


def _describe(data: Data) -> tuple[str, str]:
    if isinstance(data, np.ndarray):
        return f"{type_name(data.dtype)}[{','.join(map(str, data.shape))}]", _elements(data)
    if data is None:
        return "optional", "empty"
    return "sequence" if isinstance(data, list) else "map", count(len(data), "item")


def _elements(tensor: Tensor) -> str:
    if tensor.size <= _ELEMENTS or tensor.dtype == STRING or tensor.dtype.kind == "c":
        return " ".join(map(_element, tensor.flat[:_ELEMENTS].tolist())) + " ..." * (tensor.size > _ELEMENTS)
    finite = tensor[np.isfinite(tensor)]
    parts = [f"{tensor.size - finite.size:,} not finite"] * (finite.size < tensor.size)
    if finite.size:
        mean = (finite.astype(np.float64) / finite.size).sum()
        parts[:0] = f"min {_element(finite.min().item())}", f"mean {mean:.6g}", f"max {_element(finite.max().item())}"
    return "  ".join(parts)


def _element(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float | complex) else printable(repr(value), 24)
