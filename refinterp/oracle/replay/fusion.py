"""Joins neighbouring steps of a tape into programs: elementwise steps, sums along rows, and the product before them."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from refinterp.model.values import Tensor
from refinterp.oracle.kernels.cpu import SMALL, host
from refinterp.oracle.kernels.cpu.layout import Shape
from refinterp.oracle.kernels.cpu.programs import LONGEST_ROW, MOST_STEPS, Instruction, Launch, Program
from refinterp.oracle.replay.tape import Step

_ELEMENTWISE = (*host.ARITHMETIC, *host.CURVES)


def is_worth_fusing(shape: Shape, *, by_rows: bool = False) -> bool:
    return math.prod(shape) > SMALL and shape[-1] > 1 and not (by_rows and shape[-1] > LONGEST_ROW)


def fused(steps: Sequence[Step], shapes: Mapping[str, Shape], outputs: Collection[str]) -> Iterator[Step]:
    """Steps that give the same `outputs`, bit for bit."""
    steps = _live(steps, outputs)
    uses = Counter([*outputs, *(name for step in steps for name in step.reads)])
    groups: list[_Group] = []
    for step in steps:
        if groups and groups[-1].admits(step):
            groups[-1].add(step)
        else:
            groups.append(_Group(step, shapes))
    for group in groups:
        yield from group.joined(uses)


def _live(steps: Sequence[Step], outputs: Collection[str]) -> list[Step]:
    """A whole node stays even if nothing reads it, since it may fail or draw random numbers."""
    needed, found = set(outputs), []
    for step in reversed(steps):
        if step.operation == "node" or needed.intersection(step.outputs):
            needed.update(step.reads)
            found.append(step)
    return found[::-1]


class _Group:
    """Steps on one matrix of rows. Each result has its number of rows, and its length of row or the length 1."""

    def __init__(self, first: Step, shapes: Mapping[str, Shape]) -> None:
        self._steps, self._shapes, self._results = [first], shapes, set(first.outputs)
        self._shape: Shape = ()
        if first.operation in ("product", *_ELEMENTWISE, *host.FOLDS):
            by_rows = first.operation in host.FOLDS
            shape = shapes[first.reads[0] if by_rows else first.outputs[0]]
            self._shape = shape if is_worth_fusing(shape, by_rows=by_rows) else ()

    def admits(self, step: Step) -> bool:
        if not self._shape or step.operation not in ("reshape", *_ELEMENTWISE, *host.FOLDS):
            return False
        shape, inner = self._shapes[step.outputs[0]], [self._shapes[x] for x in step.reads if x in self._results]
        is_related = inner or (step.operation != "reshape" and any(step.reads[0] in x.reads for x in self._steps))
        folds_rows = step.operation not in host.FOLDS or self._shapes[step.reads[0]][-1:] == self._shape[-1:]
        has_room = len(self._steps) < MOST_STEPS and is_worth_fusing(self._shape, by_rows=shape[-1:] == (1,))
        return bool(is_related) and all(map(self._fits, (shape, *inner))) and folds_rows and has_room

    def _fits(self, shape: Shape) -> bool:
        return shape[-1:] in (self._shape[-1:], (1,)) and math.prod(shape[:-1]) == math.prod(self._shape[:-1])

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self._results.update(step.outputs)

    def joined(self, uses: Counter[str]) -> list[Step]:
        """`uses` counts the readers of each value in the whole tape."""
        steps, shapes = self._steps, self._shapes
        reshapes = [step for step in steps if step.operation == "reshape"]
        if len(steps) - len(reshapes) < 2:
            return steps
        product = steps[0] if steps[0].operation == "product" else None
        computing = [step for step in steps if step is not product and step.operation != "reshape"]

        # An operand from outside is an input once for each shape that it is broadcast to.
        def key(name: str, step: Step) -> tuple[str, Shape]:
            reader = shapes[name if step.operation in host.FOLDS else step.outputs[0]]
            return name, () if name in self._results else reader

        outer = dict.fromkeys(key(x, step) for step in computing for x in step.reads if x not in self._results)
        made = product.outputs if product else ()
        keys = [*((x, ()) for x in made), *outer, *((step.outputs[0], ()) for step in computing)]
        numbers = {x: number for number, x in enumerate(keys)}
        for step in reshapes:
            numbers[step.outputs[0], ()] = numbers[step.reads[0], ()]

        # The reshapes that are needed outside follow the program.
        inner_uses = Counter(name for step in steps for name in step.reads)
        needed = {name for name in self._results if uses[name] > inner_uses[name]}
        reshapes = _live(reshapes, needed)
        needed.update(step.reads[0] for step in reshapes)
        outputs = [step.outputs[0] for step in computing if step.outputs[0] in needed]
        program = Program(
            self._shape,
            [*((shapes[x], shapes[x]) for x in made), *((shapes[x], reader) for x, reader in outer)],
            [
                Instruction(s.operation, tuple(numbers[key(x, s)] for x in s.reads), shapes[s.outputs[0]])
                for s in computing
            ],
            [numbers[name, ()] for name in outputs],
            consumes=bool(made) and needed.isdisjoint(made),
        )
        reads = tuple(name for name, _ in outer)
        if product is None:
            return [Step(program, reads, tuple(outputs)), *reshapes]
        function = partial(_after_product, product.function, len(product.reads), program)
        return [Step(function, product.reads + reads, (*made, *outputs)), *reshapes]


def _after_product(
    multiply: Callable[..., Tensor], count: int, program: Program, *operands: Tensor
) -> tuple[Tensor, ...]:
    launches = []

    def sequel(result: Tensor) -> Launch:
        launches.append(Launch(program, (result, *operands[count:])))
        return launches[0]

    return multiply(*operands[:count], sequel=sequel), *launches[0].results
