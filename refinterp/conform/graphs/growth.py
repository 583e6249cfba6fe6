"""Grows a random graph, one motif at a time."""

from random import Random

import numpy as np

from refinterp.conform.graphs.motifs import MOTIFS, Motif
from refinterp.conform.graphs.seedling import Seedling
from refinterp.conform.graphs.tameness import Unfit
from refinterp.judge.case import Case
from refinterp.judge.segments import screen
from refinterp.model.values import Trace
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle

FEWEST_NODES, MOST_NODES = 5, 30
_OPSETS = (11, 12, 13, 13, 13, 14, 17, 17, 17, 18, 18, 21)
"""Those that exporters write by default and that most importers read."""


def random_graph(seed: int, number: int) -> Case:
    """The graph named `graph-NUMBER`. It depends on nothing but the seed and the number."""
    random = Random(f"graph-{seed}-{number}")
    while True:
        g = _grown(random)
        if _can_be_judged(case := g.finish(f"graph-{number}"), g.known):
            return case


def _grown(random: Random) -> Seedling:
    g = Seedling(random, random.choice(_OPSETS))
    size, last = random.randint(FEWEST_NODES, MOST_NODES - 2), ""
    while len(g) < size:
        [motif] = random.choices(MOTIFS, [motif.weight for motif in MOTIFS])
        g.slips = g.pick(0, 0.1, 0.15, 0.3)
        with g.attempt():
            result = motif.grow(g, _start(g, motif, last))
            if len(g) > MOST_NODES or _is_uniform(g, result):
                raise Unfit
            last = result
    return g


def _can_be_judged(case: Case, values: Trace) -> bool:
    """One graph in a thousand has a node whose result is all rounding, such as the mean of centred values."""
    oracle = Oracle(case.model, kernels.open_device("cpu"))
    return all(judgement.status != "unchecked" for judgement in screen(oracle, values, case.model.producers))


def _start(g: Seedling, motif: Motif, last: str) -> str:
    """Mostly the latest result, so that motifs meet. An earlier one gets a second reader, which bars many fusions."""
    fitting = [x for x in g.activations() if g.rank(x) in motif.ranks and not _is_uniform(g, x)]
    if last in fitting and g.chance(0.8):
        return last
    if last and last not in fitting and g.chance(0.6):
        raise Unfit
    return g.pick(*fitting) if fitting and g.chance(0.9) else g.fresh(g.pick(*motif.ranks))


def _is_uniform(g: Seedling, x: str) -> bool:
    """What follows such a tensor could confuse its elements unseen."""
    values = g.known[x]
    return bool(np.ptp(values) <= 1e-3 * max(np.abs(values).max(), 1e-2))
