"""Tensors as bare bytes, for a test with no protobuf and no NumPy."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from refinterp.converters.command.exchange import raw_bytes
from refinterp.golden.manifest import Raw, Weight
from refinterp.model.disk import replacing
from refinterp.model.dtypes import round_to, type_name
from refinterp.model.graph import Model
from refinterp.model.values import Tensor, Typed, leaves, typed


def write_raw(root: Path, stem: PurePosixPath, value: Typed, limits: Sequence[Tensor] = ()) -> Iterator[Raw]:
    """A file for a tensor, or for each tensor of a sequence. `stem` is their path within `root`, less the ending."""
    for index, leaf in enumerate(leaves(value.data)):
        name = str(stem) if isinstance(value.data, np.ndarray) else f"{stem}_{index}"
        raw = Raw(f"{name}.bin", type_name(value.dtype), leaf.shape, f"{name}.allowance.bin" if limits else "")
        _write(root / raw.file, round_to(leaf, value.dtype))
        if limits:
            _write(root / raw.allowance, limits[index])
        yield raw


def write_weights(root: Path, data_set: PurePosixPath, model: Model) -> Iterator[Weight]:
    """The initializers of the main graph, numbered, since their names may not be file names."""
    for position, (name, array) in enumerate(model.weights.items()):
        [raw] = write_raw(root, data_set / "raw" / "weights" / str(position), typed(array))
        yield Weight(name, raw)


def _write(path: Path, tensor: Tensor) -> None:
    with replacing(path) as file:
        file.write(raw_bytes(tensor))
