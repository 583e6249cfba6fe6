"""Weights stay on the device, and nothing else is mistaken for one."""

import numpy as np
import pytest

from refinterp.model.tensors import read_only

pytestmark = pytest.mark.gpu


def weight(value, shape=(4, 6)):
    return read_only(np.full(shape, float(value)))


def test_views_of_a_weight_share_one_copy(gpu):
    w = weight(1)
    copy = gpu.memory.upload(w).data
    assert all(gpu.memory.upload(view).data is copy for view in (w, w.T, w.reshape(2, 12), w[None]))


def test_parts_of_a_weight_are_told_apart(gpu):
    w = read_only(np.arange(16.0))
    square = w.reshape(4, 4)
    for view in (w[:8], w[8:], w[::2], w[::-1], square, square.T, square[:, :2]):
        np.testing.assert_array_equal(gpu.binary("add", view, np.asarray(0.0)), view)
        np.testing.assert_array_equal(gpu.accumulate("sum", view, 0), np.cumsum(view, 0))


def test_a_read_only_view_of_changing_memory_is_copied_each_time(gpu):
    array, buffer = np.zeros(3), bytearray(24)
    for view, memory in [(np.broadcast_to(array, 3), array), (read_only(np.frombuffer(buffer)), np.frombuffer(buffer))]:
        for value in (1, 2):
            memory[:] = value
            assert gpu.reduce("max", view, (0,)) == value


def test_a_reused_address_is_not_a_hit(gpu):
    for value in range(5):
        assert gpu.reduce("max", weight(value), (0, 1)) == value


def test_a_file_that_is_mapped_again_is_copied_again(gpu, tmp_path):
    for value in range(3):
        np.save(tmp_path / "trace.npy", weight(value))
        trace = np.load(tmp_path / "trace.npy", mmap_mode="r")
        assert gpu.reduce("max", trace, (0, 1)) == value
        assert gpu.memory.upload(trace).data is gpu.memory.upload(np.asarray(trace).T).data
        del trace


def test_the_least_recently_used_copy_makes_room(gpu):
    a, b, c, too_large = weight(1), weight(2), weight(3), weight(4, (50,))
    gpu.memory.capacity = 2 * a.nbytes
    of_a, of_b, *_, of_too_large = (gpu.memory.upload(w).data for w in (a, b, a, c, too_large))
    assert gpu.memory.upload(a).data is of_a
    assert gpu.memory.upload(b).data is not of_b
    assert gpu.memory.upload(too_large).data is not of_too_large


def test_copies_of_released_arrays_go_before_those_of_weights(gpu):
    w = weight(1)
    gpu.memory.capacity = 2 * w.nbytes
    copy = gpu.memory.upload(w).data
    for value in range(3):
        gpu.memory.upload(weight(value))
    assert gpu.memory.upload(w).data is copy
