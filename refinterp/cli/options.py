"""The options that several commands share."""

import os
import re
from collections.abc import Container, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from refinterp.errors import BadInput


class DeviceName(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def option(*names: str, metavar: str, help: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **{"show_default": False, **settings})


def _positive(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < float("inf"):
        raise typer.BadParameter("it must be a positive number of seconds.")
    return seconds


Targets = Annotated[
    list[str] | None,
    option(
        "--target",
        "-t",
        metavar="T",
        help="NAME, NAME@VERSION, backend:MODULE, 'command:PROGRAM ARGS' or recorded:FILE. Repeat it to compare "
        "several; `refinterp targets` lists the names.  [default: onnxruntime]",
    ),
]
_TENSOR_FILES = ".npz, .npy, .pb, .json, .safetensors, .bin or .raw"
Inputs = Annotated[
    Path | None,
    option("--inputs", metavar="FILE", help=f"{_TENSOR_FILES}, or a folder.  [default: generated]"),
]
InputSets = Annotated[
    list[Path] | None,
    option(
        "--inputs",
        metavar="FILE",
        help=f"{_TENSOR_FILES}, or a folder. Repeat it for more input sets.  [default: generated]",
    ),
]
Search = Annotated[
    int, option("--search", metavar="N", min=0, help="Try N further input sets, with extreme sizes and values.")
]
Seed = Annotated[int, option("--seed", metavar="N", min=0, help="Seeds the generated inputs.", show_default=True)]
Shapes = Annotated[
    list[str] | None, option("--shape", metavar="NAME=1x3x224x224", help="The shape of a generated input.")
]
Device = Annotated[DeviceName, typer.Option("--device", help="Where the oracle computes.")]
Options = Annotated[
    list[str] | None,
    option("--option", metavar="KEY=VALUE", help="A setting for the framework. TARGET:KEY=VALUE reaches one target."),
]
Python = Annotated[
    list[str] | None,
    option("--python", metavar="PATH", help="Run the frameworks with this interpreter. TARGET=PATH is for one target."),
]
ExporterPython = Annotated[
    list[str] | None, option("--python", metavar="PATH", help="Convert a .pt2 file with this interpreter's torch.")
]
Timeout = Annotated[
    float | None,
    option(
        "--timeout",
        metavar="SECONDS",
        callback=_positive,
        help="When a target counts as hung.  [default: scaled with the model]",
    ),
]
AllowCode = Annotated[
    bool, typer.Option("--allow-code", help="Load native models that run code, such as a Lambda layer or a pickle.")
]
ComputesIn = Annotated[
    str | None,
    option("--computes-in", metavar="TYPE", help="The target is meant to work in tf32, float16 or bfloat16."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 1 on any caution, such as a waiver.")]
Json = Annotated[Path | None, option("--json", metavar="FILE", help="Write the whole report as JSON.")]
Html = Annotated[Path | None, option("--html", metavar="FILE", help="Write a page with plots and every node.")]
Junit = Annotated[Path | None, option("--junit", metavar="FILE", help="Write JUnit XML for CI.")]
Repro = Annotated[Path | None, option("--repro", metavar="DIR", help="Write a minimal reproducer for each cause.")]
Baseline = Annotated[
    Path | None, option("--baseline", metavar="OLD.json", help="Fail only on regressions since this JSON report.")
]
Jobs = Annotated[int, option("--jobs", "-j", metavar="N", min=1, help="Work in N processes.", show_default=True)]
Scheduler = Annotated[str | None, option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")]


def require_model_names(names: Container[str | None]) -> None:
    if "" in names:  # an unset shell variable, which Path would read as the current folder
        raise BadInput("the name of a model is empty")


def require_inputs(paths: Iterable[Path] | None) -> None:
    for path in paths or ():
        if not os.path.exists(path):
            raise BadInput(f"--inputs {path} does not exist")


def parse_shapes(arguments: list[str] | None) -> dict[str, tuple[int, ...]]:
    """An input's name may hold `=`. Nothing after the last one is the shape of a scalar."""
    shapes = {}
    for argument in arguments or ():
        match = re.fullmatch(r"(.+)=((?:\d{1,18}[x,])*\d{1,18})?", argument, re.ASCII | re.DOTALL)
        if not match:
            raise BadInput(f"--shape {argument!r} is not NAME=SHAPE, as in input=1x3x224x224")
        shapes[match[1]] = tuple(map(int, re.findall(r"\d+", match[2] or "")))
    return shapes


def parse_options(arguments: list[str] | None) -> dict[str, str]:
    options: dict[str, str] = {}
    for argument in arguments or ():
        key, equals, value = argument.partition("=")
        if scoped := re.fullmatch(r"(command:.*:[^:=]+)=(.*)", argument, re.DOTALL):  # its arguments may hold =
            key, value = scoped.groups()
        if not key or not equals:
            raise BadInput(f"--option {argument!r} is not KEY=VALUE")
        if options.setdefault(key, value) != value:
            raise BadInput(f"--option {key} is given twice, as {options[key]!r} and {value!r}; keep one")
    return options


def parse_python(arguments: list[str] | None) -> dict[str, str] | None:
    """Paths by their target, with the empty key for all the others.

    A path may hold `=`. It is taken whole if it exists, or if it has a slash before the `=`.
    """
    paths: dict[str, str] = {}
    for argument in arguments or ():
        scoped = re.fullmatch(r"([^/=:]+(?::[^=]*)?)=(.*)", argument, re.DOTALL)
        target, path = scoped.groups() if scoped and not os.path.exists(argument) else ("", argument)
        if not path:
            raise BadInput(f"--python {argument!r} lacks a path, such as venv/bin/python")
        if paths.setdefault(target, path) != path:
            advice = "keep one" if target else "write TARGET=PATH to give each target its own"
            whose = f" for {target}" if target else ""
            raise BadInput(f"--python is given twice{whose}, as {paths[target]} and {path}; {advice}")
    return paths or None
