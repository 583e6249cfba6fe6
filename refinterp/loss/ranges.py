"""The magnitudes of the tensors that get rounded, as the original computes them."""

import numpy as np

from refinterp.loss.formats import Half
from refinterp.loss.mixture import Source, Switches
from refinterp.model.values import Tensor, sampled_positions
from refinterp.results import TensorRange


class Ranges(Switches):
    """Sees what passes each rounding, over any number of runs, and changes nothing."""

    def __init__(self) -> None:
        super().__init__(lambda edge: edge.source.format is not None)
        self.found: dict[Source, TensorRange] = {}
        self.highest: dict[Source, float] = {}

    def change(self, source: Source, x: Tensor) -> Tensor:
        assert source.format is not None
        low, high = float(x.min(initial=0)), float(x.max(initial=0))
        if not np.isfinite([low, high]).all():
            finite = x[np.isfinite(x)]
            low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
        if source not in self.found or max(high, -low) > self.found[source].largest:
            some = np.abs(x.flat[sampled_positions(x)])
            typical = float(np.median(some)) if some.size else 0.0
            self.found[source] = TensorRange(source.tensor, typical, max(high, -low), *source.format.limits(x))
        self.highest[source] = max(high, self.highest.get(source, 0.0))
        return x

    def overflows(self, source: Source) -> bool:
        return isinstance(source.format, Half) and self.exceeds(source)

    def exceeds(self, source: Source) -> bool:
        """By more than rounding would bring back."""
        seen = self.found.get(source)
        return seen is not None and seen.largest > seen.ceiling * (1 + 2**-12) + seen.floor / 2
