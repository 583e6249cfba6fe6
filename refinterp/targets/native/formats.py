"""Telling a native model from an ONNX one, by its name and at most its first bytes."""

import os
from pathlib import Path

from refinterp.model.disk import first_bytes
from refinterp.targets.catalog import Family, families


def family_of(source: object) -> Family | None:
    if not isinstance(source, str | os.PathLike):
        return None
    return next((family for family in families().values() if _belongs(Path(source), family)), None)


def _belongs(path: Path, family: Family) -> bool:
    if os.path.isdir(path):
        return bool(family.marker) and os.path.exists(path / family.marker)
    if path.name == family.marker or path.name.lower().endswith((*family.endings, *family.companions)):
        return True
    start = family.starts.get(path.suffix.lower())
    return start is not None and first_bytes(path).startswith(start.encode())
