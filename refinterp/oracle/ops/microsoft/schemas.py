"""onnx has no schemas for onnxruntime's operators, so each one's schema is read from its function's signature.

- A positional parameter is an input, which is optional if it may be None. `*inputs` is variadic.
- A keyword-only parameter is an attribute, which is required if it has no default. Its annotation is `int`, `float`,
  `str`, a `Literal` of the permitted words, or a `Sequence` of numbers. `ctx` and `absolute` are not attributes.
- A float64 result takes the type of the input `like`. To give it another, return `Typed`.
"""

import inspect
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin

from onnx import helper
from onnx.defs import OpSchema

from refinterp.oracle.allowances.rules import Rule
from refinterp.oracle.registry import F, OlderDefinition, operator

DOMAIN = "com.microsoft"

_NOT_ATTRIBUTES = {"ctx", "absolute"}
_TYPE_NAMES = "float double float16 bfloat16 bool int4 uint4 int8 uint8 int16 uint16 int32 uint32 int64 uint64"
_NUMBERS = [f"tensor({name})" for name in _TYPE_NAMES.split()]
_ATTRIBUTE_TYPES: dict[object, OpSchema.AttrType] = {
    int: OpSchema.AttrType.INT,
    float: OpSchema.AttrType.FLOAT,
    str: OpSchema.AttrType.STRING,
    Sequence[int]: OpSchema.AttrType.INTS,
    Sequence[float]: OpSchema.AttrType.FLOATS,
    Sequence[str]: OpSchema.AttrType.STRINGS,
}
_Option = OpSchema.FormalParameterOption


def vendor(
    name: str,
    *,
    allowance: Rule,
    outputs: Sequence[str] = ("Y",),
    like: int = 0,
    domain: str = DOMAIN,
    older: OlderDefinition | None = None,
) -> Callable[[F], F]:
    """Register a function as one of onnxruntime's operators. All outputs but the first are optional."""

    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        inputs = [_input(p) for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]
        results = [
            OpSchema.FormalParameter(
                output, inputs[like].type_str, param_option=_Option.Optional if position else _Option.Single
            )
            for position, output in enumerate(outputs)
        ]
        schema = OpSchema(
            name,
            domain,
            1,
            inputs=inputs,
            outputs=results,
            type_constraints=[(formal.type_str, _NUMBERS, "") for formal in inputs],
            attributes=[
                _attribute(p) for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in _NOT_ATTRIBUTES
            ],
        )
        return operator(name, versions=(1,), allowance=allowance, domain=domain, schema=schema, older=older)(function)

    return register


def _input(parameter: inspect.Parameter) -> OpSchema.FormalParameter:
    if parameter.kind is parameter.VAR_POSITIONAL:
        option = _Option.Variadic
    else:
        is_optional = parameter.default is not parameter.empty or NoneType in get_args(parameter.annotation)
        option = _Option.Optional if is_optional else _Option.Single
    return OpSchema.FormalParameter(parameter.name, f"T_{parameter.name}", param_option=option, is_homogeneous=False)


def _attribute(parameter: inspect.Parameter) -> OpSchema.Attribute:
    """The description lists the permitted words, as those of ONNX's own attributes do."""
    annotation, words = parameter.annotation, ""
    if get_origin(annotation) in (Union, UnionType):
        [annotation] = (choice for choice in get_args(annotation) if choice is not NoneType)
    if get_origin(annotation) is Literal:
        annotation, words = str, " ".join(get_args(annotation))
    kind = _ATTRIBUTE_TYPES[annotation]
    if parameter.default in (parameter.empty, None, ()):
        return OpSchema.Attribute(parameter.name, kind, words, required=parameter.default is parameter.empty)
    default = float(parameter.default) if annotation is float else parameter.default
    return OpSchema.Attribute(parameter.name, helper.make_attribute(parameter.name, default), words)
