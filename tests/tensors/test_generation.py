"""onnxruntime must accept what is generated."""

import numpy as np
import onnxruntime
import pytest
from onnx import ValueInfoProto, helper

from refinterp.errors import BadInput
from refinterp.model.load import load_model
from refinterp.model.values import identical
from refinterp.tensors.feeds import fit_feeds, resolve_feeds
from tests.model.helpers import FLOATS, MAP, OPTIONAL, SEQUENCE, taking, tensor
from tests.models import node, normal
from tests.real_models import NAMES, real_model


def floats(*shape):
    return tensor(np.float32, *shape)


def integers(*shape):
    return tensor(np.int64, *shape)


def generated(model, given=None, **options):
    return resolve_feeds(model, given, **options)[1].values


def shapes(model, given=None, **options):
    return {name: value.shape for name, value in generated(model, given, **options).items()}


def run(model, source=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    outputs = onnxruntime.InferenceSession(source or model.to_proto().SerializeToString(), options).run(
        None, generated(model)
    )
    assert all(output.size and np.isfinite(output).all() for output in outputs)
    return outputs[0]


def test_the_seed_decides_the_values_and_each_input_has_a_note():
    model = taking(a=floats("n", 3), b=floats("n", 3))
    _, feeds = resolve_feeds(model, None, seed=1)
    assert feeds.notes == tuple(f"{name}: generated float32 [1, 3], standard normal" for name in "ab")
    assert identical(
        feeds.values["b"], generated(model, {"a": normal(1, 3)}, seed=1, shapes={"b": feeds.values["b"].shape})["b"]
    )
    assert not identical(feeds.values["b"], generated(model, seed=2)["b"])
    assert not identical(feeds.values["a"], feeds.values["b"])


def test_dimensions_agree_with_what_is_given_or_chosen():
    model = taking(ids=integers("b", "s"), attentionMask=integers("b", "s"), ids_length=integers("b"))
    assert shapes(model) == {"ids": (1, 16), "attentionMask": (1, 16), "ids_length": (1,)}
    others = {"attentionMask": (2, 5), "ids_length": (2,)}
    given = {"ids": np.zeros((2, 5), np.int64)}
    with pytest.raises(BadInput, match="no value was given for input 'attentionMask', 'ids_length'"):
        generated(model, given)
    for values in (generated(model, shapes={"ids": (2, 5)}), generated(model, given, shapes=others)):
        assert values["attentionMask"].tolist() == [[1] * 5] * 2 and values["ids_length"].tolist() == [5, 5]


def test_unnamed_and_computed_dimensions():
    model = taking(a=integers(None, -1), b=integers("unk__1", "unk__2"), c=floats("batch", "t"), d=floats(1, "2*t + 1"))
    assert shapes(model, shapes={"c": (3, 4)})["d"] == (1, 9)
    assert shapes(model, shapes={"a": (3, 7)})["b"] == (3, 7)


@pytest.mark.parametrize("type_", [integers(1, 200), floats(1, 200)])
def test_indices_fill_the_smallest_table_that_they_reach(type_):
    nodes = [node("Reshape", "x,flat", "r"), node("Cast", "r", "i", to=7), node("Gather", "big,i", "g")]
    nodes += [node("Neg", "small", "table"), node("Gather", "table,i", "y", axis=1)]
    model = taking(nodes, {"flat": [-1], "big": normal(50, 2), "small": normal(9, 3)}, x=type_)
    assert set(generated(model)["x"].flat) == {0, 1, 2}


def test_indices_are_followed_into_subgraphs_and_functions():
    body = helper.make_graph([node("Gather", "table,x", "g")], "body", [], [ValueInfoProto(name="g")])
    weights, x = {"table": normal(2, 3), "yes": True}, integers(1, 50)
    branching = taking([node("If", "yes", "y", then_branch=body, else_branch=body)], weights, x=x)
    calling = taking([node("Gather", "table,x", "y")], weights, x=x).to_proto()
    calling.functions.append(helper.make_function("f", "Look", ["table", "x"], ["g"], body.node, calling.opset_import))
    calling.opset_import.add(domain="f", version=1)
    calling.graph.node[0].op_type, calling.graph.node[0].domain = "Look", "f"
    for model in (branching, load_model(calling)):
        assert set(generated(model)["x"].flat) == {0, 1}


@pytest.mark.parametrize("total", ["total_sequence_length", "past_sequence_length + 1", "sequence_length", None])
def test_a_mask_covers_the_cache_and_the_new_tokens(total):
    tokens, cache = integers("batch_size", "sequence_length"), floats("batch_size", 2, "past_sequence_length", 8)
    types = {"input_ids": tokens, "attention_mask": integers("batch_size", total), "position_ids": tokens}
    values = generated(taking(**types, **{"past_key_values.0.key": cache}))
    assert values["past_key_values.0.key"].shape == (1, 2, 4, 8) and values["attention_mask"].shape == (1, 20)
    assert values["position_ids"].tolist() == [list(range(4, 20))]


@pytest.mark.parametrize("type_", [floats("n", "c", "h", "w"), floats(None, None, None, None), FLOATS])
def test_an_image_is_large_enough_for_the_strides(type_):
    nodes = [node("Conv", f"x{i or ''},k", f"x{i + 1}", strides=[3, 3]) for i in range(4)]
    assert run(taking(nodes, {"k": normal(2, 2, 5, 5)}, x=type_)).shape[:2] == (1, 2)


@pytest.mark.parametrize(
    "flatten", [node("Flatten", "p", "f"), node("Reshape", "p,rows", "f")], ids=["flatten", "view"]
)
def test_an_image_fits_the_classifier_that_flattens_it(flatten):
    nodes = [node("MaxPool", "x", "p", kernel_shape=[2, 2], strides=[2, 2]), flatten, node("Gemm", "f,k", "y")]
    model = taking(nodes, {"k": normal(14 * 14, 2), "rows": [-1, 14 * 14]}, x=floats("n", 1, "h", "w"))
    assert run(model).shape[1] == 2


def test_a_recurrent_layer_gets_consistent_states_and_full_lengths():
    nodes = [node("GRU", "x,W,R,,n,h", "y", hidden_size=2)]
    types = {"x": floats(None, None, None), "n": tensor(np.int32, None), "h": floats(None, None, None)}
    model = taking(nodes, {"W": normal(1, 6, 5), "R": normal(1, 6, 2)}, **types)
    assert run(model).shape == (16, 1, 1, 2) and generated(model)["n"].tolist() == [16]


@pytest.mark.parametrize(
    ("op_type", "inputs", "types"),
    [
        ("Reshape", "x,a", {"a": integers(2)}),
        ("Expand", "x,a", {"a": integers(4)}),
        ("Tile", "x,a", {"a": integers(4)}),
        ("Squeeze", "x,a", {"a": integers(1)}),
        ("Unsqueeze", "x,a", {"a": integers(2)}),
        ("ReduceSum", "x,a", {"a": integers(2)}),
        ("Slice", "x,a,b,c,d", dict.fromkeys("abcd", integers(2))),
        ("Pad", "x,a", {"a": integers(8)}),
        ("Resize", "x,,a", {"a": floats(4)}),
        ("Resize", "x,,,a", {"a": integers(4)}),
        ("CumSum", "x,a", {"a": integers()}),
        ("ScatterND", "x,a,b", {"a": integers(2, 1), "b": floats(2, 1, 4, 5)}),
        ("MatMul", "x,a", {"a": floats("k", "m")}),
        ("BatchNormalization", "x,a,b,c,d", dict.fromkeys("abcd", floats(1))),
        ("Pow", "x,a", {"a": floats()}),
        ("Log", "x", {}),
        ("Acosh", "x", {}),
        ("Asin", "x", {}),
    ],
)
def test_operands_are_valid(op_type, inputs, types):
    run(taking([node(op_type, inputs, "y")], x=floats(3, 1, 4, 5), **types))


def test_a_length_that_also_bounds_a_range_stays_a_length():
    model = taking([node("Range", "zero,length,one", "y")], {"zero": 0, "one": 1}, x=floats(1, "t"), length=integers())
    assert generated(model, shapes={"x": (1, 5)})["length"] == 5


def test_invalid_attributes_are_left_for_the_oracle_to_name():
    model = taking([node("Conv", "x,k", "y", strides=2, group="all")], {"k": normal(2, 2, 3, 3)}, x=FLOATS)
    assert shapes(model) == {"x": (1, 2, 32, 32)}


def test_a_square_keeps_negative_values():
    assert generated(taking([node("Pow", "x,two", "y")], {"two": np.float32(2)}, x=floats(50)))["x"].min() < 0


def test_other_kinds_of_input_fit_their_types():
    model = taking(s=SEQUENCE, o=OPTIONAL, m=MAP, text=tensor(object, 2), flag=tensor(bool), u=tensor(np.uint8, 99))
    values = generated(model)
    assert not fit_feeds(model, values).notes
    assert len(values["s"]) == len(values["m"]) == 3 and values["o"] is not None and values["u"].max() > 127


def test_strings_come_from_the_models_vocabulary():
    encoder = node("LabelEncoder", "x", "y", domain="ai.onnx.ml", keys_strings=["red", "blue"], values_int64s=[1, 2])
    assert set(run(taking([encoder], x=tensor(object, 30)))) == {1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_real_models(name):
    path = real_model(name)
    assert run(load_model(path), path).std() > 0
