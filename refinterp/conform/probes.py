"""Models that are run to learn what a target takes. They are not judged, and are no cases."""

import time
from functools import cached_property

import numpy as np
from onnx import helper

from refinterp.judge.case import Case
from refinterp.model.dtypes import FLOAT32
from refinterp.model.graph import Model, tensor_type
from refinterp.targets.interface import Refused, Target, TargetFailure

_OPERATORS = ("Relu", "Abs", "Identity")
_USUAL_OPSETS = (13, 17, 11, 9, 21)
_SLOW_SECONDS = 0.25


class Probes:
    """What holds for the target whatever the operator is asked only once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._opsets: dict[int, bool] = {}

    def takes(self, case: Case) -> bool:
        """A crash is no refusal."""
        return not isinstance(self._failure(case), Refused)

    def takes_opset(self, opset: int) -> bool:
        """False only if the target fails at this opset on the plainest of models, which it runs at another."""
        if opset not in self._opsets:
            self._opsets[opset] = self._plainest is None or not self._failure(_one_node(self._plainest[0], opset))
        return self._opsets[opset]

    @cached_property
    def is_slow(self) -> bool:
        """Whether even the plainest model takes long to load and run."""
        if self._plainest is None:
            return False
        for size in (5, 6):  # not one that it has met, and may have kept
            start = time.monotonic()
            self.takes(_one_node(*self._plainest, size))
            if time.monotonic() - start < _SLOW_SECONDS:
                return False
        return True

    @cached_property
    def _plainest(self) -> tuple[str, int] | None:
        """An operator and an opset that the target runs."""
        pairs = ((operator, opset) for operator in _OPERATORS for opset in _USUAL_OPSETS)
        return next((pair for pair in pairs if not self._failure(_one_node(*pair))), None)

    def _failure(self, case: Case) -> TargetFailure | None:
        try:
            self.target.run_once(case.model, case.feeds, optimize=True)
        except TargetFailure as failure:
            return failure
        return None


def _one_node(operator: str, opset: int, size: int = 4) -> Case:
    x = np.linspace(-1, 1, 6 * size, dtype=FLOAT32).reshape(1, 2, 3, size)
    ends = [[helper.make_value_info(name, tensor_type(FLOAT32, x.shape))] for name in "xy"]
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "probe", ends[0], ends[1])
    opsets = [helper.make_opsetid("", opset)]
    ir_version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    return Case(Model(helper.make_model(graph, opset_imports=opsets, ir_version=ir_version), {}), {"x": x})
