"""The tree ensembles of ai.onnx.ml."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.context import Context, Convention
from refinterp.oracle.ops.ml_scores import POST_TRANSFORMS, Classification, Scores, class_labels, predictor

# Each in the order of its numbers in TreeEnsemble.
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MEMBER, _LEAF = _MODES.index("BRANCH_MEMBER"), _MODES.index("LEAF")


@dataclass(frozen=True)
class Forest:
    """Arrays over all nodes, leaves included, and then over all votes."""

    roots: Tensor
    modes: Tensor
    features: Tensor
    thresholds: Tensor
    missing_is_true: Tensor
    children: Tensor
    """[2, nodes]: the false branches, then the true ones."""
    members: Tensor
    """The pairs of a node and a member of its set, each held as one complex number so that NumPy can look it up."""
    voters: Tensor
    targets: Tensor
    weights: Tensor

    def __post_init__(self) -> None:
        per_node = (self.modes, self.features, self.thresholds, self.missing_is_true, *self.children)
        if len(set(map(len, per_node))) != 1 or not len(self.voters) == len(self.targets) == len(self.weights):
            raise InvalidNode("its lists of nodes or of votes differ in length")
        indices = (self.roots, self.features[self.modes != _LEAF], self.children, self.targets)
        if any(part.min(initial=0) < 0 for part in indices):
            raise InvalidNode("it has a negative node, feature or target index")
        if any((part >= len(self.modes)).any() for part in (self.roots, self.children)):
            raise InvalidNode("one of its roots or branches leads to no node")

    def _decide(self, nodes: Tensor, values: Tensor) -> Tensor:
        modes, taken = self.modes[nodes], np.empty(len(nodes), bool)
        for mode in np.flatnonzero(np.bincount(modes)):
            these = modes == mode
            if mode == _MEMBER:
                taken[these] = np.isin(nodes[these] + 1j * values[these], self.members)
            else:
                taken[these] = _COMPARISONS[mode](values[these], self.thresholds[nodes[these]])
        return np.where(np.isnan(values), self.missing_is_true[nodes] != 0, taken).astype(np.intp)

    def leaves(self, x: Tensor) -> Tensor:
        """[trees, examples]. All examples go down all trees together, a level at a time."""
        require_size((len(self.roots), len(x)))
        reached = np.repeat(self.roots, len(x))
        walking = np.arange(len(reached))
        for _ in range(len(self.modes) + 1):
            walking = walking[self.modes[reached[walking]] != _LEAF]
            if not len(walking):
                return reached.reshape(len(self.roots), len(x))
            nodes = reached[walking]
            reached[walking] = self.children[self._decide(nodes, x[walking % len(x), self.features[nodes]]), nodes]
        raise InvalidNode("one of its trees has a cycle")

    def scores(self, x: Tensor, targets: int, aggregate: str, dtype: np.dtype = FLOAT32) -> Scores:
        """A target that gets no vote scores 0, which for MIN and MAX is left open."""
        if aggregate not in _AGGREGATES:
            raise InvalidNode(f"aggregate_function {aggregate!r} is not defined")
        require_size((max(len(self.modes), len(x)), targets))
        if (self.targets >= targets).any():
            raise InvalidNode(f"a leaf votes for target {self.targets.max()}, of only {targets}")
        if (feature := self.features[self.modes != _LEAF].max(initial=-1)) >= x.shape[-1]:
            raise InvalidNode(f"a node tests feature {feature}, but its input has the shape {list(x.shape)}")
        combine, nothing = {"MIN": (np.fmin, np.nan), "MAX": (np.fmax, np.nan)}.get(aggregate, (np.add, 0.0))
        votes = np.full((len(self.modes), targets), nothing)
        combine.at(votes, (self.voters, self.targets), self.weights)
        total, magnitude = np.full((len(x), targets), nothing), np.zeros((len(x), targets))
        for leaves in self.leaves(x):
            total, magnitude = combine(total, votes[leaves]), magnitude + np.abs(votes[leaves])
        if combine is not np.add:
            return Scores(np.where(np.isnan(total), 0.0, total), np.where(np.isnan(total), np.inf, 0.0), dtype)
        divisor = float(len(self.roots) if aggregate == "AVERAGE" else 1)
        return Scores.summed(k.div(total, divisor), magnitude / divisor, len(self.roots), dtype)


def _integers(attributes: Mapping[str, Any], name: str) -> Tensor:
    return np.array(attributes.get(name, ()), np.int64)


def _floats(attributes: Mapping[str, Any], name: str) -> Tensor:
    return np.asarray(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), FLOAT64).ravel()


def _missing_is_true(attributes: Mapping[str, Any]) -> Tensor:
    given = _integers(attributes, "nodes_missing_value_tracks_true")
    return given if len(given) else np.zeros(len(attributes["nodes_modes"]), np.int64)


def _named(names: Sequence[str], number: int) -> str:
    return names[number] if 0 <= number < len(names) else str(number)


@predictor("TreeEnsemble", versions=(5,))
def tree_ensemble(
    x: Tensor, *, aggregate_function: int, post_transform: int, n_targets: int = 1, ctx: Context, **attributes: Any
) -> Scores:
    """Leaves are listed apart from the other nodes. Here they are numbered after them."""
    modes, weights = _integers(attributes, "nodes_modes"), _floats(attributes, "leaf_weights")
    if modes.max(initial=0) > _MEMBER:
        raise InvalidNode(f"node mode {modes.max()} is not defined")

    def with_leaves(values: Tensor, filler: int = 0) -> Tensor:
        return np.concatenate([values, np.full(len(weights), filler)])

    def children(side: str) -> Tensor:
        is_leaf = _integers(attributes, f"nodes_{side}leafs") != 0
        return with_leaves(_integers(attributes, f"nodes_{side}nodeids") + is_leaf * len(modes))

    members = _floats(attributes, "membership_values")
    ends = np.isnan(members)
    forest = Forest(
        roots=_integers(attributes, "tree_roots"),
        modes=with_leaves(modes, _LEAF),
        features=with_leaves(_integers(attributes, "nodes_featureids")),
        thresholds=with_leaves(_floats(attributes, "nodes_splits")),
        missing_is_true=with_leaves(_missing_is_true(attributes)),
        children=np.stack([children("false"), children("true")]),
        members=np.flatnonzero(modes == _MEMBER)[np.cumsum(ends)[~ends]] + 1j * members[~ends],
        voters=len(modes) + np.arange(len(weights)),
        targets=_integers(attributes, "leaf_targetids"),
        weights=weights,
    )
    scores = forest.scores(x, n_targets, _named(_AGGREGATES, aggregate_function), ctx.input_types[0] or FLOAT32)
    return scores.transformed(_named(POST_TRANSFORMS, post_transform), ctx)


def _forest_by_ids(attributes: Mapping[str, Any], prefix: str) -> Forest:
    """The older encoding names a node by its tree's id and its own. The votes' attributes start with `prefix`."""
    names = attributes.get("nodes_modes", ())
    if unknown := set(names) - (set(_MODES) - {"BRANCH_MEMBER"}):
        raise InvalidNode(f"node mode {min(unknown)!r} is not defined")
    modes = np.array(list(map(_MODES.index, names)), np.int64)
    trees, branching = _integers(attributes, "nodes_treeids"), modes != _LEAF
    ids = trees + 1j * _integers(attributes, "nodes_nodeids")
    order = np.argsort(ids)

    def positions(tree_ids: Tensor, node_ids: Tensor) -> Tensor:
        wanted = tree_ids + 1j * node_ids
        found = order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)]
        if np.any(ids[found] != wanted):
            raise InvalidNode("it refers to a tree node that it doesn't have")
        return found

    children = np.zeros((2, len(modes)), np.int64)
    for row, name in zip(children, ("nodes_falsenodeids", "nodes_truenodeids"), strict=True):
        row[branching] = positions(trees[branching], _integers(attributes, name)[branching])
    parentless = np.setdiff1d(np.arange(len(modes)), children[:, branching])
    roots = parentless[np.unique(trees[parentless], return_index=True)[1]]
    if len(roots) != len(np.unique(trees)):
        raise InvalidNode("one of its trees has a cycle")
    return Forest(
        roots=roots,
        modes=modes,
        features=_integers(attributes, "nodes_featureids"),
        thresholds=_floats(attributes, "nodes_values"),
        missing_is_true=_missing_is_true(attributes),
        children=children,
        members=np.empty(0, complex),
        voters=positions(_integers(attributes, f"{prefix}_treeids"), _integers(attributes, f"{prefix}_nodeids")),
        targets=_integers(attributes, f"{prefix}_ids"),
        weights=_floats(attributes, f"{prefix}_weights"),
    )


def _base_values(attributes: Mapping[str, Any], targets: int) -> Tensor:
    given = _floats(attributes, "base_values")
    return np.broadcast_to(given if len(given) else 0.0, targets)


@predictor("TreeEnsembleRegressor", versions=(1, 3, 5))
def tree_ensemble_regressor(
    x: Tensor, *, aggregate_function: str, post_transform: str, n_targets: int = 1, ctx: Context, **attributes: Any
) -> Scores:
    scores = _forest_by_ids(attributes, "target").scores(x, n_targets, aggregate_function)
    return scores.plus(_base_values(attributes, n_targets)).transformed(post_transform, ctx)


ONE_SCORE = Convention(
    "TreeEnsembleClassifier",
    "how two classes are scored when all votes are for one",
    "The votes score the second class. They are a probability s, giving `[1 - s, s]`, if no weight is negative and the "
    "transform is `NONE` or `PROBIT`. Otherwise they are a margin, giving `[-s, s]`.",
)


@predictor("TreeEnsembleClassifier", versions=(1, 3, 5))
def tree_ensemble_classifier(
    x: Tensor,
    *,
    post_transform: str,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    ctx: Context,
    **attributes: Any,
) -> Classification:
    """For two classes, exporters store the second one's score alone: a probability, or else a margin."""
    labels, forest = class_labels(classlabels_int64s, classlabels_strings), _forest_by_ids(attributes, "class")
    raw = forest.scores(x, len(labels), "SUM").plus(_base_values(attributes, len(labels)))
    if len(labels) == 2 and len(voted := np.unique(forest.targets)) == 1:
        ctx.relies_on(ONE_SCORE)
        is_probability = post_transform in ("NONE", "PROBIT") and forest.weights.min() >= 0
        raw = Scores(raw.value[:, voted], raw.error[:, voted]).for_two_classes(float(is_probability))
    return Classification.by_top_score(labels, raw, post_transform, ctx)
