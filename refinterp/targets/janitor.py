"""A process that outlives refinterp just long enough to clean up after it, however it ended.

It reads `+GROUP` and `-GROUP` lines, one for each process group that starts or ends. At the end of its input it kills
the groups that remain and deletes the folder named by its argument.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def main(folder: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line.startswith("+") else groups.discard)(int(line[1:]))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    for _ in range(20):  # a dying process may still add a file
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.05)


if __name__ == "__main__":
    main(sys.argv[1])
