"""Digests of what a result depends on, so that a stale one is never resumed."""

import hashlib
import importlib.machinery
import os
import platform
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import refinterp
from refinterp.errors import BadInput
from refinterp.targets.catalog import COMMAND, validate_target
from refinterp.targets.install.environments import users_environment
from refinterp.targets.interpreters import Interpreters, by_target

_VARIABLES = (
    *("CUDA_", "DNNL_", "KERAS_", "LD_", "MKL_", "MXNET_", "NUMBA_", "OMP_", "ONEDNN_", "OPENBLAS_", "ORT_", "OV_"),
    *("PYTHONPATH", "REFINTERP_", "TF_", "THEANO_", "XLA_"),
)
"""The beginnings of the environment variables that change what frameworks compute."""


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def content(files: Iterable[Path]) -> str:
    return digest(*((str(path), _content(path)) for path in files))


def environment() -> str:
    """This machine, refinterp's release and code, the installed packages, and the variables that frameworks read."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    packages = sorted(path.name for folder in sys.path for path in Path(folder).glob("*.dist-info"))
    return digest(
        platform.node(), refinterp.__version__, _code(Path(refinterp.__path__[0]), "**/"), packages, variables
    )


def frameworks(targets: Sequence[str], python: Interpreters) -> str:
    """The code that the user supplies, and may edit between runs: `backend:` modules, programs, `--python` packages."""
    modules = [target.removeprefix("backend:").partition(".")[0] for target in targets if target.startswith("backend:")]
    programs = [file for spec in targets if spec.startswith(f"{COMMAND}:") for file in validate_target(spec).files]
    return digest(
        *map(_module, modules),
        content(programs),
        [(spec, _packages(path)) for spec, path in sorted(by_target(python).items())],
    )


def _packages(python: str) -> list[tuple[str, int]]:
    """With their times, since a user's own build is reinstalled under the same version."""
    try:
        home = Path(users_environment(python).python).parent.parent
    except BadInput:  # it may be on the cluster only
        return []
    return sorted((path.name, path.stat().st_mtime_ns) for path in home.glob("lib*/python*/*-packages/*.dist-info"))


def _module(name: str) -> str:
    """A package with all that is in it, or a lone module with the neighbours that it may import."""
    spec = importlib.machinery.PathFinder.find_spec(name, [*sys.path, os.getcwd()])
    if spec and spec.submodule_search_locations:
        return digest(*(_code(Path(folder), "**/") for folder in spec.submodule_search_locations))
    return _code(Path(spec.origin).parent, "") if spec and spec.origin else ""


def _code(folder: Path, depth: str) -> str:
    """By size and time, as Python itself tells that a module has changed."""
    files = sorted(
        path for suffix in ("py", "so", "toml") for path in folder.glob(f"{depth}*.{suffix}") if path.exists()
    )
    return digest(*((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files))


def _content(path: Path) -> str:
    """Empty for what can't be read. The check then fails, and a failure is not resumed."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
