"""Runs many tasks, here or elsewhere, and picks up where an interrupted run stopped."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar

from refinterp import progress
from refinterp.results import Report, Result
from refinterp.sweep.cluster import run_on_cluster
from refinterp.sweep.journal import Journal
from refinterp.sweep.processes import run_in_processes
from refinterp.sweep.tasks import Finished, Task

_unsaved: ContextVar[list[Journal] | None] = ContextVar("the journals of results that are not saved yet", default=None)


class Interrupted(KeyboardInterrupt):
    """A sweep was stopped after `done` of its `total` tasks, which gave the report."""

    def __init__(self, report: Report, done: int, total: int) -> None:
        super().__init__()
        self.report, self.done, self.total = report, done, total


@contextmanager
def until_saved() -> Iterator[None]:
    """A sweep that ends within this block can be resumed unless the whole block succeeds, as by writing its report."""
    token = _unsaved.set(journals := list[Journal]())
    try:
        yield
    finally:
        _unsaved.reset(token)
    for journal in journals:
        journal.remove()


def sweep(tasks: Sequence[Task], command: str, *, jobs: int = 1, scheduler: str | None = None) -> Report:
    """The results in the order of the tasks.

    `command` holds whatever decides the results besides the tasks' fingerprints. The same text resumes.
    """
    journal = Journal(command)
    done = {position: results for position, task in enumerate(tasks) if (results := journal.recall(task))}
    if done:
        progress.announce(f"resumed: {len(done):,} of {len(tasks):,} were finished by an interrupted run")
    waiting = [position for position in range(len(tasks)) if position not in done]
    pending = [tasks[position] for position in waiting]
    if scheduler and pending:
        finished = run_on_cluster(pending, scheduler)
    elif jobs > 1 and len(pending) > 1:
        finished = run_in_processes(pending, jobs)
    else:
        finished = _run_here(pending, len(done))
    try:
        with closing(finished):
            progress.working("checking", len(done), len(tasks))
            for index, results in finished:
                journal.record(pending[index], results)
                done[waiting[index]] = results
                progress.working("checking", len(done), len(tasks))
    except KeyboardInterrupt:
        raise Interrupted(_in_order(done), len(done), len(tasks)) from None
    if (unsaved := _unsaved.get()) is None:
        journal.remove()
    else:
        unsaved.append(journal)
    return _in_order(done)


def _in_order(done: Mapping[int, Sequence[Result]]) -> Report:
    return Report(tuple(result for _, results in sorted(done.items()) for result in results))


def _run_here(tasks: Sequence[Task], resumed: int) -> Finished:
    for index, task in enumerate(tasks):
        with progress.within(f"[{resumed + index + 1}/{resumed + len(tasks)}] {task.model}"):
            results = task.run()
        yield index, results
