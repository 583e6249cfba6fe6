"""The worker's side of the protocol: one JSON line asks for a call, and one answers it.

A request names a function of this package as `folder.module:function`. A function that returns a function, as loading
a model does, leaves it here and answers with a number by which later requests call it.
"""

import contextlib
import faulthandler
import importlib
import itertools
import json
import os
import traceback
from typing import Any, Callable, Dict

from . import wire

_held: Dict[int, Callable] = {}
_numbers = itertools.count()


def serve(request_descriptor: int, reply_descriptor: int, scratch: str) -> None:
    faulthandler.enable()
    os.set_inheritable(request_descriptor, False)
    os.set_inheritable(reply_descriptor, False)
    with open(request_descriptor, "rb") as requests, open(reply_descriptor, "wb") as replies:
        for line in requests:
            replies.write(_answer(json.loads(line), scratch).encode() + b"\n")
            replies.flush()


def release(number: int) -> None:
    del _held[number]
    with contextlib.suppress(ImportError, AttributeError):  # a Python may lack ctypes, and only glibc has the function
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)  # glibc would keep the memory of a whole model


def _answer(request: Dict[str, Any], scratch: str) -> str:
    try:
        arguments = wire.unpack(request["arguments"], writable=True)
        result = _find(request["function"])(*arguments)
        if not callable(result):
            return json.dumps({"result": wire.pack(result, scratch)})
        number = next(_numbers)
        _held[number] = result
        return json.dumps({"held": number})
    except Exception as error:
        with contextlib.suppress(OSError):  # the disk may be full
            traceback.print_exc()
        code = error.errno if isinstance(error, OSError) else None
        return json.dumps({"error": type(error).__name__, "message": _with_cause(error), "errno": code})


def _with_cause(error: BaseException) -> str:
    """Importers wrap the reason in an error that only says which node failed."""
    cause = error.__cause__
    return str(error) if cause is None or str(cause) in str(error) else "{}\n{}".format(error, _with_cause(cause))


def _find(function: Any) -> Callable:
    if isinstance(function, int):
        return _held[function]
    module_name, name = function.split(":")
    try:
        module = importlib.import_module("." + module_name, __package__)
    except Exception as error:  # a broken installation raises all kinds
        raise ImportError("{}: {}".format(type(error).__name__, error)) from error
    return getattr(module, name)
