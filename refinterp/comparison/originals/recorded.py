"""Outputs that were recorded from any other source, such as scikit-learn, as the original."""

import numpy as np

from refinterp.comparison.originals.interface import Entry, Original, Run
from refinterp.model.dtypes import is_float
from refinterp.model.values import Data, Trace, typed
from refinterp.results import Place
from refinterp.targets.recorded import Recording


class RecordedOriginal(Original):
    def __init__(self, recording: Recording, values: Trace, outputs: tuple[str, ...]) -> None:
        """For one iteration. `values` are the converted model's own tensors, which show the forms that it gives."""
        self.name, self.inputs, self._tensors = recording.name, {}, recording.tensors
        self._values, self._outputs = values, outputs

    def run(self, feeds: Trace) -> Run:
        names = [
            name for name in self._tensors if name not in feeds and (name in self._values or name in self._outputs)
        ]
        results = {
            name: Entry(typed(_like(self._tensors[name], self._values.get(name))), Place(name)) for name in names
        }
        unknown = {name: "nothing was recorded for it" for name in self._outputs if name not in (*results, *feeds)}
        return Run(list(results.values()), {}, results, is_exact=False, unknown=unknown)


def _like(recorded: Data, own: Data) -> Data:
    """Converters add axes of size 1, choose other number types, and give a table of scores as a sequence of maps."""
    if not isinstance(recorded, np.ndarray):
        return recorded
    if isinstance(own, list) and all(isinstance(row, dict) for row in own) and recorded.ndim == 2:
        is_table = len(own) == len(recorded) and all(len(row) == recorded.shape[1] for row in own)
        return (
            [dict(zip(a, b.tolist(), strict=True)) for a, b in zip(own, recorded, strict=True)]
            if is_table
            else recorded
        )
    if not isinstance(own, np.ndarray):
        return recorded
    if recorded.squeeze().shape == own.squeeze().shape:
        recorded = recorded.reshape(own.shape)
    if {recorded.dtype.kind, own.dtype.kind} & set("OUS") or (is_float(recorded.dtype) and is_float(own.dtype)):
        return recorded.astype(object) if recorded.dtype.kind == "U" else recorded
    with np.errstate(all="ignore"):
        converted = recorded.astype(own.dtype)
    return converted if np.array_equal(converted, recorded) else recorded
