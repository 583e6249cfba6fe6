"""Which cases there are."""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from random import Random

import onnx

from refinterp.conform import node_tests
from refinterp.conform.generators import GENERATORS, generate, opsets_of
from refinterp.conform.generators.registry import blank_sketch
from refinterp.conform.generators.sketch import Sketch, schema_named, split_name
from refinterp.errors import BadInput
from refinterp.judge.case import Case
from refinterp.oracle.ops.microsoft.schemas import DOMAIN

_LEAST_CASES, _CASES_PER_CHOICE, _MOST_CASES = 12, 8, 84


def select(names: Collection[str], domains: Collection[str] = (), flag: str = "--ops") -> list[str]:
    """The named operators, chains and domains, and the chains made only of those operators.

    With no names, ONNX's own operators and those of the vendors' `domains`.
    """
    known = {*filter(opsets_of, GENERATORS), *node_tests.operators()}
    vendors = {name: domain for name in known if (domain := _vendor_of(name))}
    if not names:
        chosen = {name for name in known if name not in vendors or vendors[name] in domains}
    else:
        chosen = {each for name in names for each in _meant_by(name, known, vendors, flag)}
        chosen |= {name for name in known if set(name.split("+")) <= chosen}
    return sorted(chosen, key=lambda name: ("+" in name, name))


def _vendor_of(operator: str) -> str:
    """Empty for an operator of ONNX. onnxruntime keeps a few of its own in the default domain."""
    domain, name = split_name(operator.partition("+")[0])
    return domain or (DOMAIN if operator in GENERATORS and not onnx.defs.has(name) else "")


def _meant_by(name: str, known: Collection[str], vendors: Mapping[str, str], flag: str) -> list[str]:
    """A vendor's operator needs its domain in front only if ONNX has one of the same name."""
    if name in known:
        return [name]
    if found := [operator for operator, domain in vendors.items() if name in (domain, split_name(operator)[1])]:
        return found
    if name in GENERATORS:
        raise BadInput(f"{flag}: the installed onnx {onnx.__version__} does not know {name}; upgrade onnx")
    by_lower = {operator.lower(): operator for operator in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    hint = f"did you mean {by_lower[close[0]]}?" if close else "name ONNX operators, as in Conv,MaxPool"
    raise BadInput(f"{flag}: there are no cases for {name!r}; {hint}")


@dataclass(frozen=True)
class Draw:
    """A generated case, whose opset and element type are known before it is built."""

    operator: str
    label: str

    @cached_property
    def sketch(self) -> Sketch:
        return blank_sketch(self.operator, self._random())

    @cached_property
    def case(self) -> Case:
        """It depends only on its operator and its name, so every run and target gets the same."""
        return generate(self.operator, self._random(), f"case-{self.label}")

    def _random(self) -> Random:
        return Random(f"{self.operator}-{self.label}")


def draws_of(operator: str, seed: int, number: int) -> list[Draw]:
    indices = range(number) if operator in GENERATORS else ()
    return [Draw(operator, str(index) + f"-seed{seed}" * bool(seed)) for index in indices]


def cases_of(operator: str, seed: int, number: int | None) -> list[Case]:
    """The cases that a target gets if it refuses none."""
    draws = draws_of(operator, seed, number or default_number(operator))
    return node_tests.cases(operator)[:number] + [draw.case for draw in draws]


def default_number(operator: str) -> int:
    """Each attribute and each further input is a choice that an importer can get wrong."""
    if operator not in GENERATORS:
        return 0
    if "+" in operator:
        return 2 * _LEAST_CASES
    schema = schema_named(operator, onnx.defs.onnx_opset_version())
    choices = len(schema.attributes) + len(schema.inputs) - 1
    return min(_LEAST_CASES + _CASES_PER_CHOICE * choices, _MOST_CASES)
