"""refinterp says which framework is wrong, at which operator, and whether it is a bug or rounding.

The names in `__all__` are the public API, and keep working in later releases. Everything else is internal.
They load on first use, so that importing the package costs nothing.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from refinterp import backend, testing
    from refinterp.checking.api import check
    from refinterp.comparison.api import compare
    from refinterp.errors import BadInput, RefinterpError, UnsupportedOperator
    from refinterp.loss.api import precision
    from refinterp.oracle.custom import register_operator
    from refinterp.oracle.interpreter import Interpreter
    from refinterp.results import Finding, Report, Result

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "Finding",
    "Interpreter",
    "RefinterpError",
    "Report",
    "Result",
    "UnsupportedOperator",
    "backend",
    "check",
    "compare",
    "precision",
    "register_operator",
    "testing",
]

_HOMES = {
    "checking.api": ("check",),
    "comparison.api": ("compare",),
    "loss.api": ("precision",),
    "results": ("Finding", "Report", "Result"),
    "errors": ("BadInput", "RefinterpError", "UnsupportedOperator"),
    "oracle.custom": ("register_operator",),
    "oracle.interpreter": ("Interpreter",),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'refinterp' has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"refinterp.{home}"), name)
    return importlib.import_module(f"refinterp.{name}")
