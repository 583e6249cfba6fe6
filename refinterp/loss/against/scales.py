"""Finds the scales that are far too large, which is a mistake in calibration and no limit of the format."""

import statistics
from collections.abc import Mapping

import numpy as np

from refinterp.loss.against.hybrid import Hybrid
from refinterp.loss.against.pairing import Pairing, Stage, is_codes
from refinterp.loss.formats import Quantiser
from refinterp.loss.mixture import Source
from refinterp.loss.ranges import Ranges
from refinterp.model.dtypes import integer_range, is_integer

_ROOMY = 10
"""Calibration on other data leaves room of a few times. From this on, under 26 of 256 codes are in use."""
_UNUSUAL = 5
"""Times the median room. Where all scales are wide, these inputs are small, or the codes have fewer bits."""
_ENOUGH_CODES = 64


def oversized(pairing: Pairing, both: Hybrid, ranges: Ranges) -> dict[Source, str]:
    """Each with what is wrong."""
    quantised = {source: seen for source, seen in ranges.found.items() if isinstance(source.format, Quantiser)}
    activations = {source: seen.ceiling / seen.largest for source, seen in quantised.items() if seen.largest}
    weights = {source: room for source, stage in both.stages.items() if (room := _room_in_weights(pairing, stage))}
    return {
        source: f"the scale of {what or source.tensor} is {room:.0f} times what {whose} need"
        for rooms, what, whose in ((activations, "", "these inputs"), (weights, "its weights", "they"))
        for source, room in _unusual(rooms).items()
    }


def _unusual(rooms: Mapping[Source, float]) -> dict[Source, float]:
    usual = statistics.median_low(rooms.values()) if len(rooms) > 1 else 1.0
    return {source: room for source, room in rooms.items() if room >= max(_ROOMY, _UNUSUAL * usual)}


def _room_in_weights(pairing: Pairing, stage: Stage) -> float | None:
    """How many times the codes that the weights span would fit in their type."""
    other = pairing.other
    nodes = (node for node in other.folded_into(stage.low) if node.op_type == "DequantizeLinear")
    for codes, dtype in (other.constants[node.inputs[0]] for node in nodes):
        if is_codes(dtype) and is_integer(dtype) and codes.size >= _ENOUGH_CODES:
            low, high = integer_range(dtype)
            return (high - low) / max(int(np.max(codes)) - int(np.min(codes)), 1)
    return None
