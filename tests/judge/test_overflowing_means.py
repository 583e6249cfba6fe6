"""A mean is a sum that is then divided, and the sum can overflow where the mean would not."""

import numpy as np
import pytest

from tests.judge.recordings import check_node

INF = np.inf
ROWS = np.float32([[2e38, 2e38], [-3e38, -2e38], [1e38, 2e38], [1, 2]])


@pytest.mark.parametrize(
    ("means", "verdict"),
    [
        ([2e38, -2.5e38, 1.5e38, 1.5], "pass"),
        ([INF, -INF, 1.5e38, 1.5], "pass"),
        ([INF, INF, 1.5e38, 1.5], "fail"),
        ([INF, -INF, INF, 1.5], "fail"),
        ([1.7e38, -INF, 1.5e38, 1.5], "fail"),
        ([INF, -INF, 1.5e38, 3], "fail"),
    ],
)
def test_only_the_infinity_of_a_sum_that_overflows_passes(means, verdict):
    assert check_node("ReduceMean", [ROWS, np.int64([1])], np.float32(means), keepdims=0).verdict == verdict


def test_a_sum_of_halves_may_not_overflow_at_their_limit():
    x = np.float16([[6e4, 6e4], [1, 2]])
    assert check_node("ReduceMean", [x, np.int64([1])], np.float16([INF, 1.5]), keepdims=0).verdict == "fail"
