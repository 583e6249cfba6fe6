"""What a check found. The judge fills these in, and renderers only read them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

Kind: TypeAlias = Literal["wrong", "conversion", "optimizer", "nondeterministic", "crashed", "unsupported", "unchecked"]
Verdict: TypeAlias = Literal["pass", "fail", "incomplete"]
Test: TypeAlias = Literal["elements", "rms", "mean", "slope"]
CautionKind: TypeAlias = Literal["imprecise", "overflow", "sensitive", "waived", "unreached"]
Harm: TypeAlias = Literal["defaults", "attributes", "types", "shape", "crash", "slight", "disputed"]
"""From the greatest on. The first three are wrong values that nothing gives away, and say what it takes to get them."""
Scalar: TypeAlias = float | int | bool | str

FAULTS: tuple[Kind, ...] = ("wrong", "conversion", "optimizer", "nondeterministic", "crashed")
GRAPHS = "graphs"
"""In a report of `conform`, the `model` of the random graphs' result."""
RECORDING = "recorded"
"""In the name of a target that is a recording, what stands before the colon."""
ORIGINAL = "original"
"""The same in the result of a comparison, whose target is the original model."""
AGAINST = "against"
"""The same in a result of `precision`, whose target is a lowered model or else the name of a half type."""


@dataclass(frozen=True)
class Worst:
    """The element that is furthest outside its allowance."""

    index: tuple[int, ...]
    got: Scalar
    expected: Scalar
    allowance: float


@dataclass(frozen=True)
class Mismatch:
    """Where the values of one tensor are wrong."""

    tensor: str
    shape: tuple[int, ...]
    wrong: int
    """How many elements."""
    where: str
    """Such as "all on the border". Empty when they show no pattern."""
    worst: Worst
    heat_map: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    """The fraction of wrong elements over the last two axes, in at most 48 by 48 cells."""
    test: Test = "elements"
    """The test that failed. Any other than "elements" is of the `wrong` elements together, against the twin."""
    excess: float | None = None
    """For those, the error over what the twin permits."""


@dataclass(frozen=True)
class Place:
    """A node, a layer or an operator call of an original model."""

    name: str
    operator: str = ""
    module: str = ""
    """The path of the PyTorch module, such as "encoder.layer.0.attention"."""
    line: str = ""
    """Such as "model.py:12: return self.pool(x)"."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    nodes: tuple[str, ...]
    """One node or layer, or the group that shows an optimiser's fault."""
    message: str = ""
    """What happened, in one line."""
    operator: str = ""
    attributes: str = ""
    mismatch: Mismatch | None = None
    explanation: str = ""
    """A reading that was verified to reproduce the target's output: "behaves as if count_include_pad=1"."""
    impact: str = ""
    """How far the fault moves the model's outputs."""
    reproducer: str = ""
    """A folder."""
    cause: int = 0
    """Findings of one result that share a cause share this number. The most harmful cause is 0."""
    shows_at: str = ""
    """Where the fault lies somewhere among `nodes`, the one whose result shows it."""
    caveat: str = ""
    """Why the target's makers could dispute the finding: the spec's text is silent, or ONNX contradicts itself."""
    behaves_as_if: str = ""
    """Where the explanation is a faulty reading, that reading alone: "count_include_pad=1"."""
    input_sets: tuple[str, ...] = ()
    """Which input sets show it, where there were several, or where a second look or a search found it."""
    trigger: str = ""
    """What it takes to show, such as "only when q_len is 1"."""
    source: tuple[Place, ...] = ()
    """The same place in the original model, in the order of computation."""
    passes: tuple[str, ...] = ()
    """The passes of the target's optimiser that are at fault."""
    remedy: str | None = None
    """An option that was run and removed the fault, as KEY=VALUE."""
    advice: str = ""
    """Where the remedy was verified and how to apply it, or else why there is none."""
    harm: Harm | None = None
    """From `conform`: how much the cause of a fault harms the target's users."""

    @property
    def is_fault(self) -> bool:
        return self.kind in FAULTS


@dataclass(frozen=True)
class Caution:
    """Something to know of a result that is no fault, and leaves the verdict alone."""

    kind: CautionKind
    nodes: tuple[str, ...]
    message: str


@dataclass(frozen=True)
class NodeScore:
    """One row of the node table."""

    name: str
    operator: str
    status: Kind | Literal["right"]
    share: float | None = None
    """The error over what is permitted, by the worst test. Infinite for a wrong exact result, None when not judged."""
    accumulated: float | None = None
    """RMS error against an end-to-end float64 run, relative to the tensor's RMS. Measured only on request."""
    sharpness: float | None = None
    """The smallest relative error of its segment's whole result that would have failed. None if it has no floats."""


@dataclass(frozen=True)
class NodeLoss:
    """What the outputs lose through one node's lower precision alone. The three causes add up in quadrature."""

    name: str
    operator: str
    loss: float
    weights: float
    activations: float
    clipping: float
    """From values beyond the range of a quantiser or a type, at either end."""
    is_estimate: bool = False
    """Most of it was measured together with other nodes, and shared out evenly."""
    is_kept: bool = False
    is_mistaken: bool = False
    """It was converted wrongly, or has a scale that is far too large."""

    @property
    def causes(self) -> tuple[float, float, float]:
        return self.weights, self.activations, self.clipping

    @property
    def rank(self) -> tuple[bool, float]:
        """Mistakes sort first, since they can be mended at no cost, and then the most harmful."""
        return not self.is_mistaken, -self.loss


