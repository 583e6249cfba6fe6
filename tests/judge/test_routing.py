"""The twin of a segment that ends in a node with both a ranking and no closed form: a mixture of experts."""

import numpy as np
import pytest

from tests.models import make_model, node, normal
from tests.ops.statuses import verdicts

X, UP, DOWN = normal(6, 32), normal(2, 16, 32) / 6, normal(2, 32, 16) / 4
SCORES = np.float32([[1, 2], [2, 1], [1, 2], [2, 1], [1, 1.001], [1, 2]])


def verdict(scores, chosen, factor=1.0):
    """The scores are rounded on their way to the router. Each token has one expert, whose weight is exactly 1."""
    feeds = {"x": X, "scores": scores}
    mixture = node("MoE", "x, logits, up, , down", "y", domain="com.microsoft", k=1, normalize_routing_weights=1)
    nodes, weights = [node("Sqrt", "scores", "logits"), mixture], {"up": UP, "down": DOWN}
    model = make_model(nodes, feeds, weights=weights, domains={"com.microsoft": 1})
    y = np.stack([DOWN[expert] @ np.maximum(UP[expert] @ x, 0) for x, expert in zip(X, chosen, strict=True)])
    return verdicts(model, feeds, {"y": y * np.float32(factor)})


def test_the_experts_own_rounding_passes_but_not_a_factor_or_another_expert():
    assert verdict(SCORES, [1, 0, 1, 0, 1, 1]) == {"right"}
    assert verdict(SCORES, [1, 0, 1, 0, 1, 1], factor=1.001) == {"wrong"}
    assert verdict(SCORES, [1, 0, 1, 0, 0, 1]) == {"wrong"}


@pytest.mark.parametrize("ulps", [1, 4, 8])
def test_a_near_tie_frees_only_its_own_token(ulps):
    scores = SCORES.copy()
    scores[5] = 3, 3 + ulps * np.spacing(np.float32(3))
    assert verdict(scores, [1, 0, 1, 0, 1, 1]) == verdict(scores, [1, 0, 1, 0, 1, 0]) == {"right"}
    assert verdict(scores, [1, 0, 1, 0, 0, 0]) == verdict(scores, [1, 0, 1, 0, 1, 0], factor=1.001) == {"wrong"}
