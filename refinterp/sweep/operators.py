"""Carries the user's own operators to the processes that run tasks.

Only functions that the program registered are pickled, and they go only to its own children and its own cluster.
"""

import pickle
from dataclasses import dataclass

from refinterp.oracle.custom import REGISTRATIONS
from refinterp.oracle.registry import REFUSED


@dataclass(frozen=True)
class PackedOperator:
    domain: str
    name: str
    registration: bytes = b""
    error: str = ""
    """Why the registration could not be pickled."""

    def register(self) -> None:
        """If that can't be done, the operator's nodes are reported as unchecked, with the reason."""
        error = self.error
        if not error:
            try:
                pickle.loads(self.registration)()
            except Exception as failure:
                error = f"{type(failure).__name__}: {failure}"
        if error:
            REFUSED[self.domain, self.name] = (
                f"the function given to register_operator can't be sent to a worker ({error}); "
                "run without --jobs and --scheduler"
            )


def pack_operators() -> list[PackedOperator]:
    return [_pack(domain, name) for domain, name in REGISTRATIONS]


def _pack(domain: str, name: str) -> PackedOperator:
    import cloudpickle  # unlike pickle, it takes lambdas, closures and the functions of a script

    try:
        return PackedOperator(domain, name, cloudpickle.dumps(REGISTRATIONS[domain, name]))
    except Exception as failure:
        return PackedOperator(domain, name, error=f"{type(failure).__name__}: {failure}")
