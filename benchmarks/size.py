"""The memory that `refinterp check` takes for a large int4 decoder on onnxruntime. It needs Linux.

    python -m benchmarks.size [WEIGHTS]

WEIGHTS is 3e9 by default. The exit status is 1 unless every node passes within the limit.
"""

import json
import os
import pty
import re
import select
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.decoder import Sizes, write_decoder
from benchmarks.timing import ROOT, print_table

LIMIT = 2.5
"""Times the model's files."""
SAMPLE_SECONDS = 0.2


class Memory(NamedTuple):
    """In bytes, over all processes. A page that several of them share counts once."""

    model: int
    """The pages of the weights' file that are mapped."""
    temporary: int
    rest: int


@dataclass
class Watch:
    """What is seen of a command from outside."""

    peaks: dict[str, int] = field(default_factory=dict)
    """In bytes, by what the line of progress said at the time."""
    temporary: int = 0
    """The most bytes in the temporary folder."""
    besides_model: int = 0
    """The peak of all but the weights' file."""
    longest_silence: float = 0.0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    """Of the command and its workers."""


def sample(process: psutil.Process, temporary: Path, data: Path) -> Memory:
    """A temporary file counts in full, as it would on a tmpfs, even if it is deleted and lives on only as a map."""
    maps = [area for each in (process, *process.children(recursive=True)) for area in each.memory_maps()]
    files = {str(path): path.stat().st_size for path in temporary.rglob("*") if path.is_file()}
    files |= {area.path: area.size for area in maps if area.path.startswith(str(temporary)) and area.path not in files}
    model = sum(area.pss for area in maps if area.path == str(data))
    return Memory(model, sum(files.values()), sum(area.pss for area in maps if area.path not in files) - model)


def watch(command: list[str], temporary: Path, data: Path) -> Watch:
    """The command gets a terminal, so that it shows its progress. That is passed on."""
    found, step, (screen, terminal) = Watch(), "starting", pty.openpty()
    variables = os.environ | {"TMPDIR": str(temporary), "TERM": "xterm"}
    process = psutil.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.DEVNULL, stderr=terminal)
    start = shown_at = time.monotonic()
    while process.poll() is None:
        if select.select([screen], [], [], 0)[0]:
            text, shown_at = os.read(screen, 1 << 16).decode(errors="replace"), time.monotonic()
            print(text, end="", file=sys.stderr, flush=True)
            step = re.sub(r" \(\d+ s\)| [\d,]+/[\d,]+$|\.\.\.$", "", text.rpartition("\x1b[K")[2].strip()) or step
        with suppress(psutil.Error, FileNotFoundError):  # a process ended meanwhile, or a file was deleted
            memory = sample(process, temporary, data)
            found.peaks[step] = max(found.peaks.get(step, 0), sum(memory))
            found.temporary = max(found.temporary, memory.temporary)
            found.besides_model = max(found.besides_model, memory.temporary + memory.rest)
        found.longest_silence = max(found.longest_silence, time.monotonic() - shown_at)
        time.sleep(SAMPLE_SECONDS)
    found.seconds, used = time.monotonic() - start, os.times()
    found.cpu_seconds = used.children_user + used.children_system
    os.close(screen)
    os.close(terminal)
    return found


def main(weights: float = 3e9) -> int:
    sizes = Sizes.of(weights)
    with tempfile.TemporaryDirectory() as name:
        model, report, temporary = (Path(name, part).resolve() for part in ("model.onnx", "report.json", "temporary"))
        temporary.mkdir()
        size = write_decoder(model, sizes)
        command = [sys.executable, "-m", "refinterp", "check", str(model), "--json", str(report)]
        seen = watch(command, temporary, model.with_suffix(".onnx.data"))
        if not report.exists():
            sys.exit("the check wrote no report")
        [result] = json.loads(report.read_text())["results"]

    def cost(amount: int) -> list[str]:
        return [f"{amount / 1e6:,.0f} MB, {amount / size:.2f} times the files"]

    peak = max(seen.peaks.values())
    rows = {
        "weights": [f"{sizes.weights:,} in {sizes.layers} layers, {size / 1e6:,.0f} MB of files"],
        "verdict": [f"{result['verdict']}, with {result['judged']} of {result['total']} nodes judged"],
        "peak memory": cost(peak),
        "most in the temporary folder": cost(seen.temporary),
        "peak if the system's cache of the whole file counts too": cost(seen.besides_model + size),
        "time": [f"{seen.seconds:.0f} s, and {seen.cpu_seconds:.0f} s of CPU time"],
        "longest wait for the line of progress": [f"{seen.longest_silence:.0f} s"],
    }
    print_table(["`refinterp check`", f"{result['target']} {result['version']}"], rows)
    print_table(["Step", "Peak memory"], {step: cost(amount) for step, amount in seen.peaks.items()})
    return int(result["verdict"] != "pass" or result["judged"] < result["total"] or peak > LIMIT * size)


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:2])))
