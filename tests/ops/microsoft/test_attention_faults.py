"""The usual faults of an attention kernel, which onnxruntime is made to commit by giving it another node."""

import numpy as np
import pytest

from tests.models import normal
from tests.ops.microsoft.attention_loops import int32, tables
from tests.ops.microsoft.nodes import vendor_node
from tests.ops.statuses import runtime_outputs, verdicts

HEADS, SIZE, TOKENS, CACHED = 4, 16, 6, 10
WIDTH, TOTAL = HEADS * SIZE, TOKENS + CACHED


def step(name, dtype, *, scale=0.25, keys=TOTAL - 2, is_stale=False):
    """One step on a cache, in which a mask or a window leaves so many keys. A stale cache repeats a token."""
    x, bias = normal(3, 1, TOKENS, WIDTH, dtype=dtype), normal(3 * WIDTH, seed=1, dtype=dtype)
    past, codes = normal(2, 1, HEADS, CACHED, SIZE, seed=2, dtype=dtype), np.random.default_rng(0)
    if is_stale:
        past[..., -1, :] = past[..., -2, :]
    settings = {"num_heads": HEADS, "scale": scale, "outputs": 2}
    if name == "Attention":
        inputs = x[0], normal(WIDTH, 3 * WIDTH, seed=3, dtype=dtype) / 8, bias, int32([keys]), past
    elif name == "QAttention":
        factors = (codes.integers(0, 256, shape, np.uint8) for shape in (x[0].shape, (WIDTH, 3 * WIDTH)))
        inputs = *factors, bias, dtype(2**-6), dtype(2**-9), int32([keys]), np.uint8(128), np.uint8(128), past
    elif name == "MultiHeadAttention":
        inputs, settings["outputs"] = (*x, bias, int32([keys]), None, *past), 3
    else:
        inputs = *x, *past, int32([TOTAL - 1]), int32(TOTAL), *tables(TOTAL, SIZE // 2, dtype)
        settings |= {"outputs": 3, "kv_num_heads": HEADS, "do_rotary": 1, "local_window_size": keys}
    return vendor_node(name, *inputs, **settings)


def assert_all_wrong(node, others):
    """The results of the other nodes, swapped heads, and a factor of 0.1%, or of 1% in float16."""
    y = runtime_outputs(*node)["y0"]
    assert verdicts(*node, {"y0": y}) == {"right"}
    factor = 1.01 if y.dtype == np.float16 else 1.001
    faults = [*(runtime_outputs(*other)["y0"] for other in others), np.roll(y, SIZE, axis=2), y * factor]
    assert [verdicts(*node, {"y0": fault}) for fault in faults] == [{"wrong"}] * len(faults)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("QAttention", np.float32)]
    + [(f"{kind}Attention", dtype) for kind in ("", "MultiHead", "GroupQuery") for dtype in (np.float32, np.float16)],
)
def test_a_wrong_scale_mask_cache_head_or_factor_is_caught(name, dtype):
    scale = 0.25 * (1.05 if dtype is np.float16 else 1.001)
    changes = {"scale": scale}, {"keys": TOTAL - 1}, {"keys": TOTAL - 3}, {"is_stale": True}
    assert_all_wrong(step(name, dtype), [step(name, dtype, **change) for change in changes])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_wrong_position_direction_or_pairing_of_a_rotation_is_caught(dtype):
    x, (cos, sin) = normal(1, TOKENS, WIDTH, dtype=dtype), tables(TOTAL, SIZE // 2, dtype)

    def rotation(first=3, sign=1, **settings):
        return vendor_node("RotaryEmbedding", x, np.array([first]), cos, sign * sin, **settings)

    assert_all_wrong(rotation(), [rotation(first=4), rotation(sign=-1), rotation(interleaved=1)])
