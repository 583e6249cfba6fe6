"""Finding the models in folders, and the files that a model consists of."""

import contextlib
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from refinterp.errors import BadInput
from refinterp.targets.catalog import validate_target
from refinterp.tensors.files import locate

_ENDINGS = (".onnx", ".keras", ".h5", "-symbol.json")
_LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
"""How protobuf writes the key of an external tensor's file, and the length of the name that follows."""


def find_models(paths: Iterable[Path], skip: Path | None = None) -> list[Path]:
    """Each path that is a model, and the models under each that is not. Hidden folders and `skip` aren't searched."""
    found: dict[str, Path] = {}
    for path in paths:
        models = list(_search(path, skip)) if os.path.isdir(path) else [path]
        if not models:
            raise BadInput(f"{path} holds no model; refinterp looks for {', '.join(_ENDINGS)} and SavedModel folders")
        for model in models:
            found.setdefault(os.path.abspath(model), model)
    return list(found.values())


def _search(folder: Path, skip: Path | None) -> Iterator[Path]:
    try:
        entries, whole = sorted(folder.iterdir()), _is_model(folder)
    except OSError as error:
        raise BadInput(f"{folder} can't be searched for models: {error.strerror}") from None
    if whole:
        yield folder
        return
    for entry in entries:
        if entry.name.startswith(".") or (skip and os.path.abspath(entry) == os.path.abspath(skip)):
            continue
        if entry.is_dir():
            yield from () if _leads_back(entry) else _search(entry, skip)
        elif entry.name.endswith(_ENDINGS) and not entry.name.endswith(".weights.h5"):
            yield entry


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))


def _is_model(folder: Path) -> bool:
    if (folder / "saved_model.pb").exists():
        return True
    try:
        return bool(locate(folder)[1])
    except BadInput:
        return False


def model_files(source: Path) -> list[Path]:
    """The files that checking this model reads."""
    if os.path.exists(source / "saved_model.pb"):
        return [source / "saved_model.pb", *_files_in(source / "variables"), *_files_in(source / "assets")]
    if source.name.endswith("-symbol.json"):
        return [source, *sorted(source.parent.glob("*.params"))]
    try:
        model, data_sets = locate(source)
    except (BadInput, OSError):
        return []
    return [model, *_external_data(model), *(file for data_set in data_sets for file in _files_in(data_set))]


def given_files(targets: Iterable[str], inputs: Iterable[Path] | None) -> list[Path]:
    """The files that `--inputs` and the `recorded:` targets name."""
    recordings = [path for target in targets for path in validate_target(target).files]
    return [file for path in (*(inputs or ()), *recordings) for file in _files_in(path)]


def _files_in(path: Path) -> list[Path]:
    """A file stands for itself."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if os.path.isdir(path) else [path]


def _external_data(model: Path) -> list[Path]:
    """Found by a scan, which is far cheaper than loading the model, and works on a damaged one too."""
    names = set()
    if os.path.isfile(model):
        with contextlib.suppress(OSError, ValueError), model.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            for match in _LOCATION.finditer(data):
                length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(match[1]))
                names.add(Path(os.fsdecode(data[match.end() : match.end() + length])))
    return sorted(model.parent / name for name in names if not name.is_absolute() and ".." not in name.parts)
