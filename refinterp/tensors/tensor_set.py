"""The values of one file or folder, with what its format can't express restored from the model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from refinterp.model.dtypes import FLOAT64, STRING, is_float, is_native, is_representable, round_to
from refinterp.model.graph import element_type, tensor_type
from refinterp.model.values import Data, Tensor, Trace, map_tensors, typed
from refinterp.tensors.npz import carrier
from refinterp.tensors.raw import read_raw


@dataclass(frozen=True, eq=False)
class TensorSet(Mapping[str, Data]):
    stored: Mapping[str, Data]
    """A path stands for a raw file, which is read once it is asked for."""
    types: Mapping[str, onnx.TypeProto]
    oracle_inputs: str = ""
    """If `refinterp run` wrote the file, the digest of its inputs. Its floats are then in float64."""
    raw: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    """On the files beside it that were not read."""

    def __getitem__(self, name: str) -> Data:
        data, type_ = self.stored[name], self.types.get(name, onnx.TypeProto())
        if isinstance(data, Path):
            return read_raw(data, name, type_)
        return map_tensors(lambda tensor: self._restore(tensor, element_type(type_)), data)

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def typed_like(self, examples: Trace) -> "TensorSet":
        """A raw file takes its shape and type from the example of that name."""
        found = {name: examples[name] for name in self.raw if isinstance(examples.get(name), np.ndarray)}
        types = {name: tensor_type(typed(tensor).dtype, tensor.shape) for name, tensor in found.items()}
        return replace(self, types={**self.types, **types})

    def _restore(self, tensor: Tensor, dtype: np.dtype | None) -> Tensor:
        """Strings, and the types that NumPy lacks, which files hold either widened or as bare bits."""
        if tensor.dtype.kind == "U":
            return tensor.astype(STRING)
        if self.oracle_inputs and dtype is not None and tensor.dtype == FLOAT64 and is_float(dtype):
            return round_to(tensor, dtype)
        if dtype is None or is_native(dtype) or not is_native(tensor.dtype):
            return tensor
        if tensor.itemsize == dtype.itemsize and tensor.dtype.kind in ("Vu" if is_float(dtype) else "V"):
            return tensor.view(dtype)
        if tensor.dtype == carrier(dtype) and np.all(is_representable(tensor, dtype) | np.isnan(tensor)):
            return tensor.astype(dtype)
        return tensor
