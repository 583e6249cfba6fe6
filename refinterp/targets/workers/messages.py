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
LONGEST = 300


def gist(kind: str, message: str) -> str:
    """The line of an exception that matters."""
    lines = [line.strip() for line in message.splitlines()]
    if lines and lines[0].startswith("in user code"):  # TensorFlow puts a traceback first
        lines = [line for line in lines if re.match(r"[\w.]+(Error|Exception): ", line)][-1:] or lines
    lines = [_LOCATIONS.sub("", line) for line in lines if line and not _NOISE.match(line)]
    last = next((index for index, line in enumerate(lines) if not line.endswith(":")), len(lines))
    text = " ".join(lines[: last + 1])
    if kind in ("KeyError", "IndexError", "AssertionError", "AttributeError") or not text:  # no sentence by themselves
        text = f"{kind}: {text}".removesuffix(": ")
    return text if len(text) <= LONGEST else text[: LONGEST - 1] + "…"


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
