"""What the regressors and classifiers of ai.onnx.ml share: scores that carry their allowance, and labels.

A label depends on which scores are too close to rank, so these operators work out each score's allowance as they go.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64, STRING, precision
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import open_where
from refinterp.oracle.allowances.rules import Arithmetic, Bound, Bounds, Edge, Rule, Step
from refinterp.oracle.allowances.sums import sum_bound
from refinterp.oracle.context import Context, Convention, Evaluation
from refinterp.oracle.registry import operator

ML = "ai.onnx.ml"
POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order of their numbers in TreeEnsemble."""

_ZERO_SCORE = 1e-7

SOFTMAX_ZERO = Convention(
    "the regressors and classifiers of ai.onnx.ml",
    "what `SOFTMAX_ZERO` does with a score of zero",
    "Scores up to 1e-7 in size give 0, and the others share a softmax.",
)
PROBIT = Convention(
    "the regressors and classifiers of ai.onnx.ml",
    "how `PROBIT` is computed",
    "The exact quantile of the normal distribution.",
)


@dataclass(frozen=True)
class Scores:
    """One row per example."""

    value: Tensor
    error: Tensor
    dtype: np.dtype = FLOAT32

    @classmethod
    def summed(cls, value: Tensor, magnitude: Tensor, count: int, dtype: np.dtype = FLOAT32) -> "Scores":
        return cls(value, np.asarray(sum_bound(magnitude, value, count, Arithmetic(dtype)).limit), dtype)

    @property
    def unit(self) -> float:
        return precision(self.dtype).unit

    def through(self, function: Callable[[Tensor], Tensor], ulps: float = 4, absolute: float = 0) -> "Scores":
        """Apply a monotonic or convex function, which has its own error of `ulps` plus `absolute` times u."""
        value = function(self.value)
        spread = np.fmax(*(np.abs(function(self.value + side * self.error) - value) for side in (-1, 1)))
        return Scores(value, spread + self.unit * (2 * ulps * np.abs(value) + absolute), self.dtype)

    def plus(self, offset: Tensor) -> "Scores":
        value = k.add(self.value, offset)
        return Scores(value, self.error + 2 * self.unit * (np.abs(self.value) + np.abs(offset)), self.dtype)

    def for_two_classes(self, total: float) -> "Scores":
        """One column of the second class's scores, with the first's before it: a pair adds up to `total`."""
        value = np.hstack([k.sub(total, self.value), self.value])
        return Scores(value, np.hstack([self.error + 2 * self.unit, self.error]), self.dtype)

    def transformed(self, name: str, ctx: Context, output: int = 0) -> "Scores":
        """`output` is the position of the scores among the node's outputs."""
        match name:
            case "NONE":
                return self
            case "LOGISTIC":
                return self.through(k.sigmoid, absolute=4)
            case "PROBIT":  # it is defined through erf(2p - 1), and that argument is rounded
                ctx.relies_on(PROBIT, [output])
                return replace(self, error=self.error + self.unit).through(_probit)
            case "SOFTMAX":
                return self._softmax(self.value)
            case "SOFTMAX_ZERO":
                counts = np.abs(self.value) > _ZERO_SCORE
                if not counts.all():
                    ctx.relies_on(SOFTMAX_ZERO, [output], lambda _: np.asarray(~counts.all(1, keepdims=True)))
                return self._softmax(np.where(counts, self.value, -np.inf))
        raise InvalidNode(f"post_transform {name!r} is not defined")

    def _softmax(self, logits: Tensor) -> "Scores":
        value = k.softmax(logits, 1)
        exponent_error = self.error + 2 * self.unit * (self.value.max(1, keepdims=True) - self.value + 4)
        sum_error = (value * exponent_error).sum(1, keepdims=True) + self.unit * (value.shape[1] + 2)
        return Scores(value, value * k.expm1(exponent_error + sum_error), self.dtype)

    def contenders(self) -> Tensor:
        """The columns that could be the highest of their row."""
        return ~(self.value + self.error < (self.value - self.error).max(1, keepdims=True))

    def outputs(self) -> Tensor:
        return self.value

    def bounds(self) -> Bounds:
        return Bound(self.error)


def _probit(p: Tensor) -> Tensor:
    inside = (p > 0) & (p < 1)
    result = np.select([p == 0, p == 1], [-math.inf, math.inf], math.nan)
    result[inside] = [NormalDist().inv_cdf(value) for value in p[inside].tolist()]
    return result


@dataclass(frozen=True)
class Classification:
    labels: Tensor
    winners: Tensor
    contenders: Tensor
    """Which classes could win within rounding. The spec doesn't say how a tie is broken, so tied ones can too."""
    scores: Scores

    @classmethod
    def by_top_score(cls, labels: Tensor, raw: Scores, post_transform: str, ctx: Context) -> "Classification":
        if raw.value.shape[1] != len(labels):
            raise InvalidNode(f"it has {len(labels)} labels for {raw.value.shape[1]} scores")
        return cls(labels, raw.value.argmax(1), raw.contenders(), raw.transformed(post_transform, ctx, 1))

    def outputs(self) -> tuple[Tensor, Tensor]:
        return self.labels[self.winners], self.scores.value

    def _is_contender(self, got: Tensor) -> Tensor:
        return np.asarray(((got[:, None] == self.labels) & self.contenders).any(1))

    def bounds(self) -> Bounds:
        """A bound can name one rival. Where there are more, the label is left open among them."""
        rivals = self.contenders & (np.arange(len(self.labels)) != self.winners[:, None])
        neighbour = self.labels[np.where(rivals.any(1), rivals.argmax(1), self.winners)]
        return replace(open_where(rivals.sum(1) > 1, self._is_contender), neighbour=neighbour), Bound(self.scores.error)


def class_labels(numbers: Sequence[int], names: Sequence[str]) -> Tensor:
    if bool(numbers) == bool(names):
        raise InvalidNode("it needs exactly one list of class labels")
    return np.array(numbers, np.int64) if numbers else np.array(names, STRING)


Predict = TypeVar("Predict", bound=Callable[..., Scores | Classification])


def predictor(name: str, *, versions: Iterable[int], edge: Edge = Edge.ORDER) -> Callable[[Predict], Predict]:
    """Register a function from float64 examples, one per row, to a prediction: it is operator and rule in one."""

    def register(predict: Predict) -> Predict:
        def predicted(x: Tensor, **attributes: Any) -> Scores | Classification:
            if x.ndim not in (1, 2):
                raise InvalidNode(f"its input must have rank 1 or 2, not {x.ndim}")
            return predict(np.atleast_2d(x).astype(FLOAT64, copy=False), **attributes)

        @wraps(predict)
        def run(x: Tensor, **attributes: Any) -> Any:
            return predicted(x, **attributes).outputs()

        def bound(step: Step) -> Bounds:
            ctx = Context(step.version, step.input_types, len(step.outputs), Evaluation())
            return predicted(step.input(0), ctx=ctx, **step.attributes).bounds()

        operator(name, versions=versions, allowance=Rule("sum, carried through", bound, edge), domain=ML)(run)
        return predict

    return register
