"""The targets and file formats that the `framework.toml` files in `converters/` describe, and their names."""

import difflib
import fnmatch
import hashlib
import math
import os
import re
import shlex
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refinterp.errors import BadInput
from refinterp.results import RECORDING

if TYPE_CHECKING:  # a worker is started before onnx is imported
    from refinterp.model.lowering import Format, Lowering

CONVERTERS = Path(str(resources.files("refinterp.converters")))
COMMAND = "command"
VERSION = re.compile(r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?", re.ASCII)


@dataclass(frozen=True)
class Recipe:
    """An `[environments.NAME]` table: how to build an environment."""

    name: str
    python: Sequence[str]
    """The minor versions that will do, best first."""
    requirements: Sequence[str]
    """In the table, a list or the name of a requirements file."""
    no_deps: Sequence[str] = ()
    """Pins installed without their dependencies."""
    conda: Sequence[str] = ()
    """conda-forge packages whose libraries the worker loads."""
    links: Mapping[str, str] = field(default_factory=dict)
    """Further names for those libraries: `{wanted: existing}`."""
    since: str = "0"
    """The oldest release of the target's package that this recipe serves."""


@dataclass(frozen=True)
class PrecisionOption:
    """A `[[targets.NAME.precision]]` table: a documented option that lowers the precision."""

    option: str
    formats: Mapping[str, "Format"]
    """By a pattern for the option's value."""
    default: str = ""
    """The framework's own."""
    requires: Mapping[str, str] = field(default_factory=dict)
    """Patterns that other options must match."""
    as_shipped: bool = False
    """It takes effect only with the optimiser on."""

    def lowering(self, settings: Mapping[str, str]) -> "Lowering | None":
        from refinterp.model.lowering import Lowering

        value = settings.get(self.option, self.default)
        if not all(fnmatch.fnmatchcase(settings.get(key, ""), pattern) for key, pattern in self.requires.items()):
            return None
        asked_by = f"{self.option}={value}" + " (the default)" * (self.option not in settings)
        formats = (format_ for pattern, format_ in self.formats.items() if fnmatch.fnmatch(value.lower(), pattern))
        return next((Lowering(format_, asked_by) for format_ in formats), None)


@dataclass(frozen=True)
class Framework:
    """A `[targets.NAME]` table."""

    name: str
    folder: str
    module: str
    """The file in the folder that has `describe` and `prepare`."""
    package: str = ""
    """The distribution whose release `NAME@VERSION` picks."""
    environments: Sequence[Recipe] = ()
    """Newest first. The first one's pin of `package` is the default release."""
    prefer_installed: bool = False
    """The framework can share refinterp's own environment."""
    takes_interpreter: bool = True
    """`--python` chooses where it runs."""
    formats: Sequence[str] = ("onnx",)
    argument: str = ""
    """The option that `NAME:ARGUMENT` sets."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    options: Sequence[str] = ()
    """Patterns of the option keys that have no default."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables for the worker."""
    external_data: bool = True
    slowness: float = 1
    """Multiplies the default timeout."""
    slow_options: Mapping[str, float] = field(default_factory=dict)
    """By option, a further factor that applies when it does not have its default."""
    rewrites: Sequence[str] = ()
    precision: Sequence[PrecisionOption] = ()
    domains: Sequence[str] = ()
    """The vendors' domains whose operators it means to run. `conform` then tests those by default."""
    switches: Mapping[str, str] = field(default_factory=dict)
    """For remedies: the `option` that turns off passes of the optimiser, and the `module` that knows them."""

    def slowness_with(self, settings: Mapping[str, str]) -> float:
        changed = (key for key, value in settings.items() if value != self.defaults.get(key))
        return self.slowness * math.prod(self.slow_options.get(key, 1) for key in changed)

    def function(self, name: str) -> str:
        return f"{self.folder}.{self.module}:{name}"


@dataclass(frozen=True)
class Family:
    """A `[files]` table: the model files that the folder's `exporter.py` converts to ONNX."""

    folder: str
    description: str
    default_target: str
    endings: Sequence[str] = ()
    companions: Sequence[str] = ()
    """Endings of the files that go with a model. One stands for the model if it is named, but not in a folder."""
    starts: Mapping[str, str] = field(default_factory=dict)
    """For an ending that ONNX files have too, the first characters that tell this family's apart."""
    marker: str = ""
    """The file that makes its folder a model."""
    environment: Sequence[str] = ()
    """The exporter's: a folder, and a name in its `framework.toml`. Without it, that of the default target."""

    @property
    def recipe(self) -> Recipe | None:
        return recipe(*self.environment) if self.environment else None


DEFAULT_TARGET = "onnxruntime"
RECORDED = Framework(RECORDING, "", "", takes_interpreter=False, argument="file", options=["*"])
"""Stands for tensors in a file. The options are meant for the other targets of a check."""


@dataclass(frozen=True)
class Choice:
    """A target as the user wrote it."""

    framework: Framework
    version: str | None = None
    argument: str = ""

    @property
    def name(self) -> str:
        return f"{self.framework.name}:{self.argument}" if self.argument else self.framework.name

    @property
    def spec(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def files(self) -> list[Path]:
        """The files that the target consists of."""
        if self.framework.name == COMMAND:
            return [Path(word) for word in self.command if os.path.isfile(word)]
        return [Path(self.argument)] if self.framework is RECORDED else []

    @property
    def command(self) -> list[str]:
        """For `command:`, the program's absolute path and its arguments. Raises `BadInput` if it can't be run."""
        try:
            program, *arguments = shlex.split(self.argument) or [""]
        except ValueError as error:
            raise BadInput(f"{self.name} can't be split into words: {str(error).lower()}") from None
        if not program or "\0" in self.argument:
            raise BadInput(f"write {usage(self.framework)} with a program and its arguments, as in 'command:./run -v'")
        if found := shutil.which(path := os.path.expanduser(program)):
            return [os.path.abspath(found), *arguments]
        if os.path.isfile(path):
            problem = "is not executable; run chmod +x on it" if os.sep in path else f"is not on PATH; write ./{path}"
        else:
            problem = "is a folder" if os.path.isdir(path) else "does not exist" if os.sep in path else "is not on PATH"
        raise BadInput(f"the program of {self.name}, {program}, {problem}")

    def settings(self, options: Mapping[str, str]) -> dict[str, str]:
        """The defaults and the user's options. A key written `TARGET:KEY` is for that target only.

        The narrower scope wins: a release over its framework, and that over all targets.
        """
        framework = self.framework
        scoped = [(*key.rpartition(":")[::2], str(value)) for key, value in options.items()]
        for scope in {scope for scope, _, _ in scoped if scope and scope not in frameworks()}:
            validate_target(scope)
        mine = {key: value for scope, key, value in sorted(scoped) if scope in ("", framework.name, self.spec)}
        known = [*framework.defaults, *framework.options]
        for key in mine:
            if not any(fnmatch.fnmatchcase(key, pattern) for pattern in known):
                listed = f"its options are {', '.join(known)}" if known else "it takes none"
                raise BadInput(f"{self.name} has no option {key!r}; {listed}. TARGET:KEY=VALUE reaches one target only")
        return {**framework.defaults, **mine}

    def worker_options(self, options: Mapping[str, str]) -> dict[str, str]:
        """What the converter's functions get."""
        return self.settings(options) | ({self.framework.argument: self.argument} if self.argument else {})


def validate_target(spec: str) -> Choice:
    """Raises `BadInput` unless `spec` is NAME, NAME@VERSION, backend:MODULE, command:PROGRAM or recorded:FILE.

    It starts nothing, and looks at no file.
    """
    name, separator, rest = re.fullmatch(r"([^:@]*)([:@]?)(.*)", spec, re.DOTALL).groups()  # type: ignore[union-attr]
    if (name, separator) == (RECORDED.name, ":"):
        if not rest:
            raise BadInput(f"write {usage(RECORDED)} with the name of a file or folder")
        return Choice(RECORDED, argument=rest)
    framework = frameworks().get(name)
    if framework is None:
        raise BadInput(_unknown(name))
    if name == COMMAND:
        if separator != ":":
            raise BadInput(f"write {usage(framework)} with a program and its arguments, not {spec!r}")
        return Choice(framework, argument=rest)
    if framework.argument:
        if separator != ":" or not all(part.replace("-", "_").isidentifier() for part in rest.split(".")):
            raise BadInput(f"write {usage(framework)} with the name of a Python module, not {spec!r}")
        return Choice(framework, argument=rest)
    if separator and not (separator == "@" and VERSION.fullmatch(rest)):
        raise BadInput(f"{spec!r} does not name a release; write {name}@VERSION with a version such as 1.2.3")
    return Choice(framework, rest or None)


def file_name(spec: str) -> str:
    """A name for a target's log or folder. Where it can't spell the target out, a digest keeps it apart from others."""
    name = re.sub(r"[^\w.@-]+", "-", spec)
    if name == spec.replace(":", "-") and len(os.fsencode(name)) <= 100:
        return name
    return f"{name[:50].rstrip('-.')}-{hashlib.sha256(ascii(spec).encode()).hexdigest()[:8]}"


def usage(framework: Framework) -> str:
    return f"{framework.name}:{framework.argument.upper()}" if framework.argument else framework.name


@cache
def frameworks() -> dict[str, Framework]:
    found = {}
    for folder in _folders():
        for name, table in _tables(folder).get("targets", {}).items():
            environments = [recipe(folder, key) for key in table.get("environments", ())]
            precision = [PrecisionOption(**entry) for entry in table.get("precision", ())]
            found[name] = Framework(name, folder, **{**table, "environments": environments, "precision": precision})
    return found


@cache
def families() -> dict[str, Family]:
    """By their folders."""
    tables = {folder: _tables(folder).get("files") for folder in _folders()}
    return {folder: Family(folder, **table) for folder, table in tables.items() if table}


def recipe(folder: str, name: str) -> Recipe:
    table = _tables(folder)["environments"][name]
    requirements = table["requirements"]
    if isinstance(requirements, str):
        lines = (CONVERTERS / folder / requirements).read_text().splitlines()
        requirements = [pin for line in lines if (pin := line.partition("#")[0].strip())]
    return Recipe(f"{folder}-{name}", **{**table, "requirements": requirements})


def _folders() -> list[str]:
    return sorted(path.parent.name for path in CONVERTERS.glob("*/framework.toml"))


@cache
def _tables(folder: str) -> dict[str, Any]:
    return tomllib.loads((CONVERTERS / folder / "framework.toml").read_text(encoding="utf-8"))


def _unknown(name: str) -> str:
    close = difflib.get_close_matches(name.lower(), frameworks(), n=1)
    suggestion = f" (did you mean {usage(frameworks()[close[0]])}?)" if close else ""
    listed = ", ".join(map(usage, [*frameworks().values(), RECORDED]))
    return f"unknown target {name!r}{suggestion}; the targets are {listed}"
