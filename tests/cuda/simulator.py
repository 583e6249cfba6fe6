"""Makes numba's simulator as strict as a GPU. Left alone it forgives races, stray indices and uneven barriers."""

import sys
import threading
from collections import defaultdict

import numpy as np


def _passed():
    """The lines of the barriers that this thread has passed."""
    return vars(threading.current_thread()).setdefault("barriers", [])


def _require_in_bounds(index, shape):
    parts = index if isinstance(index, tuple) else (index,)
    assert len(parts) == len(shape) and all(0 <= i < n for i, n in zip(parts, shape, strict=True)), f"index {index}"


class Shared:
    """A block's shared array. Between two barriers, an element that one thread writes is that thread's alone."""

    def __init__(self, shape, dtype):
        self._array = np.empty(shape, dtype)
        self._written = set()
        self._readers, self._writers = defaultdict(set), defaultdict(set)

    def _note(self, index, own, others):
        _require_in_bounds(index, self._array.shape)
        thread, key = threading.current_thread().thread_id, (index, len(_passed()))
        own[key].add(thread)
        assert all(threads[key] <= {thread} for threads in others), f"a race for element {index} of shared memory"

    def __getitem__(self, index):
        self._note(index, self._readers, [self._writers])
        assert index in self._written, f"element {index} of shared memory is read before it is written"
        return self._array[index]

    def __setitem__(self, index, value):
        self._note(index, self._writers, [self._writers, self._readers])
        self._array[index] = value
        self._written.add(index)


class Global:
    """A kernel's argument. No index counts from the end, and no two threads write different values to one element."""

    def __init__(self, array):
        self._array, self._writers = array._ary, {}

    def __len__(self):
        return len(self._array)

    def __getitem__(self, index):
        _require_in_bounds(index, self._array.shape)
        return self._array[index]

    def __setitem__(self, index, value):
        _require_in_bounds(index, self._array.shape)
        thread = threading.current_thread()
        writer, first = self._writers.setdefault(index, (thread, value))
        assert writer is thread or value is first is True, f"a race for element {index} of global memory"
        with np.errstate(over="ignore"):
            self._array[index] = value


def make_strict(patch):
    from numba.cuda.simulator import kernel, kernelapi

    from refinterp.oracle.kernels.cuda import runtime

    run, allocate = kernel.BlockManager.run, runtime.allocate

    def shared(self, shape, dtype):
        """numba looks a shared array up and then creates it, so two threads could each get their own."""
        key = tuple(threading.current_thread().blockIdx), sys._getframe(1).f_lineno
        return self._allocations.get(key) or self._allocations.setdefault(key, Shared(shape, dtype))

    def barrier(self):
        _passed().append(sys._getframe(1).f_lineno)
        threading.current_thread().syncthreads()

    def run_block(self, *arguments):
        function, paths = self._f, set()
        self._f = lambda *given: (function(*given), paths.add(tuple(_passed())))
        run(self, *arguments)
        assert len(paths) == 1, "the threads of a block passed different barriers"

    def poisoned(shape, dtype):
        array = allocate(shape, dtype)
        array._ary.view(np.uint8)[...] = 1 if dtype == np.bool_ else 0x55
        return array

    patch.setattr(kernelapi.FakeCUDAShared, "array", shared)
    patch.setattr(kernelapi.FakeCUDAModule, "syncthreads", barrier)
    patch.setattr(kernel.BlockManager, "run", run_block)
    patch.setattr(kernel, "FakeWithinKernelCUDAArray", Global)
    patch.setattr(runtime, "allocate", poisoned)
