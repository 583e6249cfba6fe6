"""A part of a program as a reproducer's Python source, which needs only torch."""

import inspect
import os
import textwrap
from typing import Iterator, List

import torch
from torch.fx import GraphModule

from . import parts, tensors

_HEAD = """import math
import operator
import os
from math import inf, nan

from torch import device
"""
_LOADER = """def load(path):
    weights = torch.load(os.path.join(os.path.dirname(path), "weights.pt"), weights_only=True)
    function = {function}

    @torch.no_grad()
    def run(feeds):
        fed = [laid_out(to_tensor(feeds[name]), layout) for name, layout in {layouts!r}]
        return [to_array(result) for result in function(*weights, *fed)]

    return run
"""


def write(cut: parts.Cut, inputs: List[str], backend: str, folder: str) -> str:
    """Write the weights to `folder`, and give the source."""
    weights = [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in cut.weights]
    torch.save(weights, os.path.join(folder, "weights.pt"))
    layouts = [(name, tensors.layout_of(node.meta["val"])) for name, node in zip(inputs, cut.fed)]
    function = "Part()" if backend == "eager" else f"torch.compile(Part(), backend={backend!r})"
    helpers = inspect.getsource(tensors).split('"""', 2)[2].strip()
    loader = _LOADER.format(function=function, layouts=layouts)
    return "\n\n\n".join([_HEAD + helpers, *_classes(cut.module, "Part"), loader])


def _classes(module: GraphModule, name: str) -> Iterator[str]:
    """The module's class, after those of its branches and bodies."""
    lines = ["def __init__(self):", "    super().__init__()"]
    for attribute, child in module.named_children():
        yield from _classes(child, f"{name}_{attribute}")
        lines.append(f"    self.{attribute} = {name}_{attribute}()")
    forward = module.code[module.code.index("def forward") :].strip()
    yield f"class {name}(torch.nn.Module):\n" + textwrap.indent("\n".join([*lines, "", forward]), "    ")
