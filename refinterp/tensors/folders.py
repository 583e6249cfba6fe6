"""Which files of a folder hold which tensors, or further sets of them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from refinterp.errors import BadInput
from refinterp.model.disk import PathLike, visible_entries
from refinterp.model.load import ENDINGS as MODEL_ENDINGS
from refinterp.tensors import raw

Role = Literal["input", "output"]

_DATA_SET = r"test_data_(set_)?\d+(\.npz)?"
_OF_A_SET = (".npz", ".safetensors")
_OF_A_TENSOR = (".npy", ".pb", *raw.ENDINGS)
_ROUTINE = r"(in|out)put_\d+(\.allowance)?\.\w+|(in|out)puts\.npz|manifest\.json|oracle|intermediates|raw|weights"
"""What ONNX's test layout and a golden hold beside the files that are wanted."""


def locate(path: PathLike) -> tuple[Path, list[Path]]:
    """The model in a folder, and the data sets stored beside it, in order. A file stands for itself, with none."""
    folder = Path(path)
    if not folder.is_dir():
        return folder, []
    entries = _entries(folder)
    models = [path for path in entries if path.name.lower() == "model.onnx"]
    models = models or [path for path in entries if path.suffix.lower() in MODEL_ENDINGS]
    models = models or [path for path in entries if path.name.lower() == "model.pb"]
    if len(models) != 1:
        raise BadInput(f"{folder} holds {len(models) or 'no'} .onnx files; name one model file")
    return models[0], _matching(entries, _DATA_SET)


def numbered_files(folder: Path, role: Role) -> list[Path]:
    """Such as input_0.pb and input_1.bin. A file has none."""
    return _matching(_entries(folder), rf"{role}_\d{{1,9}}\.(npy|pb|bin|raw)") if folder.is_dir() else []


def position_of(file: Path) -> int:
    return int(file.stem.rpartition("_")[2])


def _entries(folder: Path) -> list[Path]:
    """2.npz comes before 10.npz."""

    def order(path: Path) -> list[str | int]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path.name.lower()))]

    return sorted(visible_entries(folder), key=order)


def _matching(entries: Sequence[Path], pattern: str) -> list[Path]:
    return [path for path in entries if re.fullmatch(pattern, path.name.lower())]


def _ending_in(entries: Sequence[Path], endings: Collection[str]) -> list[Path]:
    return [path for path in entries if path.suffix.lower() in endings and not path.is_dir()]


def _holds_tensors(path: Path) -> bool:
    files = list(path.rglob("[!.]*")) if path.is_dir() else [path]
    return bool(_ending_in(files, (*_OF_A_SET, *_OF_A_TENSOR, ".json")))


@dataclass(frozen=True)
class Folder:
    """It holds one set, with a file for each tensor, or else several sets."""

    path: Path
    names: Sequence[str]
    """Those of the model's inputs or outputs, in order."""
    known: Collection[str]
    """Every name that a file may have."""
    role: Role

    @cached_property
    def entries(self) -> list[Path]:
        return _entries(self.path)

    @cached_property
    def protos(self) -> list[Path]:
        """The files of ONNX's test layout, for which the position always decides."""
        return _ending_in(numbered_files(self.path, self.role), [".pb"])

    @cached_property
    def tensors(self) -> dict[str, Path]:
        """The other files that each hold one tensor, by its name. A slash in the name may lead into a subfolder."""
        if not self.protos and _matching(self.entries, _DATA_SET):
            return {}
        taken, found = {name for file in self.protos for name in self._at(file)}, dict[str, Path]()
        nested = [file for entry in self.entries if entry.is_dir() for file in sorted(entry.rglob("[!.]*"))]
        for file in _ending_in([*self.entries, *nested], _OF_A_TENSOR):
            if (name := self._name_of(file)) is None or name in taken or file in self.protos:
                continue
            if found.setdefault(name, file) != file:
                raise BadInput(f"{self.path} has 2 files for {name!r}: {found[name].name} and {file.name}; keep one")
        return found

    @cached_property
    def sets(self) -> list[Path]:
        """The files and folders that each hold further sets."""
        if self.protos or self.tensors:
            return []
        folders = [path for path in self._unusual if path.is_dir() and not path.is_symlink() and _holds_tensors(path)]
        files = _ending_in(self.entries, _OF_A_SET) or _ending_in(self._unusual, [".json"])
        chosen = {*files, *folders}
        return _matching(self.entries, _DATA_SET) or [path for path in self.entries if path in chosen]

    @property
    def unread(self) -> list[Path]:
        """What may hold tensors and is not read."""
        read = {self.path / file.relative_to(self.path).parts[0] for file in (*self.tensors.values(), *self.sets)}
        return [path for path in self._unusual if path not in read and _holds_tensors(path)]

    @cached_property
    def _unusual(self) -> list[Path]:
        routine = set(_matching(self.entries, _ROUTINE))
        return [path for path in self.entries if path not in routine]

    def _name_of(self, file: Path) -> str | None:
        """Its stem, which may give a position, or have an underscore for each character that is awkward in a path."""
        stem = file.relative_to(self.path).with_suffix("").as_posix()
        if file in self._by_position:
            return next(iter(self._at(file)), stem) if stem.lower().startswith(self.role) else None
        alike = [stem] if stem in self.known else self._by_plain_name.get(_plain(stem), ())
        if len(alike) == 1:
            return alike[0]
        return stem if file.suffix.lower() == ".npy" and file.parent == self.path and not self.protos else None

    def _at(self, file: Path) -> Sequence[str]:
        return self.names[position_of(file) :][:1]

    @cached_property
    def _by_position(self) -> set[Path]:
        """Keras calls its inputs input_1, input_2 and so on, so it is decided for all such files together."""
        own, other = (numbered_files(self.path, role) for role in (self.role, _OTHER[self.role]))
        is_golden = bool(_matching(self.entries, r"output_\d+\.allowance\.bin"))
        found = [
            file
            for files in (own, other)
            if is_golden or any(each.suffix.lower() == ".pb" or each.stem not in self.known for each in files)
            for file in files
        ]
        in_order = [f"{self.role}_{position}" for position in range(len(self.names))]
        if own and own[0] not in found and set(in_order) == set(self.names) and in_order != list(self.names):
            raise BadInput(f"the files in {self.path} may be named by position or by name; put them in an .npz file")
        return set(found)

    @cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.known:
            found.setdefault(_plain(name), []).append(name)
        return found

    def name_of_lone(self, file: Path) -> str | None:
        """For one of its files that was given by itself."""
        return name if (name := self._name_of(file)) in self.known else None


_OTHER: dict[Role, Role] = {"input": "output", "output": "input"}


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name).strip("_")