@dataclass(frozen=True)
class TensorRange:
    """The magnitudes in a tensor that gets rounded, and those that its format holds."""

    tensor: str
    typical: float
    """The median of those that are not zero."""
    largest: float
    floor: float
    """The smallest normal number, or one step of a quantiser."""
    ceiling: float


@dataclass(frozen=True)
class CurvePoint:
    kept: int
    loss: float
    is_estimate: bool = False


@dataclass(frozen=True)
class LossDetails:
    """What `precision` found besides the loss and the nodes to keep."""

    within: float
    is_within: bool
    """Whether the converted model is: the other tool's, or the mixed one that `--to` makes."""
    wide_flops: float
    """The share that is not lowered once the nodes are kept."""
    wide_weights: float
    top_1: float | None = None
    """The share of a classifier's rows whose best class stays the same, with nothing kept."""
    top_1_after: float | None = None
    rows: int = 0
    cause: Literal["", "weights", "activations", "clipping"] = ""
    """In a quantised model, where most of the kept nodes' loss comes from."""
    nodes: tuple[NodeLoss, ...] = field(default=(), repr=False)
    """Each that is lowered, in the order of the graph."""
    curve: tuple[CurvePoint, ...] = field(default=(), repr=False)
    ranges: tuple[TensorRange, ...] = field(default=(), repr=False)
    written: str = ""
    """The path of the mixed model."""


@dataclass(frozen=True)
class Result:
    """One model on one target."""

    model: str
    target: str
    version: str = ""
    judged: int = 0
    total: int = 0
    unit: Literal["node", "layer", "output", "case"] = "node"
    """What `judged` and `total` count."""
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """What was fed: a line for each input that was generated or converted."""
    settings: Mapping[str, str] = field(default_factory=dict)
    cpu: str = ""
    """The processor and its vector features, on which results can depend."""
    scores: tuple[NodeScore, ...] = field(default=(), repr=False)
    error: str = ""
    """Why there is no judgement at all, such as a framework that can't be installed."""
    bad_input: bool = False
    """The error lies in the model or its inputs. Only a check of several models carries on past one."""
    sharpness: float | None = None
    """That of the bluntest segment that passed, as shipped included."""
    cautions: tuple[Caution, ...] = ()
    flops_judged: float | None = None
    """The share of the arithmetic that was judged, where some node was not."""
    tried: tuple[str, ...] = ()
    """What was run beyond one input set: further sets, the second look, a search."""
    skipped: tuple[str, ...] = ()
    """The steps that were left out, each with the reason."""
    loss: float | None = None
    """From `precision`: the relative RMS error of the worst output with nothing kept."""
    loss_after: float | None = None
    keep: tuple[str, ...] = ()
    """The nodes to keep in float32 for `loss_after`, in the order of `NodeLoss.rank`."""
    precision: LossDetails | None = None

    @property
    def verdict(self) -> Verdict:
        if self.precision is not None:
            return "pass" if self.precision.is_within else "fail"
        if any(finding.is_fault for finding in self.findings):
            return "fail"
        return "incomplete" if self.findings or self.error or not self.judged else "pass"


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...]
    strict: bool = False
    """A caution gives the exit status 1."""

    @property
    def cautions(self) -> tuple[Caution, ...]:
        return tuple(caution for result in self.results for caution in result.cautions)

    @property
    def fails_on_cautions(self) -> bool:
        return self.strict and bool(self.cautions)

    @property
    def verdict(self) -> Verdict:
        verdicts = {result.verdict for result in self.results}
        return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "incomplete"

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for result in self.results for finding in result.findings)

    @property
    def exit_status(self) -> int:
        if self.verdict != "fail" and any(result.bad_input for result in self.results):
            return 2
        if self.fails_on_cautions:
            return 1
        return {"pass": 0, "fail": 1, "incomplete": 3}[self.verdict]


def bluntest(sharpnesses: Iterable[float | None]) -> float | None:
    return max((sharpness for sharpness in sharpnesses if sharpness is not None), default=None)


def harm_rank(finding: Finding) -> int:
    """A key by which the most harmful sorts first."""
    return (*get_args(Harm), None).index(finding.harm)


def severity(score: NodeScore) -> tuple[bool, bool, float]:
    """A key by which the worst of several rows is the largest."""
    return score.status in FAULTS, score.status != "right", score.share or 0


def merged(cautions: Iterable[Caution]) -> tuple[Caution, ...]:
    """Those that say the same become one, with all their nodes."""
    nodes: dict[tuple[CautionKind, str], dict[str, None]] = {}
    for caution in cautions:
        nodes.setdefault((caution.kind, caution.message), {}).update(dict.fromkeys(caution.nodes))
    return tuple(Caution(kind, tuple(names), message) for (kind, message), names in nodes.items())
