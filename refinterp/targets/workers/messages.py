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
LONGEST = 1000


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


def death(status: int) -> str:
    if status >= 0:
        return f"the worker exited with status {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    hint = ", perhaps for want of memory" if name == "SIGKILL" else ""
    return f"the worker was killed by {name}{hint}"


_DEBIAN_PACKAGES = {"libquadmath.so.0": "libquadmath0", "libgomp.so.1": "libgomp1", "libGL.so.1": "libgl1"}


def missing_library(message: str) -> str | None:
    match = re.search(r"(lib[\w.+-]+\.so[\d.]*): cannot open shared object file", message)
    if match is None:
        return None
    package = _DEBIAN_PACKAGES.get(match[1])
    how = f"on Debian or Ubuntu, run `apt-get install {package}`" if package else "install the package that has it"
    return f"the system library {match[1]} is missing; {how}"
