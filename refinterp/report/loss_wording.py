"""The sentences of a report of `precision`."""

import json
import math
from collections import Counter
from collections.abc import Sequence

from refinterp.results import AGAINST, LossDetails, NodeLoss, Result
from refinterp.text import count, percent

CURES = {
    "weights": "give the weights more bits, or a scale for each channel or smaller blocks",
    "activations": "a few large values take up the range; keep the node, or give its activations 16 bits",
    "clipping": "calibrate on data like this, or widen the range",
}


def details_of(result: Result) -> LossDetails:
    assert result.precision is not None
    return result.precision


def is_against(result: Result) -> bool:
    return result.target.startswith(f"{AGAINST}:")


def amount(loss: float | None) -> str:
    if loss is None or not math.isfinite(loss):
        return "inf"
    return "0" if loss < 1e-9 else percent(loss) if 1e-5 <= loss < 100 else f"{loss:.0e}"


def _off(loss: float | None) -> str:
    return f"{amount(loss)} off" if loss is not None and math.isfinite(loss) else "NaN or unusable"


def headline(result: Result) -> str:
    """It starts with the model that the verdict is about."""
    within, before, after = details_of(result).within, _off(result.loss), _off(result.loss_after)
    limit, kept = f"(limit {percent(within)})", f"with {count(len(result.keep), 'node')} kept in float32"
    subject = result.target.partition(":")[2] if is_against(result) else f"{result.model} in {result.target}"
    start = f"{subject}: the outputs are {before} {limit}" + ", and the conversion is at fault" * bool(result.findings)
    if (result.loss_after or 0) > within:
        return f"{start}; no set of nodes to keep reaches the limit, and the best leaves them {after}"
    if not result.keep:
        return start
    if is_against(result):
        return f"{start}; {kept}, {after}"
    return f"{subject}, {kept}: the outputs are {after} {limit}; with none kept, {before}"


def facts(result: Result) -> list[tuple[str, str]]:
    """Each with its label."""
    details, found = details_of(result), []
    kept = Counter(node.operator for node in details.nodes if node.is_kept)
    if result.keep:
        listed = ", ".join(f"{number:,} {operator}" for operator, number in kept.most_common())
        others = len(result.keep) - kept.total()
        found.append(("keep", listed + f", and {others:,} more that are lowered together with them" * (others > 0)))
    if details.wide_flops or details.wide_weights:
        shares = f"{_share(details.wide_flops)} of the FLOPs and {_share(details.wide_weights)} of the weights"
        found.append(("wide", f"{shares} stay in float32"))
    if details.top_1 is not None:
        after = f"; with the nodes kept, in {_share(details.top_1_after or 0)}" * bool(result.keep)
        found.append(("top-1", f"agrees in {_share(details.top_1)} of {count(details.rows, 'row')}{after}"))
    if details.cause and not result.findings:
        found.append(("cure", f"mostly {details.cause}: {CURES[details.cause]}"))
    if details.written:
        found.append(("wrote", details.written))
    return found


def ranked(result: Result) -> list[NodeLoss]:
    """The kept nodes first."""
    return sorted(details_of(result).nodes, key=lambda node: (not node.is_kept, *node.rank))


def literals(names: Sequence[str]) -> list[str]:
    """The pieces of a list that Python and JSON read. They are ASCII, so that no name is changed in showing it."""
    quoted = [json.dumps(name).replace("\x7f", "\\u007f") for name in names]
    return ["[" * (at == 0) + name + ("]" if at == len(names) - 1 else ",") for at, name in enumerate(quoted)]


def _share(fraction: float) -> str:
    if fraction in (0, 1):
        return "all" if fraction else "none"
    return "over 99%" if fraction >= 0.995 else "under 0.01%" if fraction < 1e-4 else percent(fraction)
