"""Between NumPy's arrays and torch's tensors. As in torch's exports, a complex tensor is an array of pairs."""

from typing import Any, Dict

import numpy as np
import torch


def to_array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value, np.float32 if isinstance(value, float) else None)
    tensor = value.detach().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    name = str(tensor.dtype).partition(".")[2]
    if not _is_foreign(name):
        return tensor.numpy()
    import ml_dtypes

    return tensor.view(_BITS[tensor.itemsize]).numpy().view(getattr(ml_dtypes, name))


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A contiguous copy."""
    array = np.array(array, order="C")
    if not _is_foreign(array.dtype.name):
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def _is_foreign(dtype: str) -> bool:
    return dtype.startswith(("bfloat", "float8"))


_BITS: Dict[int, torch.dtype] = {1: torch.int8, 2: torch.int16}


def layout_of(example: Any) -> Any:
    """What `laid_out` needs: "number", "complex", or the axes from the largest stride to the smallest."""
    if not isinstance(example, torch.Tensor):
        return "number"
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in example.stride()]
    axes = list(range(example.dim()))
    return "complex" if example.is_complex() else axes if None in strides else sorted(axes, key=lambda n: -strides[n])


def laid_out(tensor: torch.Tensor, layout: Any) -> Any:
    """As the program has it. A later `view` may fail with the axes in another order, and kernels are picked by it."""
    if layout == "number":
        return tensor.item()
    if layout == "complex":
        return torch.view_as_complex(tensor)
    if len(layout) != tensor.dim():
        return tensor
    return torch.empty_permuted(tensor.shape, layout, dtype=tensor.dtype).copy_(tensor)
