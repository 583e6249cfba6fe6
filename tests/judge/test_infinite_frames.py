"""An infinity in a signal makes its frame's transform infinite or NaN, as the algorithm has it."""

import numpy as np
import pytest

from tests.judge.recordings import check_node

SIGNALS = np.float32([[np.inf, 1, 2, 3], [1, 2, 3, 5]])
FINITE = np.fft.fft(SIGNALS[1])


@pytest.mark.parametrize(
    ("first", "factor", "verdict"),
    [(np.inf, 1, "pass"), (np.nan, 1, "pass"), (6.0, 1, "fail"), (np.nan, 1.01, "fail"), (np.nan, np.nan, "fail")],
)
def test_nan_may_stand_for_an_infinity_but_hides_no_fault_in_another_frame(first, factor, verdict):
    got = np.float32([[[first, np.nan]] * 4, factor * np.stack([FINITE.real, FINITE.imag], -1)])
    assert check_node("DFT", [SIGNALS[..., None]], got).verdict == verdict
