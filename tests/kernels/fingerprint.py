"""Prints a hash of what the kernels compute from fixed inputs. An argument names a register tile to use."""

import hashlib
import sys

import numpy as np

from refinterp.oracle.kernels.cpu import CpuKernels, host, sums
from refinterp.oracle.kernels.cpu.programs import Instruction, Launch, Program
from refinterp.oracle.kernels.interface import Window
from tests.kernels.plain import normal


def product_and_program(x, weights):
    """tanh(p) + Σ tanh(p), where p is the product. With few columns, the product runs the program itself."""
    shape = (len(x), weights.shape[1])
    steps = [("tanh", (0,), shape), ("sum", (1,), (len(x), 1)), ("add", (1, 2), shape)]
    program = Program(shape, [(shape, shape)], [Instruction(*step) for step in steps], [3], consumes=True)
    return sums.matmul(x, weights, False, lambda product: Launch(program, [product]))


def fingerprint():
    cpu, digest = CpuKernels(), hashlib.sha256()
    x, weights = normal(67, 531), normal(531, 203, dtype=np.float32)
    image, window = normal(2, 32, 23, 19), Window((3, 3), (1, 2), (1, 1), (1, 1), (23, 10))
    for result in (
        *(cpu.matmul(x[:rows], weights) for rows in (1, 2, 3, 6, 67)),
        *(cpu.matmul(x[:9], weights[:, :columns]) for columns in range(1, 26)),
        *(cpu.matmul(x[:rows], np.asfortranarray(weights)) for rows in (1, 67)),
        cpu.conv(image, normal(21, 32, 3, 3, dtype=np.float16), normal(21), window, 1),
        cpu.conv(image.astype(np.float32), normal(32, 1, 3, 3), normal(32), window, 32),
        cpu.pool("sum", image, window),
        cpu.reduce("sum", x, (1,)),
        cpu.unary("erf", x),
        cpu.softmax(x, 1),
        *(product_and_program(x / 32, weights[:, :columns]) for columns in (7, 203)),
    ):
        digest.update(result.tobytes())
    return digest.hexdigest()


if __name__ == "__main__":
    if sys.argv[1:]:
        host.tile = lambda: host.TILES[sys.argv[1]]
    print(fingerprint())
