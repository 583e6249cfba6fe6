"""The patterns that random graphs are made of. Importing a family registers its motifs."""

from refinterp.conform.graphs.motifs import algebra, formulas, layers, layouts, types
from refinterp.conform.graphs.motifs.registry import MOTIFS, Motif

__all__ = ["MOTIFS", "Motif", "algebra", "formulas", "layers", "layouts", "types"]
