"""Which cases there are."""

import difflib
from collections.abc import Collection
from random import Random

import onnx

from refinterp.conform import node_tests
from refinterp.conform.generators import GENERATORS, generate, opsets_of
from refinterp.conform.generators.sketch import schema_named
from refinterp.errors import BadInput
from refinterp.judge.case import Case

_LEAST_CASES, _CASES_PER_CHOICE, _MOST_CASES = 12, 8, 84


def select(names: Collection[str]) -> list[str]:
    """The named operators and chains, and the chains made only of those operators. With no names, all."""
    known = sorted({*filter(opsets_of, GENERATORS), *node_tests.operators()}, key=lambda name: ("+" in name, name))
    for name in names:
        if name in GENERATORS and name not in known:
            raise BadInput(f"--ops: the installed onnx {onnx.__version__} does not know {name}; upgrade onnx")
        if name not in known:
            by_lower = {operator.lower(): operator for operator in known}
            close = difflib.get_close_matches(name.lower(), by_lower, n=1)
            hint = f"did you mean {by_lower[close[0]]}?" if close else "name ONNX operators, as in Conv,MaxPool"
            raise BadInput(f"--ops: there are no cases for {name!r}; {hint}")
    return [name for name in known if not names or name in names or set(name.split("+")) <= set(names)]


def cases_of(operator: str, seed: int, number: int | None) -> list[Case]:
    """A generated case depends only on its operator and its name, so every run and target gets the same."""
    indices = range(number or _default_number(operator)) if operator in GENERATORS else ()
    labels = [str(index) + f"-seed{seed}" * bool(seed) for index in indices]
    generated = [generate(operator, Random(f"{operator}-{label}"), f"case-{label}") for label in labels]
    return node_tests.cases(operator)[:number] + generated


def _default_number(operator: str) -> int:
    """Each attribute and each further input is a choice that an importer can get wrong."""
    if "+" in operator:
        return 2 * _LEAST_CASES
    schema = schema_named(operator, onnx.defs.onnx_opset_version())
    choices = len(schema.attributes) + len(schema.inputs) - 1
    return min(_LEAST_CASES + _CASES_PER_CHOICE * choices, _MOST_CASES)
