"""Opening the user's files: errors that name the file, and writes that leave it whole or untouched."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from refinterp.errors import BadInput

PathLike: TypeAlias = str | os.PathLike[str]

_LFS_POINTER = b"version https://git-lfs"


def visible_entries(folder: Path) -> list[Path]:
    """In order, without hidden ones such as the `._` file that macOS puts beside each file that it copies."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")


def first_bytes(path: Path, *, may_be_empty: bool = False) -> bytes:
    """The start of a file, once it is known to exist and to hold more than a promise of content."""
    try:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} is {'a folder, not a file' if path.is_dir() else 'not a regular file'}")
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise BadInput(f"{path} does not exist") from None
    except OSError as error:
        raise BadInput(f"{path} can't be read: {error.strerror}") from None
    if not start and not may_be_empty:
        raise BadInput(f"{path} is empty; download or write it again")
    if start.startswith(_LFS_POINTER):
        raise BadInput(f"{path} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    return start


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if the block succeeds."""
    try:
        if Path(path).is_char_device() or Path(path).is_fifo():  # /dev/null or a pipe must stay what it is
            with open(path, "wb") as file:
                yield file
            return
        final = Path(os.path.realpath(path))
        final.parent.mkdir(parents=True, exist_ok=True)
        partial = final.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                yield file
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"{os.fspath(path)} can't be written: {error.strerror}") from None
