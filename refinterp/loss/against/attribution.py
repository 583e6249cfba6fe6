"""`precision --against`: where a model that another tool lowered loses its accuracy."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from refinterp.comparison.originals.interface import Port
from refinterp.comparison.originals.onnx_model import place_of
from refinterp.comparison.ports import paired, paired_inputs, ports_of
from refinterp.errors import BadInput
from refinterp.loss.against.faults import fault_in
from refinterp.loss.against.hybrid import Hybrid, hybrid
from refinterp.loss.against.notes import about_the_pairing, about_tools
from refinterp.loss.against.pairing import Pairing, Stage
from refinterp.loss.against.scales import oversized
from refinterp.loss.against.side import Side
from refinterp.loss.effects import Prober
from refinterp.loss.measure import InputSet, input_sets_of
from refinterp.loss.mixture import Kept, Mixture, Source, all_off
from refinterp.loss.ranges import Ranges
from refinterp.loss.study import NOTABLE, Runner, Study, measured, study, worst_of
from refinterp.loss.summary import names_of, summarised
from refinterp.model.dtypes import FLOAT32, round_to
from refinterp.model.graph import Model, element_type
from refinterp.model.values import Trace, map_tensors
from refinterp.oracle.context import Scope
from refinterp.results import Caution, Finding, Result
from refinterp.text import percent

_MOST_PAIRINGS = 4
_MADE_UP_FOR = 3
"""A stage that alone loses so many times more than the whole model has its error undone by a later one."""


def attributed(heading: Result, model: Model, other: Model, feeds: Mapping[str, Trace], within: float) -> Result:
    ports, notes = paired_inputs(ports_of(model), other)
    results, more = paired(
        [Port(name) for name in dict.fromkeys(model.outputs)], dict.fromkeys(other.outputs), "output"
    )
    inputs = {name: (port.name, element_type(other.inputs[name]) or FLOAT32) for name, port in ports.items()}
    outputs = {name: port.name for name, port in results.items()}
    plain, as_it_is = Mixture.plain(model), Mixture.plain(other)
    sets = input_sets_of(model, feeds, lambda values: plain.run(values, all_off()))

    def run_other(values: Trace) -> Scope:
        given = {name: _in_type(values[tensor], dtype) for name, (tensor, dtype) in inputs.items()}
        return {outputs[name]: value for name, value in as_it_is.run(given, all_off(declared=True)).items()}

    before = measured(sets, run_other, f"running {other.name}")
    worst, loss = worst_of(sets, before), max(each.loss for each in before)
    sides, right, banned = (Side.original(model), Side.lowered(other)), plain.baseline(worst.feeds), set[str]()
    for _ in range(_MOST_PAIRINGS):
        pairing = Pairing(*sides, right, frozenset(banned))
        both = hybrid(pairing, pairing.run(inputs, outputs))
        if not (rescaled := _made_up_for(both, worst, loss) - banned):
            break
        banned |= rescaled
    mixture = both.mixture
    if not mixture.units:
        raise BadInput(f"{other.name} rounds nothing that {model.name} doesn't; `refinterp compare` judges such a pair")

    def verified(kept: Kept) -> Runner:
        return (lambda values: mixture.run(values, mixture.keeping(kept, declared=True))) if kept else run_other

    def mistakes_in(ranges: Ranges) -> dict[Source, str]:
        wrong = {source: fault_in(pairing, stage) for source, stage in both.stages.items() if stage.is_forced}
        return oversized(pairing, both, ranges) | {source: "" for source, fault in wrong.items() if fault}

    found = study(mixture, sets, before, within, verified, mistakes_in)
    notes = [*heading.notes, *notes, *more, *about_the_pairing(mixture, worst, loss), *about_tools(pairing, found)]
    result = summarised(replace(heading, notes=tuple(notes)), found, sets, within, is_mended=False)
    scales = [Caution("imprecise", names_of(found, [source]), text) for source, text in found.mistakes.items() if text]
    result = replace(result, cautions=(*scales, *result.cautions))
    faults = list(_faults(pairing, both, found, within))
    if loss > within:
        return replace(result, findings=tuple(faults))
    cautions = (
        Caution("imprecise", each.nodes, f"converted wrongly, within the limit: {each.message}") for each in faults
    )
    return replace(result, cautions=(*cautions, *result.cautions))


def _in_type(data: object, dtype: np.dtype) -> object:
    return map_tensors(lambda x: round_to(x, dtype), data)


def _made_up_for(both: Hybrid, inputs: InputSet, loss: float) -> set[str]:
    """The tensors that were paired by their place alone, though the tool rescaled them, as SmoothQuant does."""
    forced = {source: stage for source, stage in both.stages.items() if stage.is_forced}
    if not forced:
        return set()
    prober = Prober(both.mixture, inputs)
    roundings = [source for source in both.mixture.sources if source.format]  # they may clip what a fault gives
    found = {
        stage for source, stage in forced.items() if prober.loss([source, *roundings]) > _MADE_UP_FOR * loss + 1e-6
    }
    return {stage.tensor for stage in found if not any(alias.writer in found for alias in stage.inputs.values())}


def _faults(pairing: Pairing, both: Hybrid, found: Study, within: float) -> Iterator[Finding]:
    notable = [
        source for source in both.stages if found.effects[source].loss > NOTABLE * within or source in found.mistakes
    ]
    for cause, source in enumerate(sorted(notable, key=lambda source: -found.effects[source].loss)):
        stage, size = both.stages[source], found.effects[source].loss
        if message := fault_in(pairing, stage):
            impact = f"this moves the outputs by {percent(size)} RMS" if size < np.inf else "this ruins the outputs"
            nodes, places = _names_in_other(pairing, stage), tuple(map(place_of, stage.wide))
            yield Finding(
                "conversion", nodes, f"no matter of precision: {message}", impact=impact, cause=cause, source=places
            )


def _names_in_other(pairing: Pairing, stage: Stage) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.name for node in stage.low)) or (stage.result,)
