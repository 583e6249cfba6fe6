"""Frameworks' errors, cut down to what a person needs."""

import re
import signal

_NOISE = re.compile(
    r"Traceback \(most|Stack trace|\[bt\]|File \"|in user code|Exception from \S+:\d+:$|Check '.*' failed at \S+:$"
    r"|-+$|==> Context|Model wasn't fully converted|Summary:$|Loading input model|FrontEnd API failed with"
)
_LOCATIONS = re.compile(
    r"^-- |, Possible Arguments:$"
    r"|\[ONNXRuntimeError\] : \d+ : |Load model from \S+ failed:|\[\d\d:\d\d:\d\d\] |\x1b\[[\d;]*m"
    r"|\S+\.(?:cc|cpp|h):\d+:? (?:[\w:<>&* ]+::[\w~]+\([^()]*(?:\([^()]*\)[^()]*)*\)(?: const)? (?:\[with [^]]*\] )?)?"
)
_FRAME = re.compile(r'^ *File ".*", line \d+.*\n(?: {4,}.*\n)*', re.MULTILINE)
_DUMP = re.compile(
    r"Fatal Python error: (Segmentation fault|Aborted|Bus error|Illegal instruction|Floating.point exception)$"
    r"|(Current t|T)hread 0x\w+ |Extension modules: |<no Python frame>|Garbage-collecting$|\.\.\.$|[~^]+$"
    r"|note: run with `RUST_BACKTRACE|stack backtrace:|#\d+ +0x|0x[0-9a-f]{6,} |Binary file \"|Current thread's C stack"
)
"""What Python's fault handler and native stack traces add after the message that tells why a process died."""
_SECOND_PANIC = re.compile(r"^thread .* panicked at .*\npanic in a function that cannot unwind\n(?s:.*)", re.MULTILINE)
"""A Rust panic that reaches a C interface causes another, with a long stack, which hides the first one's message."""
LONGEST = 1000
LAST_LINES = 4
LOG_BYTES = 1 << 18
"""The end of a log that is searched for them. The stacks of many threads may follow them."""


def gist(kind: str, message: str) -> str:
    """An exception's text as one line, without tracebacks and source locations. The reason may be on any line."""
    lines = [line.strip() for line in _FRAME.sub("", message).splitlines()]
    if lines and lines[0].startswith("in user code"):  # TensorFlow puts a traceback first
        lines = [line for line in lines if re.match(r"[\w.]+(Error|Exception): ", line)][-1:] or lines
    lines = [_LOCATIONS.sub("", line) for line in lines if line and not _NOISE.match(line)]
    text = " ".join(line if line[-1] in ".:,;!?" else f"{line};" for line in dict.fromkeys(filter(None, lines)))
    text = text.removesuffix(";")
    if kind in ("KeyError", "IndexError", "AssertionError", "AttributeError") or not text:  # no sentence by themselves
        text = f"{kind}: {text}".removesuffix(": ")
    return text if len(text) <= LONGEST else f"{text[: LONGEST // 2]}…{text[1 - LONGEST // 2 :]}"


def last_output(log: str) -> str:
    """The last lines as one, without stacks. Source locations stay, since they tell which assertion failed."""
    log = _SECOND_PANIC.sub("", re.sub(r"\x1b\[[\d;]*m", "", log))
    log = re.sub(r"(?m)^(thread '.*') \(\d+\)", r"\1", log)  # Rust gives the thread's number, which differs each time
    lines = [line.strip() for line in _FRAME.sub("", log).splitlines()]
    kept = [line for line in lines if line and not _DUMP.match(line) and not line.startswith(("Traceback (", "[bt]"))]
    text = " | ".join(dict.fromkeys(kept[-LAST_LINES:]))
    return text if len(text) <= LONGEST else f"…{text[1 - LONGEST :]}"


def death(status: int, who: str = "the worker") -> str:
    if status >= 0:
        return f"{who} exited with status {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    hint = ", perhaps for want of memory" if name == "SIGKILL" else ""
    return f"{who} was killed by {name}{hint}"


_DEBIAN_PACKAGES = {"libquadmath.so.0": "libquadmath0", "libgomp.so.1": "libgomp1", "libGL.so.1": "libgl1"}


def missing_library(message: str) -> str | None:
    match = re.search(r"(lib[\w.+-]+\.so[\d.]*): cannot open shared object file", message)
    if match is None:
        return None
    package = _DEBIAN_PACKAGES.get(match[1])
    how = f"on Debian or Ubuntu, run `apt-get install {package}`" if package else "install the package that has it"
    return f"the system library {match[1]} is missing; {how}"
