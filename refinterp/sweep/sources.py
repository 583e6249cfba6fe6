"""Finding the models in folders, and the files that a model consists of."""

import contextlib
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from refinterp import progress
from refinterp.errors import BadInput
from refinterp.model.disk import visible_entries
from refinterp.model.load import ENDINGS
from refinterp.targets.catalog import families, validate_target
from refinterp.tensors.files import locate
from refinterp.text import count

_ENDINGS = (*ENDINGS, *(ending for family in families().values() for ending in family.endings))
_COMPANIONS = tuple(ending for family in families().values() for ending in family.companions)
_MARKERS = [family.marker for family in families().values() if family.marker]
_LIKE_A_MODEL = re.compile(
    r"(?!(in|out)put_\d).*\.(ort|pt|pth|ckpt|pb|pbtxt|prototxt|textproto|txtpb|tflite|gguf|mlmodel|zip|tar|tgz|gz)"
)
_LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
"""How protobuf writes the key of an external tensor's file, and the length of the name that follows."""


def find_models(paths: Iterable[Path], skip: Path | None = None) -> list[Path]:
    """Each path that is a model, and the models under each that is not. Hidden folders and `skip` aren't searched."""
    found: dict[str, Path] = {}
    for path in paths:
        others: list[Path] = []
        models = list(_search(path, skip, others)) if os.path.isdir(path) else [path]
        if others:
            listed = ", ".join(map(str, others[:8])) + ", ..." * (len(others) > 8)
            amount = count(len(others), "file")
            progress.announce(
                f"passed over {amount} that may hold models; name one to check it, or learn why not: {listed}"
            )
        if not models:
            raise BadInput(f"{path} holds no model; refinterp looks for {', '.join(_ENDINGS)} and SavedModel folders")
        for model in models:
            found.setdefault(os.path.abspath(model), model)
    return list(found.values())


def _search(folder: Path, skip: Path | None, others: list[Path]) -> Iterator[Path]:
    """Files that look like models and are not taken are added to `others`."""
    try:
        entries, whole = visible_entries(folder), _is_model(folder)
    except OSError as error:
        raise BadInput(f"{folder} can't be searched for models: {error.strerror}") from None
    if whole:
        own = model_files(folder)
        others += [entry for entry in entries if _has_ending(entry) and entry not in own]
        yield folder
        return
    for entry in entries:
        if skip and os.path.abspath(entry) == os.path.abspath(skip):
            continue
        if entry.is_dir():
            yield from () if _leads_back(entry) else _search(entry, skip, others)
        elif _has_ending(entry):
            yield entry
        elif _LIKE_A_MODEL.fullmatch(entry.name.lower()):
            others.append(entry)


def _has_ending(file: Path) -> bool:
    return file.name.lower().endswith(_ENDINGS) and not file.name.lower().endswith(_COMPANIONS)


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))


def _is_model(folder: Path) -> bool:
    if any((folder / marker).exists() for marker in _MARKERS):
        return True
    try:
        return bool(locate(folder)[1])
    except BadInput:
        return False


def model_files(source: Path) -> list[Path]:
    """The files that checking this model reads."""
    if os.path.exists(source / "saved_model.pb"):
        return [source / "saved_model.pb", *_files_in(source / "variables"), *_files_in(source / "assets")]
    if source.name.lower().endswith("-symbol.json"):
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
