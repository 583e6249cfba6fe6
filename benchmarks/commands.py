"""Times whole processes, as a user waits for them."""

import os
import statistics
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.timing import execute, timed
from benchmarks.workloads import Workload

REFINTERP: list[object] = [sys.executable, "-m", "refinterp"]


class Command(NamedTuple):
    words: list[object]
    status: int = 0
    """The exit status that it must give."""


class Cost(NamedTuple):
    seconds: float
    memory: int

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.memory / 1e6:.0f} MB"


def check(workload: Workload, *more: object, status: int = 0) -> Command:
    return Command([*REFINTERP, "check", workload.model, "--inputs", workload.feeds, *more], status)


def costs(commands: Mapping[str, Command], rounds: int = 5) -> dict[str, Cost]:
    """The commands take turns, so that a shared host's slow spells fall on all. The median round counts."""
    for command in commands.values():
        duration(command)  # warms every cache
    times = zip(*([duration(command) for command in commands.values()] for _ in range(rounds)), strict=True)
    return {
        label: Cost(statistics.median(seconds), _peak_memory(command))
        for (label, command), seconds in zip(commands.items(), times, strict=True)
    }


def duration(command: Command, **variables: str) -> float:
    return timed(lambda: execute(command.words, os.environ | variables, command.status))


def _peak_memory(command: Command) -> int:
    """The resident bytes of a command and its workers together. Sampling takes time, so this run is never timed."""
    peak = 0
    with ThreadPoolExecutor() as pool:
        running = pool.submit(duration, command)
        while not running.done():
            with suppress(psutil.Error):  # a process ended meanwhile
                peak = max(peak, sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))
            time.sleep(0.02)
    running.result()
    return peak
