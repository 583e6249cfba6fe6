"""The end of every reproducer's script. The framework's own `load` is put in front of it."""

import faulthandler
import os
import sys
import traceback
from typing import Any, Callable

import numpy as np


def is_wrong_as_a_whole(position: int, got: Any, expected: Any, stored: Any) -> bool:
    """Rounding is no larger than its typical size over many elements, and does not add up to a factor."""
    typical = stored[f"typical_{position}"]
    usable = np.isfinite(got) & np.isfinite(expected) & np.isfinite(typical) & (got != 0)
    values = expected[usable] / typical[usable]
    errors = got[usable] / typical[usable] - values
    if len(np.unique(values)) < 2:
        return False
    factor, rms = np.sum(errors * values) / np.sum(values * values), np.sqrt(np.mean(errors * errors))
    if abs(factor) <= stored[f"sharpness_{position}"] and rms <= 1 + 8 / len(np.unique(values)) ** 0.5:
        return False
    print(f"output {position}: it is off by a factor of 1{factor:+.2g}, and by {rms:.2g} times its typical rounding")
    return True


def count_wrong(position: int, got: Any, stored: Any) -> int:
    got, expected = np.asarray(got), stored[f"expected_{position}"]
    if got.shape != expected.shape or (got.dtype != expected.dtype and expected.dtype.kind != "U"):
        print(f"output {position}: got {got.dtype} {got.shape}, expected {expected.dtype} {expected.shape}")
        return 1
    allowance = stored[f"allowance_{position}"]
    wrong = (got != expected) & ((got == got) | (expected == expected))
    if expected.dtype.kind == "f":
        wrong &= ~(np.abs(got.astype(float) - expected) <= allowance)
    elif expected.dtype.kind in "iu":
        wrong &= np.maximum(got, expected).astype(np.uint64) - np.minimum(got, expected).astype(np.uint64) > allowance
    wrong &= np.isfinite(allowance)
    if f"signed_{position}" in stored:
        wrong |= stored[f"signed_{position}"] & (expected == 0) & (np.signbit(got) != np.signbit(expected))
    if not wrong.any() and f"typical_{position}" in stored:
        return is_wrong_as_a_whole(position, got, expected, stored)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist()) if wrong.ndim else ()
        print(f"output {position}: {wrong.sum()} of {wrong.size} elements are wrong")
        print(f"first at {list(at)}: got {got[at]}, expected {expected[at]} within {allowance[at]:.1g}")
    return int(wrong.sum())


def read_feeds(stored: Any, prefix: str) -> Any:
    inputs = {str(name): stored[f"{prefix}_{position}"] for position, name in enumerate(stored["input_names"])}
    return {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in inputs.items()}


def main(load: Callable[[str], Any], runs: int, status_on_error: int) -> None:
    """Exits with 1 while the fault is there, and with 0 once it is fixed."""
    faulthandler.dump_traceback_later(30, exit=True)  # a hang
    folder = os.path.dirname(os.path.abspath(__file__))
    stored = np.load(os.path.join(folder, "tensors.npz"))
    feeds = read_feeds(stored, "input")
    try:
        run = load(os.path.join(folder, "model.onnx"))
        for earlier in range(int(stored["earlier_runs"])):  # the fault may need what these leave behind
            run(read_feeds(stored, f"earlier_{earlier}"))
        for _ in range(runs):
            if sum(count_wrong(position, got, stored) for position, got in enumerate(run(feeds))):
                sys.exit(1)
    except Exception:
        traceback.print_exc()
        sys.exit(status_on_error)
    print("every output is right")
