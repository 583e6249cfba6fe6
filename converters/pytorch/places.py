"""Where a node of a program's graph came from: its operator, its module and its line of source."""

import operator
import re
from typing import NamedTuple

from torch.fx import Node

_FRAME = re.compile(r'File "(?P<file>.*)", line (?P<line>\d+), in .*(?:\n +(?!File ")(?P<code>.*))?')
_IN_TORCH = re.compile(r"(^|/)torch/(nn|_?[a-z]\w*)(/|\.py$)|^<")
_LONGEST_CODE = 200


class Place(NamedTuple):
    name: str
    operator: str
    module: str
    line: str


def place_of(node: Node) -> Place:
    """One of several results has the place of the call that gave it."""
    while node.target is operator.getitem:
        node = node.all_input_nodes[0]
    modules = list(node.meta.get("nn_module_stack", {}).values())
    return Place(node.name, _operator(node), modules[-1][0] if modules else "", _line(node.meta.get("stack_trace", "")))


def _operator(node: Node) -> str:
    """Such as "aten.conv2d", or "aten.scatter_reduce.two" for an overload."""
    if hasattr(node.target, "_schema"):
        return str(node.target).removesuffix(".default")
    return getattr(node.target, "__name__", str(node.target))


def _line(stack_trace: str) -> str:
    """The innermost line of the model's own source. A model that is all torch's has none."""
    own = [frame for frame in _FRAME.finditer(stack_trace or "") if not _IN_TORCH.search(frame["file"])]
    if not own:
        return ""
    file, code = re.split(r"[/\\]", own[-1]["file"])[-1], (own[-1]["code"] or "").strip()[:_LONGEST_CODE]
    return f"{file}:{own[-1]['line']}" + f": {code}" * bool(code)
