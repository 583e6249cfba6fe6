"""Runs tasks on a Dask cluster whose workers have refinterp, and see the same files under the same paths."""

import logging
import os
import pickle
from collections.abc import Sequence
from typing import Any

import refinterp
from refinterp import progress
from refinterp.errors import BadInput, RefinterpError
from refinterp.results import Result
from refinterp.sweep.operators import pack_operators
from refinterp.sweep.processes import run_in_processes
from refinterp.sweep.tasks import Finished, Task

_CONNECT_SECONDS = 5


def run_on_cluster(tasks: Sequence[Task], address: str) -> Finished:
    with _connect(address) as client:
        from distributed import as_completed

        if not client.nthreads():
            progress.announce(f"the scheduler at {address} has no workers yet; waiting for one")
        # The scheduler unpickles what it is sent, and need not be able to import a task's work.
        futures = client.map(
            _run,
            list(map(pickle.dumps, tasks)),
            operators=pickle.dumps(pack_operators()),
            folder=os.getcwd(),
            version=refinterp.__version__,
            pure=False,
        )
        positions = {future.key: position for position, future in enumerate(futures)}
        for future in as_completed(futures, loop=client.loop):
            position = positions[future.key]
            yield position, _collect(future, tasks[position], address)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise BadInput("--scheduler needs Dask; install refinterp with its extra: pip install '.[dask]'") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs with tracebacks what we report anyway
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise BadInput(f"can't reach a Dask scheduler at {address}: {error}") from None


def _collect(future: Any, task: Task, address: str) -> Sequence[Result]:
    if future.cancelled():
        raise RefinterpError(
            f"the scheduler at {address} went away or dropped the work (it needs refinterp installed too); "
            "run the same command again to resume"
        )
    try:
        return future.result()
    except Exception as error:
        return task.failed(f"the cluster could not run it: {type(error).__name__}: {error}")


def _run(task: bytes, operators: bytes, folder: str, version: str) -> Sequence[Result]:
    """On a worker. A child process keeps a crash from the worker's other tasks, and numba from its threads."""
    from distributed import get_worker

    if version != refinterp.__version__:
        raise RefinterpError(f"a worker has refinterp {refinterp.__version__}, not {version}")
    if not os.path.isdir(folder):
        raise RefinterpError(f"a worker can't see {folder}; the cluster needs a shared file system")
    [(_, results)] = run_in_processes(
        [pickle.loads(task)],
        1,
        neighbours=get_worker().state.nthreads,
        folder=folder,
        operators=pickle.loads(operators),
    )
    return results
