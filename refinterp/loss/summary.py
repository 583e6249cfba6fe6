"""A study as a result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from refinterp.loss.formats import Half
from refinterp.loss.keeping import Estimates
from refinterp.loss.measure import InputSet, top_1
from refinterp.loss.mixture import Source
from refinterp.loss.study import NOTABLE, Study, worst_of
from refinterp.results import Caution, CurvePoint, LossDetails, NodeLoss, Result
from refinterp.text import count

_MOST_POINTS = 200


def summarised(heading: Result, study: Study, sets: Sequence[InputSet], within: float, *, is_mended: bool) -> Result:
    """`is_mended` says that the model to be judged is the one with the nodes kept."""
    mixture, nodes = study.mixture, _node_losses(study)
    loss, loss_after = (max(each.loss for each in results) for results in (study.before, study.after))
    lowered = [unit for number, unit in enumerate(mixture.units) if number not in study.kept]
    ranked = sorted(study.kept, key=lambda unit: (*nodes[unit].rank, mixture.units[unit].only_moves, unit))
    details = LossDetails(
        within,
        (loss_after if is_mended else loss) <= within,
        _rest(sum(unit.flops for unit in lowered), mixture.flops),
        _rest(sum(unit.weights for unit in lowered), mixture.weights),
        top_1(study.before),
        top_1(study.after),
        sum(each.rows for each in study.before),
        _main_cause(study, nodes),
        tuple(nodes),
        tuple(_curve(study, loss_after)),
        tuple(study.ranges.found[source] for source in mixture.sources if source in study.ranges.found),
    )
    worst = worst_of(sets, study.before)
    notes = [*heading.notes]
    if not math.isfinite(loss):
        notes.append(f"with nothing kept, the lower precision {study.before[sets.index(worst)].text}")
    return replace(
        heading,
        judged=len(nodes),
        total=len(nodes),
        notes=tuple(notes),
        cautions=(*_about_ranges(study, within), *heading.cautions),
        tried=(f"{count(len(sets), 'input set')}, of which {worst.name} loses most",) * (len(sets) > 1),
        loss=loss,
        loss_after=loss_after,
        keep=tuple(dict.fromkeys(name for unit in ranked for name in mixture.units[unit].names)),
        precision=details,
    )


def _main_cause(study: Study, nodes: Sequence[NodeLoss]) -> Literal["", "weights", "activations", "clipping"]:
    if not study.kept or any(isinstance(source.format, Half) for source in study.effects):
        return ""
    causes: tuple[Literal["weights", "activations", "clipping"], ...] = ("weights", "activations", "clipping")
    return max(causes, key=lambda cause: math.hypot(*(getattr(node, cause) for node in nodes if node.is_kept)))


def _rest(part: float, whole: float) -> float:
    return max(round(1 - part / whole, 9), 0.0) if whole else 0.0


def _node_losses(study: Study) -> list[NodeLoss]:
    blamed: list[list[Source]] = [[] for _ in study.mixture.units]
    for source in study.effects:
        for number in source.blamed:
            blamed[number].append(source)
    found = []
    for number, (unit, sources) in enumerate(zip(study.mixture.units, blamed, strict=True)):
        effects = [study.effects[source] for source in sources]
        loss = math.hypot(*(effect.loss for effect in effects))
        weights = math.hypot(*(study.effects[source].rounding for source in sources if source.is_weights))
        activations = math.hypot(*(study.effects[source].rounding for source in sources if not source.is_weights))
        clipping = math.hypot(*(effect.clipping for effect in effects))
        is_estimate = math.hypot(*(effect.loss for effect in effects if effect.is_estimate)) > loss / math.sqrt(2)
        flags = is_estimate, number in study.kept, any(source in study.mistakes for source in sources)
        found.append(NodeLoss(unit.names[0], unit.operator, loss, weights, activations, clipping, *flags))
    return found


def _curve(study: Study, loss_after: float) -> Iterator[CurvePoint]:
    units = study.mixture.units
    estimates = Estimates(study.mixture, {source: effect.loss for source, effect in study.effects.items()})
    order = estimates.order
    for kept, loss in sorted({**study.trials, study.kept: loss_after}.items(), key=lambda trial: len(trial[0])):
        yield CurvePoint(len({name for unit in kept for name in units[unit].names}), loss)
    yield CurvePoint(0, estimates.loss(frozenset()), is_estimate=True)
    names = set[str]()
    for turn, (added, loss) in enumerate(order):
        names.update(name for unit in added for name in units[unit].names)
        if turn < _MOST_POINTS // 2 or turn % math.ceil(2 * len(order) / _MOST_POINTS) == 0:
            yield CurvePoint(len(names), loss, is_estimate=True)


def _about_ranges(study: Study, within: float) -> Iterator[Caution]:
    """A mask that overflows downwards does so on purpose, and is passed over where that does no harm."""
    ranges, effects = study.ranges, study.effects
    halves = [source for source in study.mixture.sources if isinstance(source.format, Half) and source in ranges.found]
    # One rounding alone can do harm that the whole model doesn't, whose masks and epsilons are in range.
    left = max(each.loss for each in study.after)
    belied = {
        each for each in halves if effects[each].loss > 2 * left and not study.mixture.sources[each] <= study.kept
    }
    harmful = [source for source in halves if effects[source].clipping > NOTABLE * within and source not in belied]
    harmless = [each for each in halves if each not in harmful and ranges.highest[each] > ranges.found[each].ceiling]
    for sources, harm in ([each for each in harmful if ranges.exceeds(each)], ""), (harmless, ", to no harm here"):
        if sources:
            extreme = max(ranges.found[source].largest for source in sources)
            reach = f"{count(len(sources), 'tensor')} beyond the range of {_format(sources[0])}, up to {extreme:.3g}"
            yield Caution("overflow", names_of(study, sources), reach + harm)
    if sources := [source for source in harmful if not ranges.exceeds(source)]:
        typical = min(ranges.found[source].typical for source in sources)
        reach = f"{count(len(sources), 'tensor')} too small for {_format(sources[0])}, down to about {typical:.2g}"
        yield Caution("overflow", names_of(study, sources), f"underflow: {reach}")


def _format(source: Source) -> str:
    return source.format.name if source.format else ""


def names_of(study: Study, sources: Sequence[Source]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(study.mixture.units[unit].names[0] for source in sources for unit in source.blamed))
