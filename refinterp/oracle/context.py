"""What an operator may know beyond its inputs and attributes."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import onnx

from refinterp.model.graph import Node
from refinterp.model.lowering import Lowering
from refinterp.model.values import Tensor, Typed
from refinterp.oracle.allowances.techniques import Technique

if TYPE_CHECKING:
    from refinterp.oracle.call import Call
    from refinterp.oracle.plan import Body

PrecisionMode: TypeAlias = Literal["float64", "declared"]


@dataclass(frozen=True)
class Reading:
    """A second permitted reading of a point that the spec leaves open. A target may follow either."""

    operators: str
    question: str
    default: str
    """What the oracle does."""
    alternative: str
    """What also passes."""

    def __post_init__(self) -> None:
        READINGS.append(self)


READINGS: list[Reading] = []


@dataclass(frozen=True)
class Convention:
    """The oracle's one answer to a point on which the spec is silent. A target that differs is wrong, with a caveat."""

    operators: str
    point: str
    """Completes "the spec doesn't say"."""
    answer: str
    decides_shape: bool = False
    """Another answer could change the result's shape, and not only its values."""

    def __post_init__(self) -> None:
        CONVENTIONS.append(self)


CONVENTIONS: list[Convention] = []


@dataclass(frozen=True)
class Reliance:
    """The part of one node's results that a convention decides."""

    outputs: Container[int] | None = None
    """By position. None stands for all."""
    plausible: Callable[[Tensor], Tensor] | None = None
    """Marks the elements of a target's result that another convention could give. None marks all."""


@dataclass
class Evaluation:
    """The settings and the state of one pass over a graph."""

    precision: PrecisionMode = "float64"
    seed: int = 0
    readings: frozenset[Reading] = frozenset()
    """The points on which to take the alternative."""
    blurred: frozenset[str] = frozenset()
    """When sampling, these known tensors stand for any values that round to them."""
    confined: bool = False
    """A result beyond the normal range of its type overflows or underflows, as it would in that type."""
    techniques: frozenset[Technique] = frozenset()
    """The less precise techniques that the allowances admit."""
    lowerings: tuple[Lowering, ...] = ()
    """The lower precisions that were asked for."""
    offers: list[Technique] = field(default_factory=list)
    """The admitted techniques that have come up, once for each time."""
    open_points: dict[Reading, None] = field(default_factory=dict)
    """The points that have come up, in order."""
    reliances: dict[tuple[Node | None, Convention], Reliance] | None = None
    """The conventions on which results have rested, at every depth. With None they are not collected."""
    perform: "Callable[[Call, Sequence[Typed | None], Scope, Evaluation], list[Typed]] | None" = None
    """Runs each node in place of `Call.run`, at every depth."""
    on_subgraph: "Callable[[Body, Scope], None] | None" = None
    """Sees each subgraph as it is entered, with the values that it starts from."""
    draws: int = 0
    """How many random generators have been handed out, so that no two nodes get the same one."""

    def takes(self, reading: Reading) -> bool:
        self.open_points[reading] = None
        return reading in self.readings

    def uses(self, technique: Technique) -> bool:
        if technique in self.techniques:
            self.offers.append(technique)
        return technique in self.techniques

    def afresh(self, **changes: Any) -> "Evaluation":
        """The same settings, with these changes, for another pass."""
        return replace(self, offers=[], open_points={}, reliances=None, draws=0, **changes)


Scope: TypeAlias = dict[str, Typed]


@dataclass(frozen=True)
class Context:
    version: int
    """The version of the schema in force."""
    input_types: Sequence[np.dtype | None]
    output_count: int
    evaluation: Evaluation
    node: Node | None = None

    def takes(self, reading: Reading) -> bool:
        """Whether to follow the alternative. Ask only when it would change this node's result."""
        return self.evaluation.takes(reading)

    def relies_on(
        self,
        convention: Convention,
        outputs: Container[int] | None = None,
        plausible: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """Note that this node's result rests on a convention. Call it only when another would change the result."""
        if self.evaluation.reliances is not None:
            self.evaluation.reliances[self.node, convention] = Reliance(outputs, plausible)

    def generator(self, seed: float | None = None) -> np.random.Generator:
        """Seeded by the node's `seed` attribute if it has one, else by the run."""
        self.evaluation.draws += 1
        if seed is not None:
            return np.random.default_rng(int(np.float64(seed).view(np.uint64)))
        return np.random.default_rng([self.evaluation.seed, self.evaluation.draws])


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute, bound to its enclosing scope."""

    proto: onnx.GraphProto
    run: Callable[[Sequence[Typed]], list[Typed]]
    """Takes one value per input of the graph, and gives one per output."""
