"""The Python environments that workers run in: refinterp's own, the user's, or one built on first use and cached."""

import configparser
import hashlib
import importlib.metadata
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from refinterp import progress
from refinterp.cache import cache_folder
from refinterp.errors import BadInput
from refinterp.targets.catalog import Choice, Framework, Recipe
from refinterp.targets.install.pythons import conda_command, find_python, how_to_get, release, uv_command
from refinterp.targets.interface import TargetUnavailable
from refinterp.targets.scratch import Scratch

_HUGE_PAGES = "glibc.malloc.hugetlb=1"
"""Spares a framework most page faults as it loads a model. Keeping a closed model's memory would be faster still, but a
kernel that leaves part of its result unwritten could then find the right values there, from an earlier run."""


@dataclass(frozen=True)
class Environment:
    python: str
    libraries: Path | None = None
    extra: Mapping[str, str] = field(default_factory=dict)

    def variables(self) -> dict[str, str]:
        """What a worker gets on top of the variables that it inherits."""
        first = {"PATH": Path(self.python).parent, "LD_LIBRARY_PATH": self.libraries}
        paths = {key: os.pathsep.join(filter(None, [str(v), os.environ.get(key)])) for key, v in first.items() if v}
        tunables = ":".join(filter(None, [_HUGE_PAGES, os.environ.get("GLIBC_TUNABLES")]))  # the last one counts
        return {**paths, **self.extra, "ORT_DISABLE_TELEMETRY": "1", "GLIBC_TUNABLES": tunables}


def environment_for(choice: Choice, python: str | None = None) -> Environment:
    """The user's interpreter if given, else refinterp's if it has the release, else a cached environment."""
    if python is not None:
        environment = users_environment(python)
    elif is_installed(choice):
        environment = Environment(sys.executable)
    else:
        environment = build(recipe_for(choice), f"{choice.name} {version_of(choice)}")
    return replace(environment, extra={**environment.extra, **choice.framework.variables})


def users_environment(python: str) -> Environment:
    path = Path(python).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if found is None:
        raise BadInput(f"--python {python} is not a program; give the path of an interpreter, such as venv/bin/python")
    return Environment(os.path.abspath(found))  # not resolved: a link is how a virtual environment is recognised


def is_installed(choice: Choice) -> bool:
    installed = _installed_version(choice.framework)
    return not choice.framework.environments or (installed is not None and choice.version in (None, installed))


def version_of(choice: Choice) -> str:
    """The release that the choice stands for, without starting it."""
    framework = choice.framework
    pins = (pin for recipe in framework.environments[:1] for pin in (*recipe.requirements, *recipe.no_deps))
    default = next((pin.partition("==")[2] for pin in pins if _names(pin, framework.package)), "")
    return choice.version or _installed_version(framework) or default


def recipe_for(choice: Choice) -> Recipe:
    """The newest recipe that serves the release, with the release in place of its own pin."""
    framework, version = choice.framework, version_of(choice)
    recipe = next((r for r in framework.environments if release(r.since) <= release(version)), None)
    if recipe is None:
        oldest = framework.environments[-1].since
        raise BadInput(f"{choice.name}@{version} is too old: the oldest release that refinterp can run is {oldest}")

    def repinned(pins: Sequence[str]) -> list[str]:
        return [f"{framework.package}=={version}" if _names(pin, framework.package) else pin for pin in pins]

    return replace(recipe, requirements=repinned(recipe.requirements), no_deps=repinned(recipe.no_deps))


def is_built(recipe: Recipe) -> bool:
    """The marker is written last. The interpreter is a link, which breaks if its Python is removed."""
    return (_home(recipe) / "ready").exists() and (_home(recipe) / "venv/bin/python").exists()


def missing_tools(recipe: Recipe) -> str | None:
    """What the user must install before the environment can be built."""
    if conda_command(Path(), []) is not None:
        return None
    if recipe.conda:
        return f"needs {', '.join(recipe.conda)} from conda-forge: put micromamba or conda on PATH"
    if find_python(recipe.python) is None:
        return f"needs Python {recipe.python[0]}: {how_to_get(recipe.python[0])}"
    return None


