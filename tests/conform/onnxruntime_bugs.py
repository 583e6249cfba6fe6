"""The generated cases that onnxruntime 1.32 gets wrong, each with the spec's rule."""

import numpy as np

from refinterp.oracle.attributes import decode


def has_known_bug(case):
    [node] = case.model.nodes
    attributes = {attribute.name: decode(attribute) for attribute in node.proto.attribute}
    inputs = [case.tensors.get(name) for name in node.inputs]
    x = inputs[0]
    match node.op_type:
        case "AveragePool" | "LpPool" | "MaxPool" | "NhwcMaxPool":  # SAME gives ceil(size / stride) windows
            return attributes.get("auto_pad", "").startswith("SAME") and max(attributes.get("dilations", [1])) > 1
        case "Attention" | "Shrink" if x.dtype == np.float64:  # it is to be computed in float64
            return True
        case "Attention" if not node.domain:
            return len(inputs) > 3 and _has_a_row_of_the_lowest_number(inputs[3], attributes.get("is_causal"))
        case "BatchNormalization":  # a node doesn't write to its inputs, which merged initializers would share
            return attributes.get("training_mode") and case.model.weights and np.array_equal(inputs[1], inputs[4])
        case "ConvTranspose" if attributes.get("auto_pad", "").startswith("SAME"):  # SAME gives size * stride elements
            spans = (np.array(inputs[1].shape[2:]) - 1) * attributes.get("dilations", 1) + 1
            return "output_shape" not in attributes and any(spans < attributes.get("strides", 1))
        case "ConvInteger" | "MatMulInteger" | "MatMulIntegerToFloat":  # only the 32-bit sum may overflow
            return _saturates_16_bits(x, inputs[1])
        case "QLinearConv" | "QLinearMatMul" | "QGemm":
            return _saturates_16_bits(x, inputs[3])
        case "DynamicQuantizeMatMul" | "DynamicQuantizeLSTM":
            return any(_saturates_16_bits(np.uint8(255), w) for w in inputs[1:3] if w.itemsize == 1)
        case "QLinearLeakyRelu" | "QLinearSigmoid":  # Y_zero_point is optional, but the process aborts without it
            return len(inputs) < 5
        case "QLinearSoftmax":  # the result is divided by y_scale, which need not be one over a whole number
            return 1 / inputs[3] % 1 != 0
        case "GroupNormalization":  # the variance is that of the centred values, which an offset doesn't spoil
            return abs(x.mean(dtype=float)) > 5 * x.std(dtype=float)
        case "MultiHeadAttention" if len(inputs) > 6 and len(node.outputs) == 1:  # present_key is optional
            return True
        case "MultiHeadAttention":  # a query sees only previous tokens, however those are counted
            return attributes.get("unidirectional") and 1 < x.shape[1] < inputs[1].shape[-2]
        case "RotaryEmbedding" if node.domain:  # the caches have a row for each position, in either of their widths
            return 0 < attributes.get("rotary_embedding_dim", 0) < 2 * inputs[2].shape[1]
        case "MatMulNBits":  # zero points count with g_idx too
            return len(inputs) > 4 and inputs[4] is not None and inputs[3] is not None and inputs[3].dtype == np.uint8
        case "MatMulBnb4":  # with transB=0, the weight is not transposed
            return attributes.get("transB") == 0
        case "QMoE":  # the weights of the chosen experts are normalised only on request
            is_normalised_unasked = len(inputs) < 15 and not attributes.get("normalize_routing_weights")
            return is_normalised_unasked or _rounds_a_table_to_int8(attributes, inputs[2], inputs[5])
        case "Loop":  # without `cond`, the body's condition is ignored
            return inputs[1] is None and not decode(node.proto.attribute[0]).initializer[0].int32_data[0]
        case "ReduceLogSumExp":  # the result is finite, though the exponentials are not
            return case.model.opsets[""] >= 28 and x.max() + np.log(x.size) > np.log(np.finfo(x.dtype).max)
        case "Resize":
            return _crops_an_axis_that_keeps_its_length(attributes, inputs) or (  # axes may count from the back
                "keep_aspect_ratio_policy" in attributes and min(attributes["axes"]) < 0
            )
    return False


def _has_a_row_of_the_lowest_number(mask, is_causal):
    """Only a row of -inf counts as fully masked, and gives zeros."""
    visible = mask > np.finfo(np.float32).min
    return not (np.tril(visible) if is_causal else visible).any(axis=-1).all()


def _saturates_16_bits(a, b):
    """Without VNNI, x86 adds pairs of products of an unsigned and a signed byte in 16 bits."""
    return a.dtype != b.dtype and 2 * abs(a.astype(int)).max() * abs(b.astype(int)).max() >= 2**15


def _rounds_a_table_to_int8(attributes, *weights):
    """Only blocks of 4 bits at accuracy_level=4, and those of 8 bits, may have int8 activations."""
    has_table = attributes["expert_weight_bits"] == 2 and attributes.get("block_size", 0) >= 32
    return has_table and any(x.shape[1] % 128 == 0 for x in weights)


def _crops_an_axis_that_keeps_its_length(attributes, inputs):
    """`roi` applies to every axis."""
    if attributes.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        return False
    x, roi, _, sizes = inputs
    starts, ends = roi.reshape(2, -1)
    return any((x.shape[-len(sizes) :] == sizes) & ((starts != 0) | (ends != 1)))
