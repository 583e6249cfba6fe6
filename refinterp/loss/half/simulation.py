"""True half arithmetic: a lowered node reads rounded inputs, computes widely, and rounds its results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from refinterp.loss.formats import Half
from refinterp.loss.half.sites import Key, Role, Site, Sites
from refinterp.loss.mixture import Edge, Mixture, Source, Switches, Unit
from refinterp.model.values import Typed
from refinterp.oracle.call import Call
from refinterp.oracle.context import Evaluation, Scope


def units_of(sites: Sites) -> list[Site]:
    return [site for site in sites.at.values() if site.role is Role.UNIT]


def simulation(sites: Sites) -> Mixture:
    """`sites` must have surveyed the inputs."""
    lowered = units_of(sites)
    sources = _sources(sites, lowered)
    edges = {
        site: (
            {index: Edge(sources[site.inputs[index]], frozenset([unit])) for index in site.halved_inputs},
            {index: Edge(sources[site.outputs[index]], frozenset([unit])) for index in site.halved_outputs},
        )
        for unit, site in enumerate(lowered)
    }

    def perform(
        site: Site, call: Call, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation, switches: Switches
    ) -> list[Typed]:
        incoming, outgoing = edges.get(site, ({}, {}))
        inputs = [switches.through([incoming[i]], x) if x and i in incoming else x for i, x in enumerate(inputs)]
        results = call.run(inputs, scope, evaluation)
        for index, edge in outgoing.items():
            if site.only_moves and switches.is_on(edge):
                switches.passed_on(edge.source, results[index].data)
            results[index] = switches.through([edge], results[index])
        return results

    steps = sites.steps(perform)
    within: dict[int | str, list[Edge]] = {}
    for site, (incoming, outgoing) in edges.items():
        within.setdefault(site.address[0], []).extend([*incoming.values(), *outgoing.values()])
    for step in steps:
        step.edges = within.get(sites.of[step.node].address[0], ())
    readers = Counter(key for site in sites.at.values() for key in site.sizes if key in sites.constants)

    def weights_of(site: Site) -> float:
        return sum(size / readers[key] for key, size in site.sizes.items() if key in readers)

    units = [Unit((s.name,), s.node.op_type, s.flops, weights_of(s), s.only_moves) for s in lowered]
    flops, weights = sum(site.flops for site in sites.at.values()), sum(map(weights_of, sites.at.values()))
    return replace(sites.plain, steps=steps, units=units, flops=flops, weights=weights)


def _sources(sites: Sites, lowered: Sequence[Site]) -> dict[Key, Source]:
    """A tensor that is only moved is rounded once, so it has the source of the one that it came from."""
    origins: dict[Key, Key] = {}
    writers: dict[Key, int] = {}
    readers: dict[Key, list[int]] = {}
    for unit, site in enumerate(lowered):
        for key in (site.inputs[index] for index in site.halved_inputs):
            readers.setdefault(origins.setdefault(key, key), []).append(unit)
        for key in (site.outputs[index] for index in site.halved_outputs):
            origins[key] = origins[site.inputs[site.halved_inputs[0]]] if site.only_moves else key
            writers[key] = unit
    sources = {}
    for key in dict.fromkeys(origins.values()):
        is_constant = key in sites.constants
        blamed = (writers[key],) if key in writers else tuple(dict.fromkeys(readers[key]))
        sources[key] = Source(key[1], Half(sites.half, is_constant), is_constant, blamed)
    return {key: sources[origin] for key, origin in origins.items()}
