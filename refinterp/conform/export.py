"""Writes cases as golden folders, for a runtime's own tests."""

from collections.abc import Sequence
from pathlib import Path

from refinterp.conform.graphs import random_graph
from refinterp.conform.naming import cases_named, graphs_named
from refinterp.golden.staging import staged
from refinterp.golden.write import Extras, write_golden
from refinterp.results import GRAPHS


def export_cases(names: Sequence[str], seed: int, root: Path) -> list[Path]:
    """Each of `names` is OPERATOR/CASE, and gets a new folder of that name. `seed` is that of the graphs."""
    cases = cases_named(names) | {GRAPHS: [random_graph(seed, number) for number in graphs_named(names)]}
    folders = {root / operator / case.model.name: case for operator, some in cases.items() for case in some}
    for folder, case in folders.items():
        with staged(folder, (), force=False) as new:
            write_golden(new, case.model, [dict(case.feeds)], Extras())
    return list(folders)
