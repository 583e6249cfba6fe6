"""refinterp says which framework is wrong, at which operator, and whether it is a bug or rounding.

The names in `__all__` are the public API, and keep working in later releases. Everything else is internal.
They load on first use, so that importing the package costs nothing.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from refinterp.errors import BadInput, RefinterpError, UnsupportedOperator
    from refinterp.oracle.interpreter import Interpreter

__version__ = "0.1.0"
__all__ = ["BadInput", "Interpreter", "RefinterpError", "UnsupportedOperator"]

_HOMES = {
    "BadInput": "errors",
    "Interpreter": "oracle.interpreter",
    "RefinterpError": "errors",
    "UnsupportedOperator": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'refinterp' has no attribute {name!r}")
    return getattr(importlib.import_module(f"refinterp.{_HOMES[name]}"), name)
