"""The results that an unfinished sweep has so far."""

import contextlib
import json
import os
from collections.abc import Sequence

from refinterp import progress
from refinterp.cache import cache_folder
from refinterp.records import from_data, to_data
from refinterp.results import Report, Result
from refinterp.sweep.fingerprints import digest, environment
from refinterp.sweep.tasks import Task


class Journal:
    """A line of JSON for each finished task. An entry is used only if nothing that it depends on has changed."""

    def __init__(self, command: str) -> None:
        self._path = cache_folder() / "sweeps" / f"{digest(os.getcwd(), command)}.jsonl"
        self._environment = environment()
        self._writable = True
        self._entries: dict[str, Report] = {}
        with contextlib.suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # a kill may have cut the last line short
                    key, report = json.loads(line)
                    self._entries[key] = from_data(Report, report)

    def recall(self, task: Task) -> Sequence[Result]:
        report = self._entries.get(self._key(task), Report(()))
        intact = all(os.path.exists(finding.reproducer) for finding in report.findings if finding.reproducer)
        return report.results if intact else ()

    def record(self, task: Task, results: Sequence[Result]) -> None:
        """An error isn't kept, since its cause may have passed by the next run."""
        if not self._writable or any(result.error for result in results):
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write("\n" + json.dumps([self._key(task), to_data(Report(tuple(results)))]))
        except OSError as error:
            self._writable = False
            progress.announce(f"can't write {self._path} ({error.strerror}), so this run can't be resumed")

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()

    def _key(self, task: Task) -> str:
        return digest(self._environment, task.model, task.targets, task.fingerprint)
