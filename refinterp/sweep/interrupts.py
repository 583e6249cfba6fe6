"""Makes every request to stop unwind the stack, so that workers end and temporary files go."""

import math
import os
import signal
import sys
import threading
import time
from typing import Any

_GRACE = 5.0
"""Seconds for which the clean-up is safe from further signals."""


class Interrupts:
    """From now on SIGINT, SIGTERM and SIGHUP raise KeyboardInterrupt in this process."""

    def __init__(self) -> None:
        self.received = False
        """A library may turn the KeyboardInterrupt into another error, as an interrupted import does."""
        self._raised_at = -math.inf
        for name in "SIGINT", "SIGTERM", "SIGHUP":
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._raise)
        sys.unraisablehook = self._raise_again

    def ignore(self) -> None:
        """The work is over, and an exception during the exit would only print a traceback."""
        self._raised_at = math.inf

    def _raise(self, *_: object) -> None:
        self.received = True
        if time.monotonic() - self._raised_at > _GRACE:
            self._raised_at = time.monotonic()
            raise KeyboardInterrupt

    def _raise_again(self, unraisable: Any) -> None:
        """Python drops an exception that arises in a finaliser or a C callback, and the compiler is full of both."""
        if not isinstance(unraisable.exc_value, KeyboardInterrupt):
            sys.__unraisablehook__(unraisable)
            return
        self._raised_at = -math.inf
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
