import ml_dtypes
import numpy as np
import onnx
import pytest

from refinterp.converters import wire
from refinterp.model.values import identical

NUMERIC = [onnx.helper.tensor_dtype_to_np_dtype(code) for code in onnx.helper.get_all_tensor_dtypes() if code != 8]


def across(value, folder):
    return wire.unpack(wire.pack(value, str(folder)))


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_every_element_type_and_awkward_shape_crosses(dtype, tmp_path):
    grid = np.array([[1, 0.5, 1], [0.25, 1, 1]]).astype(dtype)
    tensors = [grid[:0], grid, grid.T, grid[0, 0, ...], np.broadcast_to(grid, (2, 2, 3)), grid[:0]]
    assert identical(across(tensors, tmp_path), tensors)
    assert not list(tmp_path.iterdir())


def test_strings_sequences_optionals_and_maps_cross(tmp_path):
    value = [np.array([["é\0", ""]], object), [], None, [{1: 0.5}, {"a": 2}], [np.ones(2, ml_dtypes.bfloat16)]]
    assert identical(across(value, tmp_path), value)
    assert identical(across(np.array([b"ab", b"c"]), tmp_path), np.array(["ab", "c"], object))


def test_a_large_trace_is_one_read_only_map_of_a_deleted_file(tmp_path):
    message = wire.pack([np.full(100, index, np.float32) for index in range(6000)], str(tmp_path))
    assert len(list(tmp_path.iterdir())) == 1
    tensors = wire.unpack(message)
    assert not list(tmp_path.iterdir())
    assert tensors[5999][99] == 5999 and not tensors[0].flags.writeable


def test_objects_are_refused_not_pickled(tmp_path):
    with pytest.raises(TypeError, match="not an ONNX tensor"):
        wire.pack(np.array([print], object), str(tmp_path))
