"""Finding the programs that build environments: uv, conda, and a Python of the right age."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


def uv_command() -> list[str]:
    from uv import find_uv_bin

    return [find_uv_bin(), "--color", "never", "--directory", "/"]  # a project in the current folder has no say


def conda_command(prefix: Path, packages: Sequence[str]) -> list[str] | None:
    """The command that installs conda-forge packages under `prefix`. None without conda, mamba or micromamba."""
    names = [os.environ.get("MAMBA_EXE"), "micromamba", "mamba", os.environ.get("CONDA_EXE"), "conda"]
    program = next((path for name in names if name and (path := shutil.which(name))), None)
    if program is None:
        return None
    return [program, "create", "--yes", "--prefix", str(prefix), "--override-channels", "-c", "conda-forge", *packages]


def find_python(versions: Sequence[str]) -> str | None:
    """An installed interpreter of one of these minor versions, the earlier in the list the better."""
    return next((path for version in versions if (path := _this(version) or _pyenv(version) or _uv(version))), None)


def how_to_get(version: str) -> str:
    by_uv = f"`uv python install {version}`, " if release(version) >= (3, 8) else ""
    return f"run {by_uv}`pyenv install {version}`, or put micromamba or conda on PATH"


def release(version: str) -> tuple[int, ...]:
    """The leading numbers of a version, for ordering."""
    return tuple(int(part) for part in re.split(r"[^\d.]", version)[0].split(".") if part)


def _this(version: str) -> str | None:
    return sys.executable if release(version) == sys.version_info[:2] else None


def _pyenv(version: str) -> str | None:
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = sorted(root.glob(f"versions/{version}.*/bin/python"), key=lambda path: release(path.parts[-3]))
    return str(found[-1]) if found else None


def _uv(version: str) -> str | None:
    command = [*uv_command(), "python", "find", "--system", "--no-project", "--no-python-downloads", version]
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    return result.stdout.strip() if result.returncode == 0 else None
