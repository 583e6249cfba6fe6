"""Writes cases as golden folders, for a runtime's own tests."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from refinterp.golden.staging import staged
from refinterp.golden.write import Extras, write_golden
from refinterp.judge.case import Case


def export_cases(cases: Mapping[str, Sequence[Case]], root: Path) -> list[Path]:
    """`cases` are by operator. Each gets a new folder, ROOT/OPERATOR/CASE."""
    folders = {root / operator / case.model.name: case for operator, some in cases.items() for case in some}
    for folder, case in folders.items():
        with staged(folder, (), force=False) as new:
            write_golden(new, case.model, [dict(case.feeds)], Extras())
    return list(folders)
