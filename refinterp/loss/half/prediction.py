"""`precision --to`: what a half type would do to a model, and the mixed model that stays within the limit."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from refinterp.errors import BadInput
from refinterp.loss.half.preparing import prepared
from refinterp.loss.half.simulation import simulation, units_of
from refinterp.loss.half.sites import Role, Sites
from refinterp.loss.half.writer import mixed_model
from refinterp.loss.measure import input_sets_of
from refinterp.loss.mixture import Kept, Mixture, all_off
from refinterp.loss.study import Runner, measured, study
from refinterp.loss.summary import summarised
from refinterp.model.dtypes import type_name
from refinterp.model.graph import Model
from refinterp.model.values import Trace
from refinterp.results import Caution, Result


def predicted(
    heading: Result, source: Model, half: np.dtype, feeds: Mapping[str, Trace], within: float
) -> tuple[Result, Model]:
    model, notes = prepared(source, half)
    sites = Sites(model, half)
    sets = input_sets_of(source, feeds, sites.survey)
    if model is not source:  # whatever the preparation changed then counts as loss
        sets = input_sets_of(source, feeds, partial(Mixture.plain(source).run, switches=all_off()))
    if not (units := units_of(sites)):
        raise BadInput(
            f"no node of {source.name} computes in float32 and takes {type_name(half)}, so there is nothing to lower; "
            "for a model that is lowered already, give its original and --against"
        )
    mixture = simulation(sites)

    @cache
    def mixed(kept: Kept) -> Model:
        return mixed_model(sites, {site for unit, site in enumerate(units) if unit not in kept})

    def verified(kept: Kept) -> Runner:
        return partial(Mixture.plain(mixed(kept)).run, switches=all_off(declared=True))

    before = measured(
        sets, lambda values: mixture.run(values, mixture.keeping(frozenset(), declared=True)), "lowering every node"
    )
    found = study(mixture, sets, before, within, verified)
    notes += _about_what_stays(sites)
    heading = replace(heading, notes=(*heading.notes, *notes), cautions=(*heading.cautions, *_about_bodies(sites)))
    return summarised(heading, found, sets, within, is_mended=True), mixed(found.kept)


def _about_what_stays(sites: Sites) -> Iterator[str]:
    stuck = Counter(site.node.op_type for site in sites.at.values() if site.role is Role.STUCK)
    if stuck:
        listed = ", ".join(f"{number:,} {operator}" for operator, number in stuck.most_common())
        yield f"these have no form for {type_name(sites.half)}, and stay in float32 besides: {listed}"
    model = sites.model
    if model.proto.ir_version >= 4 and (
        defaults := [i.name for i in model.proto.graph.input if i.name in model.weights]
    ):
        yield f"initializers that are also inputs, such as {defaults[0]}, were taken as constants"


def _about_bodies(sites: Sites) -> Iterator[Caution]:
    reached = {site.address[:-1] for site in sites.of.values()}
    paths = {
        site.name.removesuffix(site.node.name): None
        for site in sites.at.values()
        if site.address[:-1] not in reached and site.address[:-3] in reached
    }
    if paths:
        yield Caution("unreached", tuple(paths), "no input reached this body, so it stays in float32")
