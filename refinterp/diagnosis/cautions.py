"""What a user should know of a result that is no fault."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from refinterp.diagnosis.impact import Effect, effect_on
from refinterp.diagnosis.survey import Survey, accumulated_errors, run_whole
from refinterp.errors import RefinterpError
from refinterp.judge.compare import BLUNT
from refinterp.judge.judgement import Judgement, Waiver
from refinterp.model.dtypes import FLOAT32, is_float, is_half, precision, type_name
from refinterp.model.graph import Node
from refinterp.model.lowering import Lowering
from refinterp.model.values import Tensor, Trace, leaves, narrow, outline, relative_error, widen
from refinterp.oracle.context import Evaluation
from refinterp.oracle.expectation import Oracle
from refinterp.results import Caution
from refinterp.text import count, percent

_HARMLESS = 1e-3
"""An overflow that moves the outputs by less than this has no effect worth stating."""
_SENSITIVE = 1e-3
"""Outputs of float32 models are usually within 1e-6 of float64. A half type is given 100 u, but no more than 10%."""


def about_judgements(judgements: Sequence[Judgement]) -> Iterator[Caution]:
    """One caution for each technique, for the errors that are merely small, for each waiver and each blunt result."""
    imprecise: dict[str, tuple[dict[Node, None], list[float]]] = {}
    waived: dict[Waiver, dict[Node, None]] = {}
    for judgement in judgements:
        for waiver in judgement.waivers:
            waived.setdefault(waiver, {})[judgement.node] = None
        for blunt in (c for c in judgement.comparisons if judgement.status == "right" and (c.sharpness or 0) > BLUNT):
            message = f"one of its results, {blunt.tensor}, could be over {BLUNT:.0%} off and pass"
            yield Caution("sensitive", (judgement.node.name,), message)
        if judgement.status == "imprecise":
            names = sorted({technique.name for offered in judgement.techniques.values() for technique in offered})
            reason = f"as {' or '.join(names)} would be" if names else "which no faulty reading fits"
            nodes, errors = imprecise.setdefault(reason, ({}, []))
            nodes.update(dict.fromkeys(judgement.techniques or [judgement.node]))
            errors.extend(comparison.relative_error for comparison in judgement.comparisons)
    for reason, (nodes, errors) in imprecise.items():
        size = f" by up to {percent(max(errors))} RMS" if max(errors) else " by one step near ties"
        yield Caution("imprecise", _names(nodes), f"off{size}, {reason}")
    for waiver, nodes in waived.items():
        yield Caution("waived", _names(nodes), waiver.value)


def lowered_nodes(oracle: Oracle, lowerings: Sequence[Lowering]) -> list[Node]:
    def reaches(lowering: Lowering, node: Node) -> bool:
        if lowering.format == "int8":
            return lowering.quantises_input_of(node, oracle.model)
        return lowering.stores or oracle.multiplies_matrices(node)

    return [node for node in oracle.model.nodes if any(reaches(lowering, node) for lowering in lowerings)]


def about_lowerings(oracle: Oracle, lowerings: Sequence[Lowering]) -> Iterator[Caution]:
    """For those that reach some node, and those that nodes ask for in their attributes."""
    reached = {lowering: lowered_nodes(oracle, [lowering]) for lowering in lowerings}
    for node in oracle.model.nodes:
        if own := _asked_by(oracle, node):
            reached.setdefault(own, []).append(node)
    for lowering, nodes in reached.items():
        if nodes:
            what = {"int8": "int8 activations", "tf32": "TF32 products"}.get(lowering.format, lowering.format)
            yield Caution("imprecise", _names(nodes), f"judged in {what}, as {lowering.asked_by} asks for")


def _asked_by(oracle: Oracle, node: Node) -> Lowering | None:
    try:
        call = oracle.linker.bind(node)
    except RefinterpError:  # the node is not judged at all
        return None
    lowering = call.operator.allowance.lowering
    return lowering(call.attributes) if lowering else None


def about_range(oracle: Oracle, feeds: Trace, survey: Survey, outputs: Trace) -> Iterator[Caution]:
    """`outputs` are the target's. Masks overflow downwards on purpose, and are passed over if that changes nothing."""
    got = _floats(outputs, survey)
    if not survey.overflows:
        if bad := sum(np.count_nonzero(~np.isfinite(x)) for x in got.values()):
            origin = "this node gives the first, even in float64" if survey.not_finite else "the target gives them"
            amount = f"{bad:,} of {count(sum(x.size for x in got.values()), 'output element')}"
            yield Caution("overflow", _names(survey.not_finite[:1]), f"{amount} not finite: {origin}")
        return
    outcomes = run_whole(oracle, feeds, Evaluation(confined=True))
    true = _floats({name: narrow(x.value) for o in outcomes for name, x in o.expected.items()}, survey)
    wide = {name: widen(survey.outputs[name].data) for name in true}
    gap = max((_gap(true[name], wide[name]) for name in true), default=0.0)
    if gap < _HARMLESS and all(overflow.value < 0 for overflow in survey.overflows.values()):
        return
    nodes = sorted(survey.overflows, key=lambda node: survey.overflows[node].value < 0)
    first = survey.overflows[nodes[0]]
    name, total = type_name(first.dtype), sum(x.size for x in true.values())
    if bad := sum(np.count_nonzero(~np.isfinite(x)) for x in true.values()):
        effect = f"{bad:,} of {count(total, 'output element')} are not finite"
    elif total and not any(x.any() for x in true.values()):
        effect = "the outputs are all zeros"
    else:
        effect = f"the outputs move by {percent(gap)}" if gap >= _HARMLESS else "the outputs stay as they are"
    shared = got.keys() & true.keys()
    hides = gap >= _HARMLESS and any(_gap(got[name], wide[name]) < _gap(got[name], true[name]) for name in shared)
    message = f"{first.value:.3g} is beyond the range of {name}. In true {name}, {effect}"
    message += ". This target hides it by computing wider" * hides
    if is_half(first.dtype):
        message += f". `refinterp precision --to {name}` on the float32 model finds the nodes to keep wide"
    yield Caution("overflow", _names(nodes), message)


