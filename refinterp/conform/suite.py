"""Which cases there are."""

import difflib
from collections.abc import Collection
from random import Random

import onnx

from refinterp.checking.case import Case
from refinterp.conform import node_tests
from refinterp.conform.generators import GENERATORS, generate
from refinterp.errors import BadInput

_LEAST_CASES, _CASES_PER_CHOICE = 12, 8


def select(names: Collection[str]) -> list[str]:
    """The named operators and chains, and the chains made only of those operators. With no names, all."""
    known = sorted({*GENERATORS, *node_tests.operators()}, key=lambda name: ("+" in name, name))
    for name in names:
        if name not in known:
            by_lower = {operator.lower(): operator for operator in known}
            close = difflib.get_close_matches(name.lower(), by_lower, n=1)
            hint = f"did you mean {by_lower[close[0]]}?" if close else "name ONNX operators, as in Conv,MaxPool"
            raise BadInput(f"--ops: there are no cases for {name!r}; {hint}")
    return [name for name in known if not names or name in names or set(name.split("+")) <= set(names)]


def cases_of(operator: str, seed: int, number: int | None) -> list[Case]:
    """A generated case depends on its name alone, so it is the same in every run and on every target."""
    indices = range(number or _default_number(operator)) if operator in GENERATORS else ()
    names = [f"{operator}-{index}" + f"-seed{seed}" * bool(seed) for index in indices]
    return node_tests.cases(operator)[:number] + [generate(operator, Random(name), name) for name in names]


def _default_number(operator: str) -> int:
    """Each attribute and each optional input is a choice that an importer can get wrong."""
    if "+" in operator:
        return 2 * _LEAST_CASES
    schema = onnx.defs.get_schema(operator)
    choices = len(schema.attributes) + len(schema.inputs) - schema.min_input
    return _LEAST_CASES + _CASES_PER_CHOICE * choices
