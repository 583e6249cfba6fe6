"""Finds what a program's JSON holds that is not known to be harmless.

torch resolves operators by attribute, evaluates sizes with `sympy.sympify`, and pastes names into Python that it then
runs. So every text in the document must be in a listed field, and be of that field's form.
"""

# ruff: noqa: SIM905  (lists of words)

import ast
import importlib
import math
import operator
import re
from typing import Any, Callable, Dict, Iterator, Tuple

import torch

_FUNCTIONS = {
    *(f"_operator.{name}" for name in "add and_ eq floordiv ge getitem gt le lshift lt mod mul ne neg".split()),
    *(f"_operator.{name}" for name in "or_ pos pow rshift sub truediv".split()),
    *(f"torch.sym_{name}" for name in "float int ite max min not sqrt".split()),
    *(f"torch.ops.higher_order.{name}" for name in "associative_scan cond map_impl scan while_loop".split()),
    *(f"torch.ops.higher_order.wrap_with_{name}" for name in ("autocast", "set_grad_enabled")),
    "torch._sym_sqrt",
    "math.trunc",
}
_LIBRARIES = ("aten", "prims", "quantized_decomposed")
_TEXT_ARGUMENTS = set(
    """UPLO activation approximate assert_msg driver equation indexing interpolation mode norm ord p pad_mode padding
    padding_side reduce rounding_mode side""".split()
)
"""An operator of those libraries reaches outside its tensors only through a text, such as `from_file`'s file name."""
_SIZE_FUNCTIONS = set(
    """Abs Add And CeilDiv CeilToInt CleanDiv Eq Equality ExprCondPair Float FloatPow FloatTrueDiv FloorDiv FloorToInt
    GreaterThan Identity Integer IntTrueDiv IsNonOverlappingAndDenseIndicator LessThan LShift Max Min Mod
    ModularIndexing Mul Ne Not OpaqueUnaryFn_sqrt Or Piecewise Pow PowByNatural PythonMod Rational RoundDecimal
    RoundToInt RShift StrictGreaterThan StrictLessThan Symbol ToFloat TruncToFloat TruncToInt Unequality Where ceiling
    floor false int_oo oo true""".split()
)
_SIZE_SYNTAX = (ast.Expression, ast.Call, ast.keyword, ast.Load, ast.BinOp, ast.UnaryOp, ast.Compare)
_SYMBOL, _NUMBER = r"(s|u|zf|zuf)\d+", r"-?\d+(\.\d*)?(e[-+]?\d+)?"
_BY_NAME = ("tensor_values", "sym_int_values", "sym_bool_values", "sym_float_values", "custom_obj_values")
_MAPS = {*_BY_NAME, "as_string_to_argument", "range_constraints", "opset_version"}
"""The fields whose keys the file chooses."""


def unlisted_in(document: Dict[str, Any]) -> Iterator[str]:
    for field, text in _texts(document):
        what, is_harmless = _FIELDS.get(field, (f"the field {field}", lambda _: False))
        if not is_harmless(text):
            yield f"{what} {text[:200]!r}"


def targets_in(document: Dict[str, Any]) -> Iterator[str]:
    return (text for field, text in _texts(document) if field in ("target", "as_operator"))


def operator_named(target: str) -> Any:
    """None if there is no such operator."""
    root, *names = target.split(".")
    if names[:2] == ["ops", "quantized_decomposed"]:
        importlib.import_module("torch.ao.quantization.fx._decomposed")
    found = {"torch": torch, "_operator": operator, "math": math}.get(root)
    for name in names:
        found = getattr(found, name, None)
    return found


def made_plain(text: str) -> str:
    """With a space for each character that could end a string in the Python or C++ that torch pastes it into."""
    return "".join(c if c.isprintable() and c not in "\"'\\{}" else " " for c in text)


def _texts(value: Any, field: str = "") -> Iterator[Tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, field)
    elif isinstance(value, dict) and field in _FIELDS:
        yield f"{field} of the wrong type", str(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, f"{field}[]" if field in _MAPS else key)


def _is_operator(target: str) -> bool:
    if target in _FUNCTIONS:
        return True
    if not re.fullmatch(rf"torch\.ops\.({'|'.join(_LIBRARIES)})\.\w+\.\w+", target):
        return False
    found = operator_named(target)
    if not isinstance(found, torch._ops.OpOverload):
        return found is None  # a newer torch's, which loading reports
    return all(x.name in _TEXT_ARGUMENTS for x in found._schema.arguments if re.search(r"\bstr\b", str(x.type)))


def _is_size(text: str) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, RecursionError):
        return False
    return all(map(_is_part_of_size, nodes)) and bool(re.fullmatch(r"[\w ()',.=<>!*/%+-]+", text, re.ASCII))


def _is_part_of_size(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id in _SIZE_FUNCTIONS or bool(re.fullmatch(_SYMBOL, node.id))
    if isinstance(node, ast.Constant):  # sympy evaluates the texts that its functions get
        return isinstance(node.value, (int, float)) or bool(re.fullmatch(f"{_SYMBOL}|{_NUMBER}", str(node.value)))
    return isinstance(node, (*_SIZE_SYNTAX, ast.operator, ast.unaryop, ast.cmpop))


def _is_name(text: str) -> bool:
    return not text or text.isidentifier()


def _is_plain(text: str) -> bool:
    return text == made_plain(text)


def _is_path(text: str) -> bool:
    """Of a weight. Each step is an attribute."""
    return _is_plain(text) and not re.search(r"(^|\.)__\w*__($|\.)", text)


def _is_data(text: str) -> bool:
    return True


_FIELDS: Dict[str, Tuple[str, Callable[[str], bool]]] = {
    **dict.fromkeys(["target", "as_operator"], ("the operator", _is_operator)),
    "expr_str": ("the size", _is_size),
    **dict.fromkeys(["name", "as_name", "user_input_name", "type", "verifiers"], ("the name", _is_name)),
    **dict.fromkeys(["parameter_name", "buffer_name", "tensor_constant_name", "fqn"], ("the weight's name", _is_path)),
    **dict.fromkeys(["as_float", "as_floats", "as_float_lists", "real", "imag"], ("the number", _is_plain)),
    **dict.fromkeys(["as_string", "as_strings"], ("the text", _is_plain)),
    **dict.fromkeys(["stack_trace", "nn_module_stack", "torch_fn", "torch_version"], ("the text", _is_data)),
    **dict.fromkeys(["in_spec", "out_spec"], ("the text", _is_data)),  # the loader has replaced these
}
