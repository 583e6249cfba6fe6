"""Telling a native model from an ONNX one, by its name and at most its first bytes."""

import os
from dataclasses import dataclass
from pathlib import Path

from refinterp.model.disk import first_bytes
from refinterp.targets.catalog import Recipe, recipe

_GRAPH_DEF_START = b"\n"
"""Both are protobufs whose first field comes first: a node in a GraphDef, and a number in ONNX."""


@dataclass(frozen=True)
class Family:
    """The formats that one folder of `converters/` exports."""

    folder: str
    default_target: str
    environment: tuple[str, str]
    """The exporter's: a folder, and a name in its `framework.toml`."""

    @property
    def recipe(self) -> Recipe:
        return recipe(*self.environment)


KERAS = Family("keras", "keras-tensorflow", ("keras", "keras3"))
TENSORFLOW = Family("tensorflow", "tensorflow", ("keras", "keras3"))
MXNET = Family("mxnet", "mxnet", ("mxnet", "python311"))


def family_of(source: object) -> Family | None:
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    if os.path.isdir(path):
        return TENSORFLOW if os.path.exists(path / "saved_model.pb") else None
    if path.suffix.lower() in (".keras", ".h5", ".hdf5"):
        return KERAS
    if path.name.lower().endswith(("-symbol.json", ".params")):
        return MXNET
    if path.name == "saved_model.pb" or (
        path.suffix.lower() == ".pb" and first_bytes(path).startswith(_GRAPH_DEF_START)
    ):
        return TENSORFLOW
    return None
