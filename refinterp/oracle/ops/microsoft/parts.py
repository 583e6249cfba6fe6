"""The standard operators inside a fused one, each with its own allowance."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.values import Data, Tensor, Typed
from refinterp.oracle.allowances.rules import Bound, Edge, Step
from refinterp.oracle.context import Context, Evaluation
from refinterp.oracle.registry import OPERATORS, Operator


@dataclass(frozen=True)
class Part:
    """An operator of the default domain, with every attribute that its function needs."""

    name: str
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int | None = None
    """None stands for the newest."""

    @property
    def version(self) -> int:
        return self.opset or max(OPERATORS["", self.name])

    @property
    def operator(self) -> Operator:
        return OPERATORS["", self.name][self.version]

    def __call__(self, *inputs: Data, **replaced: Any) -> Tensor:
        """Its first result."""
        return self._results(*inputs, **replaced)[0]

    def _results(self, *inputs: Data, **replaced: Any) -> list[Tensor]:
        operator, keywords = self.operator, self.attributes | replaced
        if operator.wants_context:
            keywords["ctx"] = Context(self.version, [None] * len(inputs), 1, Evaluation())
        results = operator.function(*inputs, **keywords)
        listed = results if type(results) is tuple else (results,)
        return [np.asarray(x.data if isinstance(x, Typed) else x) for x in listed]

    def bounded(self, step: Step, *inputs: Data) -> tuple[Tensor, list[Bound]]:
        """Its first result and its bounds, when it reads `inputs` and works in the precision of the fused node."""
        results = self._results(*inputs)
        own = replace(
            step, inputs=inputs, outputs=results, attributes=self.attributes, version=self.version, again=self._results
        )
        rule = self.operator.allowance.of(own)
        assert rule.bound is not None
        bounds = rule.bound(own)
        return results[0], [bounds] if isinstance(bounds, Bound) else [*bounds] or [Bound()]

    def following(self, step: Step, z: Tensor, of_z: Bound) -> Bound:
        """For an activation of `z`: its own error, and that of `z` times its steepest slope within that error."""
        y, (own, *_) = self.bounded(step, z)
        reach = np.fmax(np.abs(self(z - of_z.limit) - y), np.abs(self(z + of_z.limit) - y))
        reach = np.where(np.isfinite(reach), reach, 0.0)
        slope = np.where(reach > 0, reach / of_z.limit, 0.0)
        noise, drift = (np.where(reach > 0, slope * error, 0.0) for error in (of_z.own_error, of_z.shared_error))
        if self.operator.allowance.edge is Edge.JUMP:  # an element that crosses the threshold errs by the whole jump
            noise = np.where(slope > 2, reach, noise)
        return replace(own.plus(Bound(reach, noise, drift, of_z.lean)), correctly_rounded=False)


def require_shape(name: str, x: Tensor | None, *shapes: tuple[int, ...]) -> None:
    """An input that is given must have one of the shapes."""
    if x is not None and x.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise InvalidNode(f"{name} must have the shape {wanted}, not {list(x.shape)}")


def channels_in_front(x: Tensor, channels_last: int) -> Tensor:
    """The layout of the standard operators."""
    return np.moveaxis(x, -1, 1) if channels_last else x


def channels_back(x: Tensor, channels_last: int) -> Tensor:
    """Undoes `channels_in_front`."""
    return np.moveaxis(x, 1, -1) if channels_last else x
