"""refinterp's oracle, through its public API."""

import sys

import numpy as np

from benchmarks.timing import report
from refinterp import Interpreter


def main(model: str, feeds: str, output: str, runs: str, device: str) -> None:
    interpreter, inputs = Interpreter(model, device), dict(np.load(feeds))
    report(lambda: next(iter(interpreter.run(inputs).values())), output, int(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
