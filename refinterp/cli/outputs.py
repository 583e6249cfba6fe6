"""Where a command's results go. Paths are tried before the work starts, so that no work is lost to a typo."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from refinterp.cli import console
from refinterp.errors import BadInput
from refinterp.model.disk import replacing
from refinterp.report import json_file, terminal
from refinterp.report.terminal import Page
from refinterp.results import Report
from refinterp.sweep.baseline import Comparison, compare


class Reports:
    """The report files that were asked for, and the baseline. `sources` gives the files that the command reads."""

    def __init__(
        self,
        sources: Callable[[], Iterable[Path]],
        *,
        json: Path | None = None,
        html: Path | None = None,
        junit: Path | None = None,
        baseline: Path | None = None,
        strict: bool = False,
    ) -> None:
        self._strict = strict
        files = {"--json": json, "--html": html, "--junit": junit}
        self._files = {flag: path for flag, path in files.items() if path}
        require_writable(self._files, lambda: [*sources(), *filter(None, [baseline])])
        self._baseline = json_file.read(baseline) if baseline else None

    def deliver(self, report: Report, layout: type[Page] = Page, template: str = "check.html.j2") -> int:
        """Writes the files, shows the report, and gives the exit status."""
        report = replace(report, strict=self._strict)
        comparison = compare(report, self._baseline) if self._baseline else None
        with contextlib.ExitStack() as steps:  # each is taken even if another fails: a full disk must cost no more
            steps.callback(_show, report, comparison, layout)
            for flag, path in self._files.items():
                steps.callback(_write, flag, path, report, comparison, template)
        status = (comparison or report).exit_status
        return 1 if report.fails_on_cautions and status != 2 else status


@contextlib.contextmanager
def showing_what_is_done(layout: type[Page] = Page) -> Iterator[None]:
    """An interrupted sweep shows its results. It writes no file, which could later be taken for a whole report."""
    from refinterp.sweep.run import Interrupted

    try:
        yield
    except Interrupted as stop:
        if stop.report.results:
            with contextlib.suppress(OSError):  # the terminal may be gone
                _show(stop.report, None, layout, f"{stop.done:,} of {stop.total:,} are done")
        raise


def _show(report: Report, comparison: Comparison | None, layout: type[Page], unfinished: str = "") -> None:
    (width, height), colour = console.screen(), console.has_colour()
    console.show(
        terminal.render(
            report, comparison, width=width, height=height, colour=colour, layout=layout, unfinished=unfinished
        )
    )


def _write(flag: str, path: Path, report: Report, comparison: Comparison | None, template: str) -> None:
    content = _render(flag, report, comparison, template).encode()
    with replacing(path) as file:
        file.write(content)


def _render(flag: str, report: Report, comparison: Comparison | None, template: str) -> str:
    if flag == "--html":
        from refinterp.report import html

        return html.render(report, comparison, template)
    if flag == "--junit":
        from refinterp.report import junit

        return junit.render(report, comparison)
    return json_file.render(report)


def require_writable(files: Mapping[str, Path], sources: Callable[[], Iterable[Path]]) -> None:
    """`files` are by flag. None may be another of them, or one of the files that the command reads."""
    flags: dict[str, str] = {}
    for flag, path in files.items():
        if os.path.isdir(path):
            raise BadInput(f"{flag} {path} is a folder; name a file")
        if os.path.exists(path) and not path.is_file():  # a device or a pipe
            continue
        if (other := flags.setdefault(os.path.realpath(path), flag)) != flag:
            raise BadInput(f"{other} and {flag} both name {path}; give each a file of its own")
        if os.path.exists(path):
            _require_replaceable(flag, path, sources())
        _try_writing(flag, path, Path(os.path.realpath(path)).parent)


def _require_replaceable(flag: str, path: Path, sources: Iterable[Path]) -> None:
    from refinterp.golden.manifest import golden_holding

    if any(os.path.exists(source) and path.samefile(source) for source in sources):
        raise BadInput(f"{flag} {path} would overwrite a file that this command reads; choose another name")
    if golden := golden_holding(path):
        raise BadInput(f"{flag} {path} would overwrite a part of the golden folder {golden}; choose another name")


def require_writable_folder(flag: str, folder: Path) -> None:
    _try_writing(flag, folder, folder.absolute())


def _try_writing(flag: str, path: Path, folder: Path) -> None:
    """Missing folders are made later, so the nearest that exists must take a new file."""
    try:
        with contextlib.suppress(FileNotFoundError):
            path.stat()  # finds a name that is too long, and a file where a folder should be
        existing = next(parent for parent in (folder, *folder.parents) if os.path.lexists(parent))
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise BadInput(f"{flag} {path} can't be written: {error.strerror}") from None
