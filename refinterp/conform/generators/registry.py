"""A generator adds nodes to a sketch. The schemas decide the opsets and the element types that it is run with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import TypeAlias

import numpy as np
import onnx

from refinterp.conform.generators.sketch import FLOATS, TYPES, Sketch, allowed_types, split_name
from refinterp.errors import UnsupportedOperator
from refinterp.judge.case import Case
from refinterp.oracle.registry import resolve, schema_of

OLDEST_OPSET = 7
"""Few importers read anything older."""
_VENDORS_OPSET = 17
"""The default domain's opset in a model of a vendor's operator."""
_FLOAT32_SHARE = 0.6

Draw: TypeAlias = Callable[[Sketch], object]


@dataclass(frozen=True)
class Generator:
    draw: Draw
    types: Sequence[type]


GENERATORS: dict[str, Generator] = {}
"""By operator. A chain is named by its operators, joined with "+". A vendor's operator has its domain in front."""


def generator(names: str, *, only_floats: bool = False, types: Sequence[type] = TYPES) -> Callable[[Draw], Draw]:
    """`only_floats` is for operators that take integers too, but don't say how to round them.

    `types` is for a vendor's operators, whose schemas here admit any number.
    """

    def register(draw: Draw) -> Draw:
        GENERATORS.update(dict.fromkeys(names.split(), Generator(draw, FLOATS if only_floats else types)))
        return draw

    return register


def generate(operator: str, random: Random, name: str = "case") -> Case:
    sketch = blank_sketch(operator, random)
    GENERATORS[operator].draw(sketch)
    return sketch.finish(name)


def blank_sketch(operator: str, random: Random) -> Sketch:
    """It has its opset and its element type, and no node yet."""
    entry, parts = GENERATORS[operator], operator.split("+")
    opset = random.choice(opsets_of(operator))
    types = [t for t in entry.types if t in allowed_types(parts[0], opset)]
    types = [t for t in types if all(t in allowed_types(part, opset) for part in parts)] or types
    dtype = np.float32 if np.float32 in types and random.random() < _FLOAT32_SHARE else random.choice(types)
    return Sketch(random, operator, opset, np.dtype(dtype))


@cache
def opsets_of(operator: str) -> list[int]:
    """The lowest opset for each version that the oracle runs, which is the one that most targets accept.

    There is none for an operator that is newer than the installed onnx.
    """
    if split_name(operator)[0]:
        return [_VENDORS_OPSET]
    found: dict[tuple[int, ...], int] = {}
    for opset in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
        schemas = [schema_of("", part, opset) for part in operator.split("+")]
        versions = tuple(schema.since_version for schema in schemas if schema and not schema.deprecated)
        is_early = onnx.defs.has(operator) and not onnx.defs.has(operator, opset)  # only a vendor had it then
        if len(versions) == len(schemas) and not is_early and all(_runs(part, opset) for part in operator.split("+")):
            found.setdefault(versions, opset)
    return list(found.values())


def _runs(operator: str, opset: int) -> bool:
    try:
        resolve("", operator, opset)
    except UnsupportedOperator:
        return False
    return True
