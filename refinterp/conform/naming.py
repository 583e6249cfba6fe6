"""From the name of a case in a report to the case."""

import difflib
import re
from collections.abc import Sequence

from refinterp.conform import node_tests, variants
from refinterp.conform.generators import GENERATORS
from refinterp.conform.suite import Draw, select
from refinterp.errors import BadInput
from refinterp.judge.case import Case
from refinterp.results import GRAPHS


def cases_named(names: Sequence[str]) -> dict[str, list[Case]]:
    """From OPERATOR/CASE, by operator, passing over the graphs. Raises `BadInput`."""
    found: dict[str, dict[str, Case]] = {}
    for full in names:
        first, _, name = full.partition("/")
        if not first or not name:
            raise BadInput(f"--case {full!r} is not OPERATOR/CASE, as in Resize/case-12")
        if first != GRAPHS:
            operator, *_ = select([first], flag="--case")
            case = case_named(operator, name)
            found.setdefault(operator, {})[case.model.name] = case
    return {operator: list(cases.values()) for operator, cases in found.items()}


def case_named(operator: str, name: str) -> Case:
    """Raises `BadInput` if there is none."""
    plain, vary = variants.parse(name)
    if operator in GENERATORS and re.fullmatch(r"case-\d+(-seed\d+)?", plain, re.ASCII):
        return vary(Draw(operator, plain.removeprefix("case-")).case)
    tests = {case.model.name: case for case in node_tests.cases(operator)}
    if plain in tests:
        return vary(tests[plain])
    examples = difflib.get_close_matches(plain, tests, n=1) or ["case-0" if operator in GENERATORS else min(tests)]
    raise BadInput(f"--case: {operator} has no case {name!r}; it has, for one, {operator}/{examples[0]}")


def graphs_named(names: Sequence[str]) -> list[int]:
    """The numbers of those that are random graphs."""
    numbers = set()
    for name in (name for name in names if name.startswith(f"{GRAPHS}/")):
        if not (match := re.fullmatch(rf"{GRAPHS}/graph-(\d{{1,9}})", name, re.ASCII)):
            raise BadInput(f"--case {name!r} names no graph; write it as in {GRAPHS}/graph-17")
        numbers.add(int(match[1]))
    return sorted(numbers)
