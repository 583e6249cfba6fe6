"""The opsets, types and constant operands that an importer is limited to, and what a case asks of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import onnx

from refinterp.conform.variants import can_be_constant
from refinterp.errors import BadInput
from refinterp.judge.case import Case
from refinterp.model.dtypes import FLOAT32, from_onnx, type_name
from refinterp.model.graph import Node, element_type
from refinterp.model.values import tensors_in
from refinterp.oracle.registry import OPERATORS, schema_of

ALL_OPERANDS = "all"


@dataclass(frozen=True)
class Limits:
    """What the user has told. Each is sorted, and empty where there is no limit."""

    opsets: tuple[int, ...] = ()
    types: tuple[str, ...] = ()
    constant: tuple[str, ...] = ()
    """Operands as "Pad.pads", or for every operator as "pads"."""

    @classmethod
    def of(cls, opsets: Sequence[str], types: Sequence[str], constant: Sequence[str]) -> Self:
        """From the items of the three flags. Raises `BadInput`."""
        known = sorted(type_name(from_onnx(code)) for code in onnx.helper.get_all_tensor_dtypes())
        if unknown := [name for name in types if name not in known]:
            raise BadInput(f"--types: there is no type {unknown[0]!r}; the types are {', '.join(known)}")
        if unknown := sorted(set(constant) - {ALL_OPERANDS, *(_known_operands() if constant else ())}):
            raise BadInput(f"--constant: there is no operand {unknown[0]!r}; write it as in Pad.pads, axes or all")
        numbers = {number for item in opsets for number in _opsets_in(item)}
        return cls(tuple(sorted(numbers)), tuple(sorted(set(types))), tuple(sorted(set(constant))))

    def admits_opset(self, opset: int) -> bool:
        return not self.opsets or opset in self.opsets

    def admits_type(self, dtype: np.dtype) -> bool:
        return not self.types or type_name(dtype) in self.types

    def constants_in(self, case: Case) -> set[str]:
        """The inputs that have to be initializers. `all` leaves the first, or nothing would remain to be computed."""
        further = fed_operands(case) if ALL_OPERANDS in self.constant else {}
        return {*further} | {
            name
            for name, operand in _operands(case)
            if operand in self.constant or operand.partition(".")[2] in self.constant
        }


def main_type(case: Case) -> np.dtype:
    """That of the first input, passing over a condition."""
    types = [tensor.dtype for tensor in tensors_in([*case.feeds.values(), *case.model.weights.values()])]
    return min(types, key=lambda dtype: dtype.kind == "b", default=FLOAT32)


def types_of(case: Case) -> set[np.dtype]:
    """Its main type, and those of the results that could have been float32. Indices and truth values don't count."""
    found = {main_type(case)}
    for node in case.model.nodes:
        schema = schema_in(case, node)
        allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints} if schema else {}
        for name, formal in zip(node.outputs, schema.outputs if schema else (), strict=False):
            dtype = element_type(case.model.types.get(name, onnx.TypeProto()))
            if dtype is not None and "tensor(float)" in allowed.get(formal.type_str, ()):
                found.add(dtype)
    return found


def fed_operands(case: Case) -> dict[str, str]:
    """For each input but the first, the operand that it is, such as "Pad.pads"."""
    first = next(iter(case.model.inputs), "")
    return {name: operand for name, operand in _operands(case) if name != first}


def schema_in(case: Case, node: Node) -> onnx.defs.OpSchema | None:
    return schema_of(node.domain, node.op_type, case.model.opsets[node.domain])


def _operands(case: Case) -> Iterator[tuple[str, str]]:
    for node in case.model.nodes:
        formals = schema.inputs if (schema := schema_in(case, node)) else ()
        for position, name in enumerate(node.inputs):
            if formals and name in case.model.inputs and can_be_constant(case, name):
                yield name, f"{node.op_type}.{formals[min(position, len(formals) - 1)].name}"


def _known_operands() -> Iterator[str]:
    vendors = [entry.schema for versions in OPERATORS.values() for entry in versions.values() if entry.schema]
    for schema in (*onnx.defs.get_all_schemas_with_history(), *vendors):
        for formal in schema.inputs:
            yield from (formal.name, f"{schema.name}.{formal.name}")


def _opsets_in(item: str) -> range:
    match, newest = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", item, re.ASCII), onnx.defs.onnx_opset_version()
    if not match or not 1 <= int(match[1]) <= min(int(match[2] or match[1]), newest):
        raise BadInput(f"--opsets: {item!r} is no opset or range between 1 and {newest}; write it as in 9-13,17")
    return range(int(match[1]), min(int(match[2] or match[1]), newest) + 1)
