"""Makes a fork wait until no other thread is compiling or loading a kernel.

A child has only the thread that forked. It would wait for ever for the locks that another thread held at that moment:
those of the compilers, and that of each module being imported.
"""

import logging  # noqa: F401  # its own hook must be older, and so run later: it takes a lock that numba needs
import os
import sys
import threading
from contextlib import ExitStack

postponed = threading.RLock()
"""No other thread forks while this is held."""

_forking = threading.local()


def _before() -> None:
    """The compilers' locks are taken too, because the program may use numba for work of its own."""
    _forking.held = held = ExitStack()
    held.enter_context(postponed)
    if numba_lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        held.enter_context(numba_lock)
    if llvm := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        held.enter_context(llvm._lock)


def _after() -> None:
    if held := getattr(_forking, "held", None):  # a fork may have begun before this module was imported
        held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