def about_sensitivity(oracle: Oracle, feeds: Trace, survey: Survey, outputs: Trace, trace: Trace) -> Iterator[Caution]:
    """For a target with no fault. Whatever then parts its outputs from those of float64 is rounding."""
    types = [x.dtype for x in (*leaves(list(trace.values())), *oracle.model.stored.values()) if is_float(x.dtype)]
    types += [lowering.dtype for lowering in oracle.lowerings if lowering.format != "int8"]
    threshold = notable_error(types)
    accumulated = cache(partial(accumulated_errors, oracle, feeds, trace))  # one run serves all the outputs
    moved: dict[Node, list[Effect]] = {}
    for name in (name for name in oracle.model.outputs if name in survey.outputs and name in outputs):
        effect = effect_on(oracle.model, name, narrow(survey.outputs[name]), outputs[name])
        if effect.flips_a_label or effect.size > threshold:
            errors = accumulated() if not effect.flips_a_label else {}
            node = next(
                (node for node, error in errors.items() if error > threshold / 10), oracle.model.producers[name]
            )
            moved.setdefault(node, []).append(effect)
    for node, (first, *others) in moved.items():  # a decoder has two outputs for each layer's cache
        largest = max((effect.size for effect in others), default=0.0)
        size = f" by up to {percent(largest)}" if np.isfinite(largest) else ""
        further = f", and {count(len(others), 'more output')}{size}" if others else ""
        yield Caution("sensitive", (node.name,), f"honest rounding {first.text}{further}")


def notable_error(types: Iterable[np.dtype]) -> float:
    """Of the outputs of a model that has these float types."""
    unit = max(precision(dtype).unit for dtype in [FLOAT32, *types])
    return min(max(_SENSITIVE, 100 * unit), 0.1)


def _names(nodes: Sequence[Node] | dict[Node, None]) -> tuple[str, ...]:
    return tuple(node.name for node in nodes)


def _floats(tensors: Trace, survey: Survey) -> dict[str, Tensor]:
    """The model's outputs among them that are float tensors of the right shape."""
    fitting = (
        name for name, x in survey.outputs.items() if name in tensors and outline(tensors[name]) == outline(x.data)
    )
    arrays = {name: tensors[name] for name in fitting if isinstance(tensors[name], np.ndarray)}
    return {name: widen(x) for name, x in arrays.items() if is_float(x.dtype)}


def _gap(got: Tensor, value: Tensor) -> float:
    return relative_error(got, value) if np.array_equal(np.isfinite(got), np.isfinite(value)) else np.inf
