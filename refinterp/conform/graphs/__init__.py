"""Random graphs that are rich in what optimisers rewrite, and the shrinking and grouping of their faults."""

from refinterp.conform.graphs.growth import random_graph

__all__ = ["random_graph"]
