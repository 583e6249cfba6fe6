"""What the runners of native models share to honour `request["float64"]`."""

import functools
from typing import Any, Callable, Dict, List


def as_requested(request: Dict[str, Any], declared: Callable, prepare_wide: Callable[[], Callable]) -> Callable:
    """The function that runs a part. `declared` runs it in the model's types, and `prepare_wide` loads it in float64.

    Few frameworks have every kernel in float64. Where one is missing, `declared` takes over, unless the request is for
    float64 "only".
    """
    if not request.get("float64"):
        return declared
    wide = functools.lru_cache(maxsize=1)(prepare_wide)

    def run(arrays: List[Any]) -> List[Any]:
        try:
            return wide()(arrays)
        except Exception:
            if request["float64"] == "only":
                raise
        return declared(arrays)

    return run
