"""Valid values for inputs that steer an operator: shapes, axes, counts and flags."""

from typing import Any

from refinterp.tensors.generation.decoder import SEQUENCE
from refinterp.tensors.generation.sizes import RECURRENT
from refinterp.tensors.generation.survey import Survey, Use

_TO_THE_END = 2**31 - 1

_CONSTANTS: dict[tuple[str, int], tuple[str, float]] = {
    ("Clip", 1): ("lower bound", 0),
    ("Clip", 2): ("upper bound", 1),
    ("CumProd", 1): ("axis", 0),
    ("CumSum", 1): ("axis", 0),
    ("Dropout", 1): ("ratio", 0.5),
    ("Dropout", 2): ("training mode", False),
    ("Loop", 0): ("trip count", 3),
    ("Loop", 1): ("condition", True),
    ("NonMaxSuppression", 3): ("threshold", 0.5),
    ("OneHot", 1): ("depth", SEQUENCE),
    ("Range", 0): ("start", 0),
    ("Range", 1): ("limit", SEQUENCE),
    ("Range", 2): ("step", 1),
    ("SequenceAt", 1): ("position", 0),
    ("SequenceErase", 1): ("position", 0),
    ("SequenceInsert", 2): ("position", 0),
    ("Slice", 1): ("start", 0),
    ("Slice", 2): ("end", _TO_THE_END),
    ("Slice", 4): ("step", 1),
    ("Tile", 1): ("repeat count", 2),
    ("Trilu", 1): ("diagonal", 0),
}


def operand(survey: Survey, use: Use, count: int) -> tuple[str, Any] | None:
    """What an input of `count` elements is to this node, and one value or `count` values for it."""
    node, key = use.node, (use.node.op_type, use.slot)
    if key in _CONSTANTS:
        return _CONSTANTS[key]
    if node.op_type in RECURRENT and use.slot == 4:
        return "length", survey.size(node.inputs[0], use.attribute("layout", 0)) or 1
    if key == ("ReverseSequence", 1):
        return "length", survey.size(node.inputs[0], use.attribute("time_axis", 0)) or 1
    if key == ("TopK", 1):
        axis = use.attribute("axis", -1)
        return "k", survey.size(node.outputs[0], axis) or min(survey.size(node.inputs[0], axis) or 1, 3)
    if key in (("Split", 1), ("SplitToSequence", 1)):
        return "sizes", _split(survey, use, count)
    if key in (("Resize", 2), ("Upsample", 1)) or (key == ("Resize", 1) and len(node.inputs) == 2):
        return "scales", [1, 1, *[2] * count][:count] if count > 2 else 2
    if key in (("Reshape", 1), ("Expand", 1), ("ConstantOfShape", 0), ("Resize", 3)):
        return "shape", _shape(survey, use, count)
    if key == ("AffineGrid", 1):
        return "size", [survey.size(node.inputs[0], 0) or 1, *[3] * (count - 1)]
    if key == ("Pad", 1):  # an axis of one element has nothing to reflect
        return "padding", int(use.attribute("mode", b"") != b"reflect")
    if key == ("Squeeze", 1):
        ones = [axis for axis, dim in enumerate(survey.shape(node.inputs[0])) if dim == 1]
        return "axes", ones[:count] if len(ones) >= count else list(range(count))
    if key in (("Unsqueeze", 1), ("Slice", 3), ("Pad", 3)) or (node.op_type.startswith("Reduce") and use.slot == 1):
        return "axes", list(range(count))
    return None


def _split(survey: Survey, use: Use, count: int) -> list[int]:
    total = survey.size(use.node.inputs[0], use.attribute("axis", 0))
    return [1 if total is None else (total + part) // count for part in range(count)]


def _shape(survey: Survey, use: Use, count: int) -> Any:
    """The shape that the result declares, or else one that suits the data."""
    result, data = survey.shape(use.node.outputs[0]), survey.shape(use.node.inputs[0])
    if not use.whole:  # the input is only a part of the shape
        return 1 if use.node.op_type in ("Reshape", "Expand") else 2
    if len(result) == count and all(isinstance(dim, int) for dim in result):
        return list(result)
    if use.node.op_type == "Reshape":
        return [*[1] * (count - 1), -1][:count]
    if use.node.op_type == "Resize" and len(data) == count and all(isinstance(dim, int) for dim in data):
        return [*data[:2], *(2 * dim for dim in data[2:])]
    return 1 if use.node.op_type == "Expand" else 2
