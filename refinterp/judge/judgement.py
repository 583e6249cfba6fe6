"""What the judge says of a tensor, and of a segment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from refinterp.errors import RefinterpError
from refinterp.model.graph import Node
from refinterp.oracle.allowances.rules import Rule, exact
from refinterp.oracle.allowances.techniques import Technique
from refinterp.oracle.context import Reading
from refinterp.results import Mismatch, bluntest


@dataclass(frozen=True)
class Comparison:
    """One traced tensor against its expectation."""

    tensor: str
    by_element: float = 0.0
    """The largest error of an element over its allowance. At most 1 passes."""
    by_twin: float = 0.0
    """The largest error of the whole tensor, a row or a channel over what its twin permits. At most 1 passes."""
    by_slope: float = 0.0
    """How far the whole tensor is off by a factor, over what its twin permits. At most 1 passes."""
    is_scaled: bool = False
    """It is off by a factor that not even a technique could bring about."""
    is_one_sided: bool = False
    """Several elements are outside their allowances, and all of those are too large, or all too small."""
    error: float = 0.0
    """The largest error over the largest value, in units of u."""
    relative_error: float = 0.0
    """The RMS error over the RMS value."""
    scatter: float = 0.0
    """The robust RMS of the errors that no factor accounts for, over the twin's noise."""
    sharpness: float | None = None
    """The smallest relative error of the whole tensor that would fail. None if it holds no float but zero."""
    open: int = 0
    """How many elements nothing constrains."""
    vacuous: bool = False
    """Passing says too little to count."""
    malformed: str = ""
    """What is wrong with the shape or the type."""
    mismatch: Mismatch | None = None

    @property
    def excess(self) -> float:
        """The worst of the tests."""
        return max(self.by_element, self.by_twin, self.by_slope)

    @property
    def passed(self) -> bool:
        return self.excess <= 1


class Waiver(Enum):
    """Why a mismatch was forgiven. `judge.waivers` grants them all."""

    WIDER = "the target kept more precision than it exposed, and rounding the inputs explains the whole gap"
    FLUSHED = "the target read subnormal inputs as zero"
    OUT_OF_RANGE = "a value on the way left the range of its type, and the result is what then follows"
    SLICE_BOUNDS = "the target limits a Slice's bounds to the range of int32, which changes no result"
    FUSED = "the target computed the result from earlier tensors than it exposed, and it is right from those"
    EXPOSED_WRONGLY = "only the exposed copy is wrong: no node used the values that it holds"
    WRONG_ONLY_WHEN_CUT = "it is wrong only when optimised and cut for judging, and right as shipped"


@dataclass(frozen=True)
class Judgement:
    """The verdict on the segment that ends at `node`."""

    node: Node
    status: Literal["right", "imprecise", "wrong", "unchecked", "undecided"]
    """Only the cheap tests give "undecided": the segment's twin has yet to be sampled."""
    comparisons: tuple[Comparison, ...] = ()
    reason: str = ""
    """Why it is unchecked, or wrong in a way that no comparison shows."""
    rule: Rule = exact
    error: RefinterpError | None = None
    """What kept the oracle from evaluating the segment."""
    readings: frozenset[Reading] = frozenset()
    """The points, left open by the spec, on which the target is right by the other reading."""
    waivers: tuple[Waiver, ...] = ()
    techniques: Mapping[Node, frozenset[Technique]] = field(default_factory=dict)
    """For an imprecise segment, the nodes whose techniques account for it. Empty if the error is merely small."""

    @property
    def passed(self) -> bool:
        return self.status in ("right", "imprecise")

    @property
    def tensors(self) -> list[str]:
        return [comparison.tensor for comparison in self.comparisons]

    @property
    def open(self) -> int:
        return sum(comparison.open for comparison in self.comparisons)

    @property
    def worst(self) -> Comparison:
        return max(self.comparisons, key=lambda comparison: comparison.excess, default=Comparison(""))

    @property
    def sharpness(self) -> float | None:
        """That of its bluntest tensor. None unless it passed."""
        return bluntest(c.sharpness for c in self.comparisons) if self.passed else None
