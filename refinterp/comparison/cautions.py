"""What a user should know of a comparison that is no fault."""

from collections.abc import Collection, Iterator

import numpy as np

from refinterp.comparison.likeness import unit_of
from refinterp.comparison.originals.interface import Original
from refinterp.comparison.repair import computing
from refinterp.comparison.walk import Walk
from refinterp.diagnosis.cautions import notable_error
from refinterp.diagnosis.impact import Effect, effect_on
from refinterp.diagnosis.survey import run_whole
from refinterp.model.dtypes import is_float, type_name
from refinterp.model.graph import Model, subgraphs
from refinterp.model.values import Trace, narrow
from refinterp.oracle.context import Evaluation
from refinterp.results import Caution


def about_declared_types(walk: Walk, feeds: Trace) -> Iterator[Caution]:
    """A formula can equal the original's in float64 and yet fail in its own type, as Log(Sigmoid) does."""
    model, effects = walk.model, dict[str, Effect]()
    notable = notable_error({value.dtype for value in walk.values.values() if is_float(value.dtype)})
    for outcome in run_whole(walk.oracle, feeds, Evaluation(precision="declared")):
        if outcome.rule.random:
            return
        for name in walk.values.keys() & outcome.expected.keys():
            if name in model.outputs or (not effects and name in walk.pairs):
                effect = effect_on(model, name, narrow(walk.values[name]), narrow(outcome.expected[name].value))
                effects |= {name: effect} if effect.flips_a_label or effect.size > notable else {}
    for name in (name for name in effects if name in model.outputs):
        first = model.producers[next(iter(effects))].name
        yield Caution("sensitive", (first,), f"computing in the declared types {effects[name].text}")


def about_types(walk: Walk) -> Iterator[Caution]:
    """The judge allows each node the rounding of its own type, so a coarser type than the original's must be told."""
    taken = walk.taken
    for name, match in walk.pairs.items():
        entries = walk.index.before(match.entry, taken)
        coarsest = max((entry.value.dtype for entry in entries), key=unit_of)
        for node in computing(walk.model, name, walk.pairs):
            for each in walk.values.keys() & node.writes:
                own, original = walk.values[each].dtype, match.entry.value.dtype if each == name else coarsest
                if unit_of(own) > unit_of(original) > 0 and (walk.run.is_exact or own.itemsize < 4):
                    message = f"computed in {type_name(own)}, where the original has {type_name(original)}"
                    yield Caution("imprecise", (node.name,), f"{message}; the loss of precision is not judged")


def about_lowering(original: Original, converted: Model) -> Iterator[str]:
    """A note. Lowered weights differ from the original's on purpose, so their nodes are all findings here."""
    if _narrow_types(converted) - (_narrow_types(original.model) if original.model else set()):
        yield (
            "the converted model is in a lower precision; `refinterp precision ORIGINAL --against CONVERTED` "
            "says what that loses, and which nodes to keep in float32"
        )


def _narrow_types(model: Model) -> set[np.dtype]:
    return {x.dtype for x in model.stored.values() if x.dtype.itemsize <= 2 and x.dtype.kind != "b"}


def about_bodies(walk: Walk, reached: Collection[str]) -> Iterator[Caution]:
    for node in walk.model.nodes:
        for path in (f"{node.name}/{label}/" for label, _ in subgraphs(node.proto)):
            if path not in reached:
                yield Caution("unreached", (path,), "no input reached this body, so it was not compared")
