"""What a golden folder says about itself. Every path is relative to the folder, with forward slashes."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from refinterp.errors import BadInput
from refinterp.model.disk import first_bytes, replacing
from refinterp.records import from_data, to_data
from refinterp.tensors.protos import ValueKind

FORMAT = 1
"""Raised only by a change that an older release would misread. Every earlier format stays readable."""
GENERATOR = "refinterp"
MANIFEST = "manifest.json"
MODEL = "model.onnx"
ORACLE = "oracle"
"""The folder, inside each data set, of the float64 values and the allowances."""


@dataclass(frozen=True)
class Raw:
    """One tensor as bare little-endian elements, in row-major order."""

    file: str
    type: str
    shape: tuple[int, ...]
    allowance: str = ""
    """A file of one float64 for each element."""


@dataclass(frozen=True)
class Weight:
    name: str
    raw: Raw


@dataclass(frozen=True)
class Entry:
    """One input, output or intermediate."""

    name: str
    file: str
    kind: ValueKind
    """Which of ONNX's protos the file holds."""
    type: str
    oracle: str = ""
    """An .npz file with `value`, before rounding, and `allowance`, around the value in `file`."""
    no_allowance: str = ""
    """Why there is none."""
    raw: tuple[Raw, ...] = ()


@dataclass(frozen=True)
class Contents:
    """Of one data set."""

    folder: str
    seed: int
    inputs: tuple[Entry, ...]
    outputs: tuple[Entry, ...]
    intermediates: tuple[Entry, ...] = ()
    notes: tuple[str, ...] = ()
    """How the inputs were generated or converted."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Manifest:
    versions: Mapping[str, str]
    data_sets: tuple[Contents, ...]
    sha256: Mapping[str, str]
    """Of every other file."""
    weights: tuple[Weight, ...] = ()


def write_manifest(folder: Path, manifest: Manifest) -> None:
    content = {"format": FORMAT, "generator": GENERATOR, **to_data(manifest)}
    with replacing(folder / MANIFEST) as file:
        file.write(f"{json.dumps(content, indent=1)}\n".encode())


def read_manifest(folder: Path) -> Manifest | None:
    """None if the folder has none, or has another tool's file of that name."""
    path = folder / MANIFEST
    if not path.exists():
        return None
    first_bytes(path)
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or content.get("generator") != GENERATOR:
            return None
        if type(number := content.get("format")) is not int or number < 1:
            raise ValueError("it has no format number")
        if number <= FORMAT:
            return from_data(Manifest, content)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is corrupt: {error}; restore it, or write the golden folder again") from None
    raise BadInput(f"{path} has format {number}, and this release reads up to format {FORMAT}; upgrade refinterp")


def golden_holding(path: Path) -> Path | None:
    """The golden folder that this file is part of, if any."""
    real = Path(os.path.realpath(path))
    for folder in real.parents:
        with suppress(BadInput, OSError):
            manifest = read_manifest(folder)
            if manifest and real.relative_to(folder).as_posix() in (MANIFEST, *manifest.sha256):
                return folder
    return None


def files_in(folder: Path) -> list[str]:
    """All but the manifest."""
    found = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    return sorted(name for name in found if name != MANIFEST)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
