"""Records every tensor that PyTorch computes, in float64, without changing the model.

Each operator runs twice: as the model asked, which gives the types and the layouts, and on float64 *shadows* of its
operands, which gives the values. A shadow belongs to a storage, so views and operators in place need no special care.
What does not depend on the inputs stays in its own type, as when an exporter folds it.
"""

from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from .places import Place
from .tensors import to_array

_WIDE = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64),
    torch.complex64: torch.complex128,
}
_CASTS = ("aten::_to_copy", "aten::copy_", "aten::copy")


class _Storage:
    def __init__(self) -> None:
        self.depends_on_inputs = False
        self.shadow: Optional[torch.Tensor] = None
        self.dtype: Optional[torch.dtype] = None
        """The type that the shadow stands for."""
        self.records: Dict[Tuple[Any, ...], int] = {}
        """The views that were recorded since it was last written."""
        self.writers: List[int] = []


class Recorder(TorchDispatchMode):
    """A record has the `dtype`, the `place` and the `parents` of a tensor. It has its `data`, or else a `shape` for the
    data of the record that it is the `same` as."""

    supports_higher_order_operators = True

    def __init__(self, place_of: Callable[[Any], Place]) -> None:
        super().__init__()
        self.records: List[Dict[str, Any]] = []
        self.is_exact = True
        self._place_of, self._storages = place_of, WeakIdKeyDictionary()

    def given(self, tensor: torch.Tensor) -> int:
        """Record an input, before the mode is entered."""
        self._storage(tensor).depends_on_inputs = True
        return self._written(tensor, None, [])

    def result(self, tensor: torch.Tensor) -> int:
        with _disable_current_modes():
            known = self._read(tensor)
            return self._record(tensor, None, []) if known is None else known

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, operands = kwargs or {}, _tensors_in((args, kwargs))
        parents = [number for number in map(self._read, operands) if number is not None]
        is_view = getattr(func, "is_view", False)
        is_of_data = [self._storage(x).depends_on_inputs for x in operands]
        needs_shadows = not is_view and any(flag and x.dtype in _WIDE for x, flag in zip(operands, is_of_data))
        shadowed = self._shadowed(func, args, kwargs) if needs_shadows else None
        real = func(*args, **kwargs)
        results = _tensors_in(real)
        is_wide = bool(results) and shadowed is not None and self._run_wide(func, shadowed, operands, results)
        self.is_exact &= is_wide or not needs_shadows or not results
        place = self._place_of(func) if results and (parents or not operands) else None
        for tensor in results:
            storage = self._storage(tensor)
            storage.depends_on_inputs |= any(is_of_data)
            if not is_view and not is_wide and storage.shadow is not None:
                self._shadow(tensor).copy_(tensor)
            if place and is_view:
                self._record(tensor, place, parents, operands[0])
            elif place:
                self._written(tensor, place, parents)
        return real

    def _storage(self, tensor: torch.Tensor) -> _Storage:
        return self._storages.setdefault(tensor.untyped_storage(), _Storage())

    def _shadow(self, tensor: torch.Tensor) -> torch.Tensor:
        storage, memory, wide = self._storage(tensor), tensor.untyped_storage(), _WIDE.get(tensor.dtype)
        if wide is None:
            return tensor
        if storage.shadow is None or storage.shadow.numel() * storage.dtype.itemsize != memory.nbytes():  # type: ignore[union-attr]
            storage.shadow, storage.dtype = tensor.new_empty(0).set_(memory).to(wide), tensor.dtype
        if storage.dtype != tensor.dtype and {storage.dtype, tensor.dtype} != {torch.float32, torch.complex64}:
            return tensor.to(wide)  # the same bits, read as another type
        view = storage.shadow.view(wide).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return view.conj() if tensor.is_conj() else torch._neg_view(view) if tensor.is_neg() else view

    def _shadowed(self, func: Any, args: Sequence[Any], kwargs: Dict[str, Any]) -> Any:
        """The arguments for float64, or None for an operator that can't run a second time."""
        if not hasattr(func, "_schema") or torch.Tag.nondeterministic_seeded in func.tags:
            return None

        def widened(argument: Any, value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return [widened(argument, item) for item in value]
            if isinstance(value, torch.Tensor):
                return self._shadow(value) if value.dtype in _WIDE or not func._schema.is_mutable else value.clone()
            if isinstance(value, float) and "float" not in str(argument.type):
                return torch.tensor(value, dtype=torch.float32).item()  # as the kernel and the export both round it
            return _WIDE.get(value, value) if isinstance(value, torch.dtype) else value

        arguments = {argument.name: argument for argument in func._schema.arguments}
        return list(map(widened, arguments.values(), args)), {k: widened(arguments[k], v) for k, v in kwargs.items()}

    def _run_wide(self, func: Any, shadowed: Any, operands: List[torch.Tensor], results: List[torch.Tensor]) -> bool:
        """Give the results the values from float64, if the operator has the same meaning there."""
        try:
            wide = _tensors_in(func(*shadowed[0], **shadowed[1]))
        except (RuntimeError, NotImplementedError, TypeError):
            return False
        if len(wide) != len(results) or not all(map(_stands_for, wide, results)):
            return False
        is_cast = func._schema.name in _CASTS and operands[-1].dtype != results[0].dtype
        for value, tensor in zip(wide, results):
            tensor.copy_(value)
            if tensor.dtype in _WIDE:
                self._shadow(tensor).copy_(tensor if is_cast else value)
        return True

    def _read(self, tensor: torch.Tensor) -> Optional[int]:
        """Its record. A tensor that was changed through a view gets one now. None for weights."""
        storage = self._storage(tensor)
        if _geometry(tensor) not in storage.records and storage.writers:
            self._record(tensor, self.records[storage.writers[-1]]["place"], storage.writers)
        return storage.records.get(_geometry(tensor))

    def _written(self, tensor: torch.Tensor, place: Optional[Place], parents: List[int]) -> int:
        storage = self._storage(tensor)
        storage.records.clear()
        storage.writers = [*storage.writers[-8:], self._record(tensor, place, parents)]
        return storage.writers[-1]

    def _record(self, tensor: torch.Tensor, place: Any, parents: List[int], base: Optional[torch.Tensor] = None) -> int:
        storage = self._storage(tensor)
        if _geometry(tensor) in storage.records:
            return storage.records[_geometry(tensor)]
        dtype = to_array(tensor.new_empty(0, device="cpu")).dtype.name
        record: Dict[str, Any] = {"dtype": dtype, "place": place, "parents": list(parents)}
        if base is not None and _geometry(base) in storage.records and _is_reshaped(tensor, base):
            record.update(same=storage.records[_geometry(base)], shape=list(tensor.shape))
        else:
            record["data"] = np.array(to_array((tensor if storage.shadow is None else self._shadow(tensor)).cpu()))
        storage.records[_geometry(tensor)] = len(self.records)
        self.records.append(record)
        return len(self.records) - 1


def _tensors_in(values: Any) -> List[torch.Tensor]:
    return [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor) and x.layout == torch.strided]


def _geometry(tensor: torch.Tensor) -> Tuple[Any, ...]:
    return (
        tuple(tensor.shape),
        tensor.stride(),
        tensor.storage_offset(),
        tensor.dtype,
        tensor.is_conj(),
        tensor.is_neg(),
    )


def _is_reshaped(view: torch.Tensor, base: torch.Tensor) -> bool:
    is_whole = view.numel() == base.numel() and view.dtype == base.dtype and not view.is_complex()
    return is_whole and view.is_contiguous() and base.is_contiguous()


def _stands_for(wide: torch.Tensor, real: torch.Tensor) -> bool:
    """Not where the type's range is part of the operator's meaning, as for `nan_to_num`."""
    if wide.shape != real.shape:
        return False
    if real.dtype not in _WIDE or real.is_complex() or not real.numel():
        return True
    return (
        bool(wide.abs().max() <= torch.finfo(real.dtype).max)
        or not (real.isfinite() & ~wide.to(real.dtype).isfinite()).any()
    )
