"""What a step of the check found, with the evidence that explains and reproduces it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from refinterp.judge.judgement import Judgement
from refinterp.judge.segments import segment_of
from refinterp.model.dtypes import type_name
from refinterp.model.graph import Model, Node
from refinterp.model.values import Trace, identical, outline, typed
from refinterp.oracle.expectation import Oracle
from refinterp.oracle.registry import schema_of
from refinterp.results import Kind, Place
from refinterp.targets.interface import Crashed, Hung, TargetFailure
from refinterp.targets.runner import Runner, returned


@dataclass(frozen=True, eq=False)
class Problem:
    kind: Kind
    oracle: Oracle
    """Of the graph that holds the nodes: the model, or a subgraph of it."""
    nodes: tuple[Node, ...]
    trace: Trace
    """What the nodes read, and what the target made of it."""
    judgement: Judgement | None = None
    message: str = ""
    """Empty when the judgement's comparison says it all."""
    as_shipped: bool = False
    """It showed with the optimiser on."""
    path: str = ""
    """Such as "loop/body/", for nodes inside a subgraph."""
    labels: tuple[str, ...] = ()
    """The names to report in place of the nodes' own, such as those of native layers."""
    operators: tuple[str, ...] = ()
    """The kinds of those layers."""
    runner: Runner | None = None
    """The way in which the target was run."""
    feeds: Trace | None = None
    """The model's inputs on which it showed. None if a node was given inputs of its own."""
    draws: Trace = field(default_factory=dict)
    """What the model's random nodes gave in that run."""
    trigger: str = ""
    """What it takes to show, where the inputs that the check began with do not."""
    source: tuple[Place, ...] = ()
    """The same place in the original model."""
    caveat: str = ""
    """What is left in doubt about whose fault it is."""
    symptom: str = ""
    """What groups it with others in place of the message, where that also quotes a crashed target's last output."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels or tuple(self.path + node.name for node in self.nodes)

    @property
    def needs_optimiser(self) -> bool:
        """Whether to turn the optimiser on in order to see it again."""
        return self.as_shipped or (self.runner is not None and self.runner.needs_optimiser)

    def seen(self, runner: Runner, trigger: str = "") -> "Problem":
        return replace(self, runner=runner, trigger=trigger)


def problem_of(oracle: Oracle, trace: Trace, judgement: Judgement) -> Problem:
    """For a segment that is wrong or unchecked."""
    kind: Kind = "wrong" if judgement.status == "wrong" else "unchecked"
    return Problem(kind, oracle, tuple(segment_of(oracle, judgement.node, trace)), trace, judgement, judgement.reason)


def conversion_of(oracle: Oracle, trace: Trace, judgement: Judgement) -> Problem:
    """For a segment that computes something else than the original model, whose tensors are in the trace."""
    nodes, worst = tuple(segment_of(oracle, judgement.node, trace)), judgement.worst
    message = judgement.reason or "it computes something else than the original"
    if judgement.error is not None:
        message = f"it can't run on inputs that the original takes: {judgement.error}"
    elif worst.malformed:
        [outcome] = oracle.expect(nodes, trace, [worst.tensor], allowances=False)
        own, original = outcome.expected[worst.tensor].value, typed(trace[worst.tensor])
        texts = [f"{outline(data)} of {type_name(dtype)}" for data, dtype in (own, original)]
        message = f"it gives {texts[0]}, and the original {texts[1]}"
    return Problem("conversion", oracle, nodes, trace, judgement, message)


def changed_on_the_way(oracle: Oracle, feeds: Trace, traces: Sequence[Trace]) -> Iterator[Problem]:
    """An output that is an input or a weight belongs to no node, and must come back unchanged."""
    for name in oracle.model.outputs:
        original = feeds.get(name, oracle.model.weights.get(name))
        key = returned(name) if name in feeds else name
        changed = [t for t in traces if key in t and original is not None and not identical(t[key], original)]
        if changed:
            yield Problem("wrong", oracle, (), changed[0], message="this output came back changed", labels=(name,))


def describe_failure(failure: TargetFailure, *, briefly: bool = False) -> str:
    verb = "hangs" if isinstance(failure, Hung) else "crashes" if isinstance(failure, Crashed) else "refuses it"
    return f"the target {verb}: {failure.summary if briefly else failure}"


def output_at_fault(problem: Problem) -> str:
    """The `output_name` of the tensor that is furthest off."""
    judgement = problem.judgement
    return output_name(problem.oracle.model, judgement.node, judgement.worst.tensor) if judgement else ""


def output_name(model: Model, node: Node, tensor: str) -> str:
    """The spec's name for an output, such as "Mean", or else its position. Empty if the node has only one."""
    if len(node.outputs) < 2 or tensor not in node.outputs:
        return ""
    schema = schema_of(node.domain, node.op_type, model.opsets.get(node.domain, 0))
    position = node.outputs.index(tensor)
    return schema.outputs[position].name if schema and len(schema.outputs) >= len(node.outputs) else str(position)


def shown_by(problem: Problem) -> list[str]:
    """The tensors on which a problem shows."""
    if problem.judgement is None:
        read = {name for node in problem.nodes for name in node.reads}
        return [name for node in problem.nodes for name in node.writes[:1] if name not in read]
    comparisons = problem.judgement.comparisons
    return [c.tensor for c in comparisons if not c.passed] or [c.tensor for c in comparisons]
