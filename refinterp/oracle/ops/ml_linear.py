"""The linear models and support vector machines of ai.onnx.ml. Where the spec is silent they follow LIBSVM."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model import work
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import Edge
from refinterp.oracle.context import Context, Convention, Reading
from refinterp.oracle.ops.ml_scores import Classification, Scores, class_labels, predictor

_LEAST_PROBABILITY = 1e-7
_COUPLING_ROUNDS = 100
_COUPLING_TOLERANCE = 0.005


def _rows(flat: Sequence[float], x: Tensor) -> Tensor:
    """A flat attribute as rows of one value per feature."""
    if len(flat) == 0 or len(flat) % x.shape[1]:
        raise InvalidNode(f"{len(flat)} coefficients don't fit {x.shape[1]} features")
    require_size((len(x), len(flat) // x.shape[1]))
    return np.reshape(flat, (-1, x.shape[1]))


def _products(x: Tensor, rows: Tensor, offsets: Sequence[float] | Tensor = ()) -> Scores:
    if len(offsets) not in (0, 1, len(rows)):
        raise InvalidNode(f"it has {len(offsets)} intercepts for {len(rows)} sets of coefficients")
    offset = np.array(offsets) if len(offsets) else 0.0
    magnitude = k.matmul(x, rows.T, absolute=True) + np.abs(offset)
    return Scores.summed(k.add(k.matmul(x, rows.T), offset), magnitude, x.shape[1] + 1)


@predictor("LinearRegressor", versions=(1,), edge=Edge.SMOOTH)
def linear_regressor(
    x: Tensor,
    *,
    targets: int,
    post_transform: str,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    ctx: Context,
) -> Scores:
    raw = _products(x, _rows(coefficients, x).reshape(targets, x.shape[1]), intercepts)
    return raw.transformed(post_transform, ctx)


COMPLEMENT = Reading(
    "LinearClassifier",
    "With two classes, one score s and no post_transform, what is the first class's score?",
    default="-s",
    alternative="1 - s",
)


@predictor("LinearClassifier", versions=(1,))
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    post_transform: str,
    multi_class: int,  # it tells how the model was trained, and changes no result
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    ctx: Context,
) -> Classification:
    labels, raw = class_labels(classlabels_ints, classlabels_strings), _products(x, _rows(coefficients, x), intercepts)
    if (raw.value.shape[1], len(labels)) != (1, 2):
        return Classification.by_top_score(labels, raw, post_transform, ctx)
    result = Classification.by_top_score(labels, raw.for_two_classes(0.0), post_transform, ctx)
    if post_transform == "NONE" and ctx.takes(COMPLEMENT):
        return replace(result, scores=raw.for_two_classes(1.0))
    return result


def _kernel(x: Tensor, vectors: Tensor, kind: str, parameters: Sequence[float]) -> Scores:
    """The kernel of every example with every support vector."""
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kind == "RBF":
        squares = np.zeros((len(x), len(vectors)))
        work.spend(x.shape[1] * (work.PYTHON_STEP + work.NUMPY_ELEMENT * squares.size))
        for feature in range(x.shape[1]):
            gap = k.sub(x[:, feature, None], vectors[:, feature])
            squares = k.add(squares, k.mul(gap, gap))
        return Scores.summed(squares, 2 * squares, x.shape[1]).through(lambda d: k.exp(k.mul(-gamma, d)), absolute=1)
    if kind == "LINEAR":
        return _products(x, vectors)
    inner = _products(x, k.mul(gamma, vectors), [offset])
    if kind == "POLY":
        return inner.through(lambda value: k.power(value, degree), ulps=4 + abs(degree))
    if kind == "SIGMOID":
        return inner.through(k.tanh, ulps=8, absolute=4)
    raise InvalidNode(f"kernel_type {kind!r} is not defined")


def _decisions(kernel: Scores, weights: Tensor, rho: Sequence[float]) -> Scores:
    sums = _products(kernel.value, weights, rho)
    return replace(sums, error=sums.error + k.matmul(kernel.error, weights.T, absolute=True))


@predictor("SVMRegressor", versions=(1,))
def svm_regressor(
    x: Tensor,
    *,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    coefficients: Sequence[float] = (),
    kernel_params: Sequence[float] = (),
    rho: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    ctx: Context,
) -> Scores:
    if n_supports:
        kernel = _kernel(x, _rows(support_vectors, x), kernel_type, kernel_params)
        raw = _decisions(kernel, np.reshape(coefficients, (1, n_supports)), rho)
    else:
        raw = _products(x, np.reshape(coefficients, (1, -1)), rho)
    if one_class:
        raw = raw.through(lambda decision: np.where(decision > 0, 1.0, -1.0), ulps=0)
    return raw.transformed(post_transform, ctx)


def _pair_weights(coefficients: Sequence[float], vectors_per_class: Sequence[int]) -> Tensor:
    """A row for each pair of classes. Every vector has a coefficient against each class but its own."""
    classes, vectors = len(vectors_per_class), sum(vectors_per_class)
    against = np.reshape(coefficients, (classes - 1, vectors))
    require_size((classes * (classes - 1) // 2, vectors))
    owner = np.repeat(np.arange(classes), vectors_per_class)
    pairs = combinations(range(classes), 2)
    return np.array([np.select([owner == i, owner == j], [against[j - 1], against[i]]) for i, j in pairs])


def _votes(first_wins: Tensor, second_wins: Tensor, classes: int) -> Tensor:
    votes = np.zeros((len(first_wins), classes), np.int64)
    for pair, (i, j) in enumerate(combinations(range(classes), 2)):
        votes[:, i] += first_wins[:, pair]
        votes[:, j] += second_wins[:, pair]
    return votes


def _couple(pairwise: Tensor, classes: int, tolerance: Tensor | float) -> Tensor:
    """Class probabilities from pairwise ones, by the second method of Wu, Lin and Weng (2004).

    It minimises p'Qp where p sums to 1, one coordinate at a time. Where it stops is part of the result.
    """
    beats = np.zeros((len(pairwise), classes, classes))
    first, second = np.triu_indices(classes, 1)
    beats[:, first, second], beats[:, second, first] = pairwise, k.sub(1.0, pairwise)
    q = -k.mul(beats, beats.swapaxes(1, 2))
    q[:, range(classes), range(classes)] = k.reduce("sum", k.mul(beats, beats), 1, keepdims=False)

    def residual(p: Tensor) -> Tensor:
        gradient = k.matmul(q, p[..., None])[..., 0]
        return k.sub(k.reduce("sum", k.mul(p, gradient), 1), gradient)

    p = np.full((len(pairwise), classes), 1 / classes)
    for _ in range(_COUPLING_ROUNDS):
        moving = ~(np.abs(residual(p)).max(1, keepdims=True) < tolerance)
        if not moving.any():
            break
        for c in range(classes):
            change = np.where(moving, k.div(residual(p)[:, [c]], q[:, c, [c]]), 0.0)
            p = k.div(k.add(p, change * (np.arange(classes) == c)), k.add(1.0, change))
    return p


def _probabilities(decisions: Scores, slopes: Sequence[float], offsets: Sequence[float], classes: int) -> Scores:
    logits = decisions.through(lambda value: k.mul(value, np.array(slopes)), ulps=1).plus(np.array(offsets))
    pairwise = logits.through(
        lambda logit: np.clip(k.sigmoid(-logit), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), absolute=4
    )
    error = pairwise.error.sum(1, keepdims=True) + 8 * classes * pairwise.unit
    value, *other_stops = (
        _couple(pairwise.value, classes, _COUPLING_TOLERANCE / classes + side * error) for side in (0, -1, 1)
    )
    return Scores(value, 2 * error + np.abs(np.array(other_stops) - value).max(0))


PAIRWISE_VOTES = Convention(
    "SVMClassifier",
    "how support vectors give labels and scores",
    "LIBSVM's layout and voting. Scores are the decisions of each pair of classes, and `[-s, s]` for two classes.",
    decides_shape=True,
)
PAIRWISE_COUPLING = Convention(
    "SVMClassifier",
    "how `prob_a` and `prob_b` give probabilities",
    "LIBSVM's pairwise coupling, with its stopping rule.",
)


@predictor("SVMClassifier", versions=(1,))
def svm_classifier(
    x: Tensor,
    *,
    kernel_type: str,
    post_transform: str,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Sequence[float] = (),
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    rho: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    ctx: Context,
) -> Classification:
    """Each pair of classes votes. The scores are the pairs' decisions, or with `prob_a` the classes' probabilities."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    if not any(vectors_per_class):
        return Classification.by_top_score(labels, _products(x, _rows(coefficients, x), rho), post_transform, ctx)
    if (classes := len(labels)) != len(vectors_per_class):
        raise InvalidNode(f"it has {classes} labels, but support vectors for {len(vectors_per_class)} classes")
    kernel = _kernel(x, _rows(support_vectors, x), kernel_type, kernel_params)
    scores = _decisions(kernel, _pair_weights(coefficients, vectors_per_class), rho)
    positive, unsure = scores.value > 0, np.abs(scores.value) <= scores.error
    certain = _votes(positive & ~unsure, ~positive & ~unsure, classes)
    contenders = certain + _votes(unsure, unsure, classes) >= certain.max(1, keepdims=True)
    ctx.relies_on(PAIRWISE_VOTES, [0] if prob_a else None)
    if prob_a:
        ctx.relies_on(PAIRWISE_COUPLING, [1])
        scores = _probabilities(scores, prob_a, prob_b, classes)
    elif classes == 2:
        scores = scores.for_two_classes(0.0)
    winners = _votes(positive, ~positive, classes).argmax(1)
    return Classification(labels, winners, contenders, scores.transformed(post_transform, ctx, 1))
