"""Weights stay on the device, and nothing else is mistaken for one."""

import numpy as np
import pytest

from refinterp.model.tensors import read_only

pytestmark = pytest.mark.gpu


def weight(value, shape=(4, 6)):
    return read_only(np.full(shape, float(value)))


def copy_of(gpu, x):
    return gpu.device.view_of(x).data()


def test_views_of_a_weight_share_one_copy(gpu):
    w = weight(1)
    copy = copy_of(gpu, w)
    assert all(copy_of(gpu, view) is copy for view in (w, w.T, w.reshape(2, 12), w[None]))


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
        assert copy_of(gpu, trace) is copy_of(gpu, np.asarray(trace).T)
        del trace


def test_the_least_recently_used_copy_makes_room(gpu):
    a, b, c, too_large = weight(1), weight(2), weight(3), weight(4, (50,))
    gpu.device.memory.capacity = 2 * a.nbytes
    of_a, of_b, *_, of_too_large = (copy_of(gpu, w) for w in (a, b, a, c, too_large))
    assert copy_of(gpu, a) is of_a
    assert copy_of(gpu, b) is not of_b
    assert copy_of(gpu, too_large) is not of_too_large


def test_copies_of_released_arrays_go_before_those_of_weights(gpu):
    w = weight(1)
    gpu.device.memory.capacity = 2 * w.nbytes
    copy = copy_of(gpu, w)
    for value in range(3):
        copy_of(gpu, weight(value))
    assert copy_of(gpu, w) is copy


def test_the_bytes_that_cross_the_bus_are_counted(gpu):
    x, w = np.ones((4, 6), np.float32), read_only(np.ones((6, 5), np.float32))
    gpu.matmul(x, w)
    assert gpu.bus_bytes > x.nbytes + w.nbytes + 4 * 5 * 8  # and the tables
    before = gpu.bus_bytes
    gpu.matmul(x, w)
    assert gpu.bus_bytes - before == x.nbytes + 4 * 5 * 8


def test_a_tensor_crosses_once_and_in_its_own_type(gpu):
    def moved():
        before, x = gpu.bus_bytes, gpu.resident.adopt(np.ones((4, 4), np.float32))
        gpu.resident.binary("add", gpu.resident.matmul(x, x.T), x.astype(np.float64))
        return gpu.bus_bytes - before

    assert [moved(), moved()][1] == 16 * 4


def test_only_the_part_that_is_read_is_fetched(gpu, on_device):
    x = on_device(np.arange(40.0).reshape(8, 5))
    np.asarray(x[-1])
    before = gpu.bus_bytes
    assert np.asarray(x[-1]).tolist() == [35, 36, 37, 38, 39]
    assert gpu.bus_bytes - before == 5 * 8
