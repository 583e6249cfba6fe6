"""The number formats to which a lowered model rounds its tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from refinterp.model.dtypes import FLOAT32, precision, round_to, type_name
from refinterp.model.values import Tensor, Typed, widen
from refinterp.oracle.call import Call
from refinterp.oracle.context import Evaluation

_BEYOND_ANY_GRID = 1e30


class Format(ABC):
    name: str

    @abstractmethod
    def rounded(self, x: Tensor) -> Tensor:
        """The values that the format holds in place of these, in a float type."""

    @abstractmethod
    def outside(self, x: Tensor) -> Tensor:
        """Marks the elements that lie beyond the format's range."""

    @abstractmethod
    def limits(self, x: Tensor) -> tuple[float, float]:
        """The smallest magnitude that it resolves, and the largest that it holds."""


@dataclass(frozen=True)
class Half(Format):
    dtype: np.dtype
    is_constant: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", type_name(self.dtype))

    def stored(self, x: Tensor) -> Tensor:
        """In the type itself. A constant stays finite, so that 0 times a mask is 0, and an epsilon stays above 0."""
        halved, limits = round_to(x, self.dtype), precision(self.dtype)
        if not self.is_constant or not x.size:
            return halved
        if x.size == 1 and not halved.any():
            return round_to(np.asarray(np.sign(x) * limits.smallest), self.dtype)
        if -limits.largest <= x.min() and x.max() <= limits.largest:
            return halved
        return np.where(
            np.isfinite(x), round_to(np.asarray(x.clip(-limits.largest, limits.largest)), self.dtype), halved
        )

    def rounded(self, x: Tensor) -> Tensor:
        return self.stored(x).astype(x.dtype)

    def outside(self, x: Tensor) -> Tensor:
        (floor, ceiling), sizes = self.limits(x), np.abs(x)
        return np.asarray((sizes < floor) | (sizes > ceiling))

    def limits(self, x: Tensor) -> tuple[float, float]:
        return precision(self.dtype).smallest_normal, precision(self.dtype).largest


class Quantiser(Format):
    """A node that quantises, and the one that undoes it."""

    def __init__(self, calls: Sequence[Call], constants: Mapping[str, Typed]) -> None:
        self._calls, self.name = calls, "a quantiser"
        self._constants = {name: constants[name] for call in calls for name in call.node.reads if name in constants}
        self.is_dynamic = len(calls[0].node.inputs) == 1

    def _run(self, x: Tensor) -> dict[str, Typed]:
        scope = self._constants | {self._calls[0].node.inputs[0]: Typed(x, FLOAT32)}
        for call in self._calls:
            results = call.run([scope.get(name) for name in call.node.inputs], scope, Evaluation())
            scope.update(zip(call.node.outputs, results, strict=False))
        return scope

    def rounded(self, x: Tensor) -> Tensor:
        return widen(self._run(x)[self._calls[-1].node.outputs[0]].data)

    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest and the highest value, for each element."""
        if self.is_dynamic:
            return np.asarray(x.min(initial=0)), np.asarray(x.max(initial=0))
        return self.rounded(np.full(x.shape, -_BEYOND_ANY_GRID)), self.rounded(np.full(x.shape, _BEYOND_ANY_GRID))

    def outside(self, x: Tensor) -> Tensor:
        """Up to half a step past an end, the error is that of any rounding."""
        (low, high), margin = self.ends(x), self._step(x) / 2
        return np.asarray((x < low - margin) | (x > high + margin))

    def limits(self, x: Tensor) -> tuple[float, float]:
        return self._step(x), max(float(np.abs(end).max(initial=0)) for end in self.ends(x))

    def _step(self, x: Tensor) -> float:
        scales = (self._run(x) if self.is_dynamic else self._constants)[self._calls[-1].node.inputs[1]].data
        return float(np.abs(widen(scales)).min())
