import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.tensors.feeds import fit_feeds, resolve_feeds
from tests.model.helpers import FLOATS, MAP, OPTIONAL, SEQUENCE, taking, tensor

PAIR = taking(pixels=tensor(np.float32, "n", 3), ids=tensor(np.int64, 2))
PIXELS, IDS = np.ones((4, 3), np.float32), np.array([1, 2])


def test_right_feeds_are_neither_copied_nor_noted():
    for given in ({"ids": IDS, "pixels": PIXELS}, [PIXELS, IDS]):
        feeds = fit_feeds(PAIR, given)
        assert feeds.values["pixels"] is PIXELS and feeds.values["ids"] is IDS and not feeds.notes


def test_one_array_needs_no_name():
    assert fit_feeds(taking(x=FLOATS), PIXELS).values["x"] is PIXELS


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pixel": PIXELS, "ids": IDS}, r"no input 'pixel' \(did you mean 'pixels'\?\); it takes 'pixels', 'ids'"),
        ({"pixels": PIXELS}, "no value was given for input 'ids'"),
        (PIXELS, "1 unnamed value"),
        ([PIXELS[0], IDS], r"'pixels': its shape must be \[n, 3\], not \[3\]"),
        ([PIXELS.T, IDS], r"must be \[n, 3\], not \[3, 4\]"),
        ([PIXELS, IDS + 0.5], "'ids': it must be int64, but is float64 and holds 1.5"),
        ([PIXELS, [np.nan, 1]], "holds nan"),
        ([PIXELS, ["1", "2"]], "must be int64, but is string"),
        ([PIXELS, [1, None]], "not a tensor"),
        ([[[1, 2, 3], [1]], IDS], "not a tensor"),
        ([PIXELS.astype(float) * 1e300, IDS], "float32 can't represent"),
        ([PIXELS * 1j, IDS], "but is complex64"),
    ],
)
def test_bad_feeds(given, message):
    with pytest.raises(BadInput, match=message):
        fit_feeds(PAIR, given)


@pytest.mark.parametrize(
    ("given", "dtype", "expected"),
    [
        ([0.1, np.inf], np.float32, [13421773 / 2**27, np.inf]),
        ([1, -2], np.float16, [1, -2]),
        ([1 + 2**-8 + 2**-40], ml_dtypes.bfloat16, [1 + 2**-7]),
        (np.array([3], np.int32), np.int64, [3]),
        (np.array([2.0]), np.uint8, [2]),
        ([0, 1], np.bool_, [False, True]),
        ([-8, 7], ml_dtypes.int4, [-8, 7]),
        (np.array([1.5], ml_dtypes.bfloat16), np.float32, [1.5]),
    ],
)
def test_conversions_are_noted(given, dtype, expected):
    feeds = fit_feeds(taking(x=tensor(dtype, "n")), {"x": given})
    assert feeds.values["x"].dtype == dtype and feeds.values["x"].tolist() == expected
    assert feeds.notes == (f"x: converted from {np.asarray(given).dtype} to {np.dtype(dtype)}",)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(256, np.uint8), (-1, np.uint64), (2**63, np.int64), (2, np.bool_), (8, ml_dtypes.int4), (1, object)],
)
def test_conversions_that_lose_a_value_are_refused(value, dtype):
    with pytest.raises(BadInput, match="must be"):
        fit_feeds(taking(x=tensor(dtype)), {"x": value})


def test_other_byte_orders_and_kinds_of_string():
    model = taking(x=FLOATS, s=tensor(object, 2), b=tensor(object))
    values = fit_feeds(model, {"x": PIXELS.astype(">f4"), "s": np.array(["a", "é"]), "b": "é".encode()}).values
    assert values["x"].dtype == np.float32 and values["s"].dtype == object
    assert values["s"].tolist() == ["a", "é"] and values["b"].item() == "é"


def test_sequences_optionals_and_maps():
    model = taking(s=SEQUENCE, o=OPTIONAL, m=MAP)
    values = fit_feeds(model, {"s": [[1.0], np.zeros(2)], "m": {"7": 0.1}}).values
    assert [(x.dtype, x.tolist()) for x in values["s"]] == [(np.float32, [1]), (np.float32, [0, 0])]
    assert values["o"] is None and values["m"] == {7: float(np.float32(0.1))}
    for wrong, message in (({"s": 1.0}, "sequence"), ({"m": [1]}, "map"), ({"m": {"a": 1}}, "integers")):
        with pytest.raises(BadInput, match=message):
            fit_feeds(model, {"s": [], "m": {}} | wrong)


def test_a_feed_overrides_an_initializer_only_if_it_is_an_input():
    infos = [helper.make_tensor_value_info(name, TensorProto.INT64, [2]) for name in "xw"]
    weights = [numpy_helper.from_array(IDS, name) for name in "wc"]
    graph = helper.make_graph([], "g", infos, [onnx.ValueInfoProto(name="w")], weights)
    model, other = load_model(helper.make_model(graph)), np.array([5, 6])
    assert set(fit_feeds(model, {"x": IDS, "w": other}).values) == {"x", "w"}
    folded, feeds = resolve_feeds(model, {"x": IDS, "w": other})
    assert list(feeds.values) == ["x"] and "replaces the initializer" in feeds.notes[0]
    assert folded.weights["w"].tolist() == [5, 6] and model.weights["w"].tolist() == [1, 2]
    assert other.flags.writeable
    with pytest.raises(BadInput, match="'c' is a constant"):
        fit_feeds(model, {"x": IDS, "c": other})


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"pixel": (1, 3)}, "did you mean 'pixels'"),
        ({"pixels": (1, 4)}, r"--shape for 'pixels': its shape must be \[n, 3\]"),
        ({"pixels": (-1, 3)}, "negative"),
        ({"pixels": (2**40, 3)}, "REFINTERP_MAX_ELEMENTS"),
        ({"ids": (3,)}, "leave out one"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(BadInput, match=message):
        resolve_feeds(PAIR, {"ids": IDS}, shapes=shapes)
