"""A golden folder appears whole or not at all, and takes the place of nothing but an older one."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from refinterp.errors import BadInput
from refinterp.golden.manifest import files_in, read_manifest
from refinterp.targets.scratch import Scratch


@contextmanager
def staged(folder: Path, sources: Collection[Path], *, force: bool) -> Iterator[Path]:
    """An empty folder to fill, which becomes `folder` if the block succeeds. `sources` are the files being read."""
    try:
        final = Path(os.path.realpath(folder))
        _require_free(folder, final, sources, force)
        with Scratch(next(parent for parent in final.parents if parent.exists())) as scratch:
            new = scratch.folder / "new"
            new.mkdir()
            try:
                yield new
            except BadInput as error:
                raise type(error)(str(error).replace(str(new), str(folder))) from None
            _require_free(folder, final, sources, force)  # the work may have taken minutes
            _put_in_place(new, final)
    except OSError as error:
        raise BadInput(f"{folder} can't be written: {error.strerror}") from None


def _put_in_place(new: Path, final: Path) -> None:
    """The older folder waits outside the scratch folder, which is deleted even if we are killed."""
    old = new.parent.with_suffix(".old")
    final.parent.mkdir(parents=True, exist_ok=True)
    try:
        if final.exists():
            final.rename(old)
        new.rename(final)
    finally:
        if old.exists():
            old.rename(final if new.exists() else new)


def _require_free(folder: Path, final: Path, sources: Collection[Path], force: bool) -> None:
    if not final.exists():
        return
    if not final.is_dir():
        raise BadInput(f"{folder} is a file; name a new folder")
    if Path.cwd().is_relative_to(final) or final.is_mount():
        raise BadInput(
            f"{folder} is in use as a working folder or a mount point, so it can't be replaced; name a new one"
        )
    if not any(final.iterdir()):
        return
    for source in sources:
        if any(Path(os.path.realpath(path)).is_relative_to(final) for path in (source, source.parent)):
            raise BadInput(f"replacing {folder} would lose {source}, which this command reads; name a new folder")
    if (manifest := read_manifest(folder)) is None:
        raise BadInput(f"{folder} is not empty and not a golden folder, so even --force leaves it; name a new folder")
    if not force:
        raise BadInput(f"{folder} already holds a golden; pass --force to replace it")
    if added := [name for name in files_in(final) if name not in manifest.sha256]:
        raise BadInput(f"{folder / added[0]} is not part of the golden, and --force would lose it; move it away first")
