"""What a Keras file says about itself. No framework is imported, so nothing in the file runs."""

import json
import re
import zipfile
from typing import IO, Any, Dict, List, NamedTuple, Union

import h5py

from . import safety

_WEIGHTS = "model.weights.h5"
_MEMBERS = re.compile(r"metadata\.json|config\.json|model\.weights\.h5|assets(/(?!\.\.)[^/\\]*)*")


class _Contents(NamedTuple):
    version: str
    config: Dict[str, Any]
    unlisted: List[str]
    """What it holds besides a configuration and weights of its own."""


def inspect(path: str) -> Dict[str, Any]:
    """The format, and whatever in the file is not known to be harmless."""
    is_hdf5, is_archive = h5py.is_hdf5(path), _is_archive(path)
    if not is_hdf5 and not is_archive:
        raise ValueError("it is truncated or is not a Keras file; download or save it again")
    loads_as_archive = is_archive and (path.endswith(".keras") or not is_hdf5)
    contents = _read_archive(path) if loads_as_archive else _read_hdf5(path)
    # Which of the two is loaded depends on the release of Keras.
    twofold = ["both a zip archive and an HDF5 file"] if is_hdf5 and is_archive else []
    unlisted = [*twofold, *safety.unlisted_in(contents.config), *contents.unlisted]
    return {"format": _format(contents.version), "unlisted": unlisted}


def _format(version: str) -> str:
    """Both generations write both kinds of file, so the ending does not tell."""
    return "Keras 2" if version.startswith(("1.", "2.")) else "Keras 3"


def _is_archive(path: str) -> bool:
    """It is opened, because weights can hold a zip archive's signature by chance."""
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(archive.namelist())
    except zipfile.BadZipFile:
        return False


def _read_hdf5(path: str) -> _Contents:
    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ValueError("it holds weights but no architecture; write the whole model with model.save()")
        version, config = file.attrs.get("keras_version", "2.0"), json.loads(file.attrs["model_config"])
    return _Contents(version.decode() if isinstance(version, bytes) else version, config, _weights_elsewhere(path))


def _read_archive(path: str) -> _Contents:
    with zipfile.ZipFile(path) as archive:
        metadata, config = json.loads(archive.read("metadata.json")), json.loads(archive.read("config.json"))
        unlisted = [f"the member {name!r}" for name in archive.namelist() if not _MEMBERS.fullmatch(name)]
        if _WEIGHTS in archive.namelist():
            unlisted += _weights_elsewhere(archive.open(_WEIGHTS))
    return _Contents(metadata["keras_version"], config, unlisted)


def _weights_elsewhere(weights: Union[str, IO[bytes]]) -> List[str]:
    def unless_inside(name: str, link: Any) -> Any:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        has_own_data = isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual
        return None if has_own_data or isinstance(item, h5py.Group) or isinstance(link, h5py.SoftLink) else name

    with h5py.File(weights, "r") as file:
        found = file.visititems_links(unless_inside)
    return [f"a link to another file for the weight {found!r}"] if found else []
