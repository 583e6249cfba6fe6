"""A program's output files as tensors."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from refinterp.converters.command import exchange
from refinterp.model.dtypes import to_onnx, type_name
from refinterp.model.graph import Model
from refinterp.model.limits import ELEMENTS, require_size
from refinterp.model.tensors import Shape, shape_text
from refinterp.model.values import Data, Tensor, Trace, identical, narrow
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle
from refinterp.tensors.convert import structured
from refinterp.tensors.files import read_npy_file
from refinterp.tensors.protos import read_value
from refinterp.tensors.raw import read_raw

Layout = tuple[np.dtype, Shape]

SHAPES_NOT_JUDGED = (
    "the program wrote raw files without stating their types and shapes, so only their sizes and values were judged; "
    "to state them, write a line such as `float32 2 3` to output_K.txt"
)
WRONG_SIZE = "a raw output of the wrong size is shown as a vector of its elements, or else of its bytes"


class OutputReader:
    """For the runs of one model."""

    def __init__(self, model: Model, note: Callable[[str], None]) -> None:
        self._model, self._note = model, note
        self._last: tuple[Trace, Trace] | None = None
        """The feeds and the results of the last run that had bare files. A repeat has the same shapes."""

    def read(self, files: Sequence[Path], feeds: Trace) -> Trace:
        """The files are in the order of the model's outputs. Raises `ValueError`, which `BadInput` is too."""
        found, bare = dict[str, Data](), dict[str, Path]()
        for name, file in zip(self._model.outputs, files, strict=True):
            ELEMENTS.require(file.stat().st_size // 16, f"{file.name}, with its {file.stat().st_size:,} bytes,")
            if file.suffix.lower() == ".pb":
                found[name] = self._proto(file, name)
            elif file.suffix.lower() == ".npy":
                found[name] = _npy(file)
            elif layout := exchange.stated_layout(file):
                found[name] = _as_stated(file, layout)
            else:
                bare[name] = file
        if bare:
            self._note(SHAPES_NOT_JUDGED)
            found |= self._repeated(bare, feeds) or self._as_the_oracle_has_them(bare, feeds, found)
            self._last = feeds, found
        return {name: found[name] for name in self._model.outputs}

    def _proto(self, file: Path, name: str) -> Data:
        stated, data = read_value(file, self._model.types.get(name, onnx.TypeProto()))
        if stated != name and stated in self._model.outputs:
            raise ValueError(f"{file.name} says that it holds {stated!r}, but that output is {name!r}")
        return data

    def _repeated(self, bare: Mapping[str, Path], feeds: Trace) -> dict[str, Data]:
        """The last results, if the inputs and the files are what they were."""
        old_feeds, old = self._last or ({}, {})
        is_same = (
            old
            and all(identical(old_feeds[name], data) for name, data in feeds.items())
            and all(isinstance(old[name], np.ndarray) for name in bare)
            and all(exchange.raw_bytes(old[name]) == file.read_bytes() for name, file in bare.items())
        )
        return {name: old[name] for name in bare} if is_same else {}

    def _as_the_oracle_has_them(self, bare: Mapping[str, Path], feeds: Trace, others: Trace) -> dict[str, Data]:
        """Each node is evaluated on the program's own tensors, since a shape may depend on their values."""
        model, found = self._model, dict[str, Data]()
        known = {**others, **feeds}
        oracle = Oracle(model, kernels.open_device("cpu"))
        for outcome in oracle.expect(model.nodes, known, bare, allowances=False):
            for name in filter(bare.__contains__, outcome.node.writes):
                example = narrow(outcome.expected[name].value) if name in outcome.expected else None
                known[name] = found[name] = self._like(example, bare[name], name)
        for name in bare.keys() - found.keys():  # an input or a weight that is an output
            found[name] = self._like(feeds[name] if name in feeds else model.weights[name], bare[name], name)
        return found

    def _like(self, example: Data, file: Path, name: str) -> Tensor:
        """Without an example, the model's declaration has to do."""
        if not isinstance(example, np.ndarray):
            try:
                return read_raw(file, name, self._model.types.get(name, onnx.TypeProto()))
            except ValueError:
                advice = f"state them in {file.stem}.txt, or write a .pb file"
                raise ValueError(f"the type and the shape of {file.name} can't be worked out; {advice}") from None
        data = file.read_bytes()
        if (tensor := exchange.from_bytes(data, example.dtype, example.shape)) is not None:
            return tensor
        self._note(WRONG_SIZE)
        return exchange.as_vector(data, example.dtype)


def _npy(file: Path) -> Tensor:
    tensor = structured(read_npy_file(file), onnx.TypeProto(), lambda tensor, _: tensor)
    try:
        to_onnx(tensor.dtype)
    except ValueError:
        advice = "for a type that NumPy lacks, write a .pb or a raw file"
        raise ValueError(f"{file.name} holds {tensor.dtype}, which is no ONNX type; {advice}") from None
    return tensor


def _as_stated(file: Path, layout: Layout) -> Tensor:
    dtype, shape = layout
    require_size(shape)
    if (tensor := exchange.from_bytes(data := file.read_bytes(), dtype, shape)) is None:
        stated = f"{type_name(dtype)} of shape {shape_text(shape)}"
        raise ValueError(f"{file.name} has {len(data):,} bytes, which is not the {stated} that {file.stem}.txt states")
    return tensor
