"""Launches several elementwise steps and row sums as one kernel, which nothing is compiled for.

The kernel reads a program as words: the address of its own code; the numbers of arrays, of slots and of steps; where
each array's walk starts; five words for each step; and the walks. A step is an opcode, the places of its result and of
two operands, and whether it gives one number for each row. A place is an array, or after those a slot of scratch space.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import host
from refinterp.oracle.kernels.cpu.layout import Shape, broadcast_strides, ceil_div, walk
from refinterp.oracle.kernels.cpu.library import load
from refinterp.oracle.kernels.cpu.memory import aligned_empty
from refinterp.oracle.kernels.cpu.threads import Job

MOST_STEPS, LONGEST_ROW = 32, 8192
"""A row of each step's result must fit the scratch space."""
_SPACE = MOST_STEPS * LONGEST_ROW
_BLOCK, _TASK = 2048, 6144
"""About so many elements are in a block whose rows can be cut, and in a task."""
_STRIDES = attrgetter("strides")


class Instruction(NamedTuple):
    name: str
    operands: tuple[int, ...]
    """Values are numbered: first the inputs, and then the result of each instruction."""
    shape: Shape


class Program:
    """Every result is either full, with the shape of `shape` up to its leading axes, or has one number for each row.

    `inputs` gives for each the shape that it has, and that of the step which reads it. With `consumes`, the first is a
    new, full tensor that may be overwritten.
    """

    def __init__(
        self, shape: Shape, inputs: Sequence[tuple[Shape, Shape]], instructions: Sequence[Instruction],
        outputs: Sequence[int], *, consumes: bool,
    ) -> None:  # fmt: skip
        self._size, self._length = math.prod(shape), shape[-1]
        shapes = [own for own, _ in inputs] + [instruction.shape for instruction in instructions]
        self._arrays = [*inputs, *((shapes[value], shapes[value]) for value in outputs)]
        overwrites = consumes and shapes[-1][-1] > 1
        self._results = [(shapes[value], overwrites and value == len(shapes) - 1) for value in outputs]
        self._needs_rows = any(instruction.shape[-1] == 1 for instruction in instructions)
        self._steps, self._slots = _assemble(instructions, shapes, outputs)
        self.plan = lru_cache(maxsize=16)(self._plan)

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        launch = Launch(self, inputs)
        launch.run()
        return launch.results

    def allocate(self, first: Tensor) -> tuple[Tensor, ...]:
        return tuple([first.reshape(shape) if reuses else aligned_empty(shape) for shape, reuses in self._results])

    def _plan(self, *arrays: Shape) -> "Plan | None":
        """Given the strides of the inputs and outputs. None if the elements of some row are not adjacent."""
        routes = []
        for strides, (own, reader) in zip(arrays, self._arrays, strict=True):
            if own[-1:] > (1,) and strides[-1] != 8:
                return None
            routes.append(walk((*reader[:-1], self._length), broadcast_strides(own, strides, len(reader))))
        counts = [load(("programs", "block")).address, len(arrays), self._slots, len(self._steps) // 5]
        starts = np.cumsum([len(counts) + len(arrays) + len(self._steps), *map(len, routes[:-1])])
        words = np.concatenate([counts, starts, self._steps, *routes], dtype=np.int64)
        width = self._length if self._needs_rows else math.gcd(*(int(route[1]) for route in routes))
        wide = width if self._needs_rows else min(width, _BLOCK)
        fitting = _SPACE // (max(self._slots, 1) * 8 * ceil_div(wide, 8)) if self._needs_rows else _BLOCK // wide
        height, tall = self._size // width, min(host.tile().rows, fitting)
        blocks, share = ceil_div(height, tall) * ceil_div(width, wide), ceil_div(_TASK, tall * wide)
        arguments = height, width, tall, wide, blocks, share, words
        job = Job(("blocks", "sweep"), ceil_div(blocks, share), *arguments, work=self._size * len(self._steps))
        return Plan(job, words, width, self._needs_rows)


class Plan(NamedTuple):
    """A program for operands of certain strides."""

    job: Job
    words: Tensor
    width: int
    """No row of a block may cross a multiple of this."""
    needs_rows: bool

    def can_follow(self, width: int, wide: int) -> bool:
        """Whether it can run on a product's rows of `width`, in parts of `wide`."""
        return self.width == width <= wide if self.needs_rows else self.width % width == 0


class Launch:
    """A program with its operands, and room for its results."""

    def __init__(self, program: Program, inputs: Sequence[Tensor]) -> None:
        self.results = program.allocate(inputs[0])
        arrays = (*inputs, *self.results)
        while (plan := program.plan(*map(_STRIDES, arrays))) is None:
            arrays = tuple(x if x.strides[-1:] == (8,) else np.array(x, order="C", copy=None) for x in arrays)
        self.plan = plan
        self.arrays = np.fromiter(arrays, object, len(arrays))
        """Its words are the addresses of the objects, which it keeps alive."""

    def run(self) -> None:
        self.plan.job(self.arrays)


def _assemble(
    instructions: Sequence[Instruction], shapes: Sequence[Shape], outputs: Sequence[int]
) -> tuple[list[int], int]:
    """The words of the steps, and the number of slots. A slot is used again once its value is dead."""
    first = len(shapes) - len(instructions)
    places = {value: place for place, value in enumerate([*range(first), *outputs])}
    last_uses = {x: value for value, step in enumerate(instructions, first) for x in step.operands}
    words: list[int] = []
    free: list[int] = []
    stored = end = len(places)
    for value, (name, operands, shape) in enumerate(instructions, first):
        free += [places[x] for x in set(operands) if last_uses[x] == value and places[x] >= stored]
        if value not in places:
            places[value], end = (free.pop(), end) if free else (end, end + 1)
        is_narrow = shape[-1] == 1 and name not in host.FOLDS
        form = "".join("v" if is_narrow or shapes[x][-1:] > (1,) else "n" for x in operands)
        words += [host.OPCODES.index((name, form)), places[value], places[operands[0]], places[operands[-1]], is_narrow]
    return words, end - stored
