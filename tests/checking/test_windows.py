"""A fusion's fault is judged near where it arises, and not only at the outputs of a deep half-float model."""

import numpy as np
import pytest

from tests.checking.graphs import found
from tests.models import normal, parse
from tests.planted import check_planted


def deep_model(blocks=12):
    lines = (
        f"p{i} = MatMul (h{i}, w{i})  b{i} = Add (p{i}, bias)  t{i} = Tanh (b{i})  h{i + 1} = Add (h{i}, t{i})"
        for i in range(blocks)
    )
    weights = {f"w{i}": normal(64, 64, seed=i, dtype=np.float16) / 8 for i in range(blocks)}
    text = f"g (float16[16, 64] h0) => (float16[16, 64] h{blocks}) {{ {'  '.join(lines)} }}"
    return parse(text, bias=normal(64, dtype=np.float16), **weights)


def test_the_honest_model_passes():
    assert check_planted(deep_model(), faults={}).verdict == "pass"


@pytest.mark.parametrize("fused", [("p5", "b5"), ("t5", "h6")])
def test_a_fusion_that_is_two_per_cent_off(fused):
    result = check_planted(deep_model(), faults={"fused": fused[:1], "factor": 1.02, "type": "float16"})
    assert found(result) == [("optimizer", *fused)]
