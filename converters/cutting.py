"""What the runners of native models share to run a part of a model.

A part is `{"inputs": [{"name", "native", "dtype", "shape"}, ...], "outputs": [native name, ...]}`. An input whose
`native` is None is the model's own input `name`. Any other is a layer's output, which is fed in place of computing it.
"""

from typing import Any, Dict

Part = Dict[str, Any]


class CannotCut(Exception):
    """The part can't be run alone with the meaning that it has in the model. This is no fault of the framework."""


def unknown_tensor(name: str) -> CannotCut:
    return CannotCut("the framework has no tensor {!r}".format(name))


def unlisted_input(name: str) -> CannotCut:
    return CannotCut("the part's outputs depend on the model's input {!r}, which the part does not list".format(name))
