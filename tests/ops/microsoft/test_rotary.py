"""onnxruntime's RotaryEmbedding against products of complex numbers."""

import numpy as np
import pytest

from refinterp.errors import InvalidNode, UnsupportedOperator
from tests.models import normal
from tests.ops.microsoft.attention_loops import changed, heads_of, one_ulp_up, tables, turned
from tests.ops.microsoft.nodes import assert_sharp, vendor_node, vendor_result
from tests.ops.statuses import runtime_outputs, verdicts

X, POSITIONS = normal(2, 3, 16), np.array([[4, 0, 2], [1, 1, 5]])


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("ids", "positions"), [(POSITIONS, POSITIONS), (np.array([2]), [[2, 3, 4]] * 2)])
@pytest.mark.parametrize(("width", "columns"), [(0, 4), (4, 2), (4, 4)])
def test_each_head_is_turned_by_the_angles_of_its_position(interleaved, ids, positions, width, columns):
    (cos, sin), heads, pairs = tables(6, columns), heads_of(X, 2), width // 2 or 4
    expected = heads.copy()
    for b, h, t in np.ndindex(2, 2, 3):
        expected[b, h, t] = turned(
            heads[b, h, t], cos[positions[b][t], :pairs], sin[positions[b][t], :pairs], interleaved
        )
    settings = {"interleaved": interleaved, "rotary_embedding_dim": width, "num_heads": 2 if width else 0}
    flat, split = (vendor_result("RotaryEmbedding", x, ids, cos, sin, **settings) for x in (X, heads.astype(X.dtype)))
    np.testing.assert_allclose([heads_of(flat, 2), split], [expected] * 2, atol=1e-6, rtol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_onnxruntime_passes_and_a_small_error_does_not(dtype):
    assert_sharp(
        *vendor_node("RotaryEmbedding", normal(2, 40, 576, dtype=dtype), np.array([7]), *tables(64, 32, dtype))
    )


def test_what_is_not_rotated_must_be_copied():
    node = vendor_node("RotaryEmbedding", X, POSITIONS, *tables(6, 2), num_heads=2, rotary_embedding_dim=4)
    outputs = runtime_outputs(*node)
    assert verdicts(*node, outputs) == {"right"}
    assert verdicts(*node, changed(outputs, "y0", np.s_[0, 0, 4], one_ulp_up)) == {"wrong"}


@pytest.mark.parametrize(
    ("ids", "settings", "error", "cause"),
    [
        ([4], {}, InvalidNode, "out of bounds"),
        ([0, 1, 2], {}, InvalidNode, "position_ids must have the shape"),
        ([0], {"rotary_embedding_dim": 8}, InvalidNode, "needs num_heads"),
        ([0], {"scale": 2.0}, UnsupportedOperator, "scale"),
    ],
)
def test_what_has_no_meaning_is_refused(ids, settings, error, cause):
    with pytest.raises(error, match=cause):
        vendor_result("RotaryEmbedding", X, np.array(ids), *tables(6, 4), **settings)
