"""Resize, the samplers, padding and box suppression: old opsets, ties, and what the spec leaves open."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from refinterp.errors import InvalidNode, LimitExceeded
from tests.models import evaluate, normal
from tests.ops.one_node import OneNode


def floats(*values):
    return np.array(values, np.float32)


def ramp(length):
    return np.arange(length, dtype=np.float32)


def test_a_right_resize_to_an_awkward_size_passes():
    x = normal(1, 1, 2, 640)
    resize = OneNode("Resize", x, None, None, [1, 1, 2, 1000], mode="linear")
    at = (ramp(1000) + 0.5) * np.float32(640 / 1000) - 0.5
    for shift, verdict in ((0, "right"), (0.002, "wrong")):
        y = np.apply_along_axis(lambda line, shift=shift: np.interp(at + shift, ramp(640), line), 3, x)
        assert resize.verdict(y.astype(np.float32)) == verdict


def test_an_exact_tie_follows_nearest_mode():
    resize = OneNode("Resize", ramp(3), None, floats(2), coordinate_transformation_mode="asymmetric")
    assert resize.verdict(floats(0, 0, 1, 1, 2, 2)) == "right"
    assert resize.verdict(floats(0, 1, 1, 2, 2, 2)) == "wrong"


def test_a_tie_that_rounding_moves_may_go_to_the_neighbour():
    """In float32, 41 times the reciprocal of 41 is less than 1."""
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    resize = OneNode("Resize", ramp(2), None, floats(41), **options)
    steps = [(ramp(82) >= first).astype(np.float32) for first in (40, 41, 42, 43)]
    assert [resize.verdict(y) for y in steps] == ["wrong", "right", "right", "wrong"]
    assert resize.verdict((steps[1] + steps[2]) / 2) == "wrong"


def test_roi_crops_an_axis_that_keeps_its_length():
    y = evaluate(
        "Resize", ramp(5), floats(0.5, 1), None, [5], mode="linear", coordinate_transformation_mode="tf_crop_and_resize"
    )
    assert_allclose(y, [2, 2.5, 3, 3.5, 4])


def test_old_resizes_are_asymmetric():
    x, expected = floats(0, 2).reshape(1, 1, 1, 2), [[[[0, 1, 2, 2]]]]
    assert_allclose(evaluate("Upsample", x, mode="bilinear", height_scale=1.0, width_scale=2.0, opset=1), expected)
    assert_allclose(evaluate("Upsample", x, mode="linear", scales=[1.0, 1.0, 1.0, 2.0], opset=7), expected)
    assert_allclose(evaluate("Resize", x, floats(1, 1, 1, 2), mode="linear", opset=10), expected)


def test_an_old_resize_with_half_pixel_centres_is_wrong():
    upsample = OneNode("Upsample", floats(0, 2), floats(2), mode="linear", opset=9)
    assert [upsample.verdict(y) for y in (floats(0, 1, 2, 2), floats(0, 0.5, 1.5, 2))] == ["right", "wrong"]


def test_an_old_resize_shrinks_like_onnxruntime():
    inputs = normal(1, 1, 5, 5), floats(1, 1, 0.6, 1.5)
    assert_allclose(evaluate("Resize", *inputs, opset=10), *OneNode("Resize", *inputs, opset=10).on_onnxruntime())


def test_a_scaled_length_follows_float32():
    assert evaluate("Resize", ramp(10), None, floats(0.7)).shape == (7,)


def test_resize_serves_types_that_are_not_floats():
    linear = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    assert_array_equal(evaluate("Resize", np.array(["a", "b"], object), None, None, [4]), list("aabb"))
    assert_array_equal(evaluate("Resize", np.array([2, 4j], np.complex64), None, None, [3], **linear), [2, 1 + 2j, 4j])
    resize = OneNode("Resize", np.array([10, 15], np.uint8), None, None, [3], **linear)
    verdicts = [resize.verdict(np.array([10, middle, 15], np.uint8)) for middle in (10, 12, 13, 14)]
    assert verdicts == ["wrong", "right", "right", "wrong"]


def test_grid_sample_breaks_an_exact_tie_towards_even():
    sample = OneNode("GridSample", ramp(4).reshape(1, 1, 4), floats(-0.5, 0).reshape(1, 2, 1), mode="nearest", opset=20)
    assert [sample.verdict(floats([y])) for y in ([0, 2], [1, 2], [0, 1])] == ["right", "wrong", "wrong"]


def test_roi_align_may_take_the_maximum_of_its_samples():
    options = {"mode": "max", "sampling_ratio": 1}
    align = OneNode("RoiAlign", ramp(4).reshape(1, 1, 2, 2), floats([0, 0, 2, 2]), [0], **options)
    assert [align.verdict(floats([[[y]]])) for y in (1.5, 0.75, 3)] == ["right", "right", "wrong"]


def test_old_pads_take_attributes():
    assert_array_equal(evaluate("Pad", floats([1, 2]), paddings=[0, 1, 0, 0], value=7.0, opset=1), [[7, 1, 2]])
    assert_array_equal(evaluate("Pad", floats(1, 2, 3), pads=[5, 0], mode="reflect", opset=2), [2, 1, 2, 3, 2, 1, 2, 3])


def test_pad_crops_and_fills_any_type():
    assert_array_equal(evaluate("Pad", np.array(["a", "b"], object), [-1, 1]), ["b", ""])
    assert_array_equal(evaluate("Pad", floats(1, 2), [-3, 3], np.float32(9)), [9, 9])
    assert_array_equal(evaluate("Pad", np.float32(4), np.zeros(0, np.int64)), 4)


def test_wrapping_may_come_before_or_after_cropping():
    pad = OneNode("Pad", floats(1, 2, 3), [-1, 1], mode="wrap", opset=19)
    assert [pad.verdict(floats(2, 3, last)) for last in (1, 2, 3)] == ["right", "right", "wrong"]


def selected(*boxes):
    return np.array([(0, 0, box) for box in boxes])


def test_boxes_with_equal_scores_may_be_taken_in_any_order():
    boxes = floats([*[[0, 0, 1, 1]] * 3, [5, 5, 6, 6]])
    suppression = OneNode("NonMaxSuppression", boxes, floats([[0.9, 0.9, 0.9, 0.5]]), [9], floats(0.5))
    verdicts = [suppression.verdict(selected(*order)) for order in ((0, 3), (1, 3), (2, 3), (0, 1), (3, 0), (0, 4))]
    assert verdicts == ["right"] * 3 + ["wrong"] * 3


def test_a_score_equal_to_the_threshold_is_kept():
    boxes, scores = floats([[0, 0, 1, 1], [5, 5, 6, 6]]), floats([[0.25, 0.5]])
    assert_array_equal(evaluate("NonMaxSuppression", boxes, scores, [9], floats(0.5), floats(0.5)), selected(1))


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "message"),
    [
        ("Resize", [ramp(3), None, floats(2), [6]], {}, "either scales or sizes"),
        ("Resize", [ramp(3), None, floats(-1)], {}, "positive"),
        ("Resize", [ramp(3), None, floats(2)], {"coordinate_transformation_mode": "centres"}, "centres"),
        ("Resize", [np.ones(3, bool), None, floats(2)], {"mode": "linear"}, "nearest"),
        ("Upsample", [ramp(3), floats(0.5)], {"opset": 9}, "at least 1"),
        ("GridSample", [normal(1, 1, 2, 2), normal(1, 1, 1, 2)], {"mode": "bilinear", "opset": 20}, "modes"),
        ("RoiAlign", [normal(1, 1, 2, 2), normal(1, 4), [-1]], {}, "no image -1"),
        ("Pad", [ramp(3), [1, 1]], {"mode": "symmetric"}, "symmetric"),
        ("Pad", [ramp(3), [-2, -2]], {}, "remove more"),
        ("NegativeLogLikelihoodLoss", [normal(1, 3), [-1]], {}, "outside"),
    ],
)
def test_invalid_nodes_are_refused(op_type, inputs, options, message):
    with pytest.raises(InvalidNode, match=message):
        evaluate(op_type, *inputs, **options)


@pytest.mark.parametrize(("op_type", "inputs"), [("Resize", [None, floats(1e12)]), ("Pad", [[0, 2**40]])])
def test_a_huge_output_is_refused_before_it_is_allocated(op_type, inputs):
    with pytest.raises(LimitExceeded):
        evaluate(op_type, ramp(3), *inputs)