def build(recipe: Recipe, purpose: str) -> Environment:
    """The cached environment, built first if need be. Several processes may ask at once."""
    home = _home(recipe)
    if not is_built(recipe):
        from filelock import FileLock

        if missing := missing_tools(recipe):
            raise TargetUnavailable(f"{purpose} {missing}")
        progress.announce(f"Installing {purpose} into {home}. This contacts the package registry, once.")
        progress.working(f"installing {purpose}")
        try:
            home.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{home}.lock"):
                if not is_built(recipe):
                    _install(recipe, home, purpose)
        except OSError as error:
            raise TargetUnavailable(f"can't install {purpose}: {error}; REFINTERP_CACHE picks another folder") from None
    keep_bytecode = {"PYTHONDONTWRITEBYTECODE": ""}  # uv compiles nothing, and TensorFlow's source takes 6 s each time
    return Environment(str(home / "venv/bin/python"), home / "conda/lib" if recipe.conda else None, keep_bytecode)


def _install(recipe: Recipe, home: Path, purpose: str) -> None:
    shutil.rmtree(home, ignore_errors=True)  # what an interrupted install left
    try:
        with Scratch() as scratch:
            for command in _commands(recipe, home):
                scratch.log.write_bytes(b"")
                if scratch.run(command, {}) != 0:
                    raise TargetUnavailable(f"can't install {purpose}: {' '.join(scratch.log_tail(700).split())}")
        for wanted, existing in recipe.links.items():
            (home / "conda/lib" / wanted).symlink_to(existing)
    except BaseException:
        shutil.rmtree(home, ignore_errors=True)
        raise
    (home / "ready").touch()


def _commands(recipe: Recipe, home: Path) -> list[list[str]]:
    python, packages = find_python(recipe.python), list(recipe.conda)
    if python is None:
        python = str(home / "conda/bin/python")
        packages.append(f"python={recipe.python[0]}")
    conda = conda_command(home / "conda", packages) if packages else None
    commands = [conda] if conda else []
    commands.append([*uv_command(), "venv", "--no-project", "--python", python, str(home / "venv")])
    install = [*uv_command(), "pip", "install", "--quiet", "--python", str(home / "venv")]
    install += [f"--find-links={link}" for link in _pips_links()]
    commands.append([*install, *recipe.requirements])
    if recipe.no_deps:
        commands.append([*install, "--no-deps", *recipe.no_deps])
    return commands


def _pips_links() -> list[str]:
    """pip's `find-links`, which uv ignores, and which may offer a far smaller build. uv fails on a missing folder."""
    config = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        config.read(
            ["/etc/pip.conf", Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "pip/pip.conf")]
        )
    links = os.environ.get("PIP_FIND_LINKS", config.get("global", "find-links", fallback="")).split()
    links = [link if "://" in link else os.path.abspath(os.path.expanduser(link)) for link in links]
    return [link for link in links if "://" in link or os.path.exists(link)]


def _home(recipe: Recipe) -> Path:
    """Named after the contents, so that changed pins get a new environment."""
    contents = repr((recipe.python, sorted(recipe.requirements), sorted(recipe.no_deps), recipe.conda, recipe.links))
    return cache_folder() / "environments" / f"{recipe.name}-{hashlib.sha256(contents.encode()).hexdigest()[:10]}"


def _names(pin: str, package: str) -> bool:
    return re.split(r"[^\w.-]", pin)[0].lower() == package.lower()


def _installed_version(framework: Framework) -> str | None:
    """Without the name of the build, such as `+cpu`. A release that is too old to run does not count."""
    if not framework.prefer_installed:
        return None
    try:
        version = importlib.metadata.version(framework.package).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return None
    return version if any(release(recipe.since) <= release(version) for recipe in framework.environments) else None
