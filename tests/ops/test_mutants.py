"""ONNX's node tests, damaged at random: each runs, or is refused in our own words, and nothing else happens."""

import random
import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper, numpy_helper

import refinterp
from refinterp.conform import node_tests

NUMBERS = [0, 1, -1, 2, 3, -5, 100, 10**6, 2**31, -(2**40), 2**63 - 1]
REALS = [0.0, -1.5, 1e-30, 1e9, np.inf, np.nan]
TYPES = [np.float16, np.float64, np.int8, np.uint32, np.int64, np.bool_]
VALUES = {
    AttributeProto.INT: lambda rng: rng.choice(NUMBERS),
    AttributeProto.FLOAT: lambda rng: rng.choice(REALS),
    AttributeProto.STRING: lambda rng: rng.choice(["", "none", "SAME_LOWER", "linear"]),
    AttributeProto.INTS: lambda rng: rng.choices(NUMBERS, k=rng.randrange(5)),
    AttributeProto.FLOATS: lambda rng: rng.choices(REALS, k=rng.randrange(5)),
}
INTERNALS = re.compile(
    r"NoneType|ndarray|\b[A-Z]\w*Error\b|object (is|has)|positional argument|keyword argument|ufunc|"
    r"operands could|zip\(|unpack \(|list index|tuple index|cannot reshape|Python|C long|"
    r"<class|0x[0-9a-f]{8}|more memory"
)


def change_an_attribute(rng, node, feeds):
    names = sorted(onnx.defs.get_schema(node.op_type, domain=node.domain).attributes)
    old = rng.choice([*node.attribute, None])
    name, kind = (old.name, old.type) if old else (rng.choice(names or ["axis"]), None)
    for same in [attribute for attribute in node.attribute if attribute.name == name]:
        node.attribute.remove(same)
    kind = kind if kind in VALUES else rng.choice(list(VALUES))
    node.attribute.append(helper.make_attribute(name, VALUES[kind](rng), attr_type=kind))


def change_the_wiring(rng, node, feeds):
    position = rng.randrange(len(node.input))
    node.input[position : position + 1] = rng.choice([[], [""], [rng.choice(node.input)] * 2])


def change_a_shape(rng, node, feeds):
    shape = list(feeds[name := rng.choice(sorted(feeds))].shape)
    position = rng.randrange(len(shape) + 1)
    shape[position : position + rng.randrange(2)] = rng.choice([[], [0], [1], [5]])
    feeds[name] = np.resize(feeds[name], shape) if feeds[name].size else feeds[name]


def change_a_value(rng, node, feeds):
    if (array := feeds[rng.choice(sorted(feeds))]).size and array.dtype.kind in "iuf":
        array.flat[rng.randrange(array.size)] = np.array(rng.choice(NUMBERS + REALS)).astype(array.dtype)


def change_a_type(rng, node, feeds):
    if feeds[name := rng.choice(sorted(feeds))].dtype.kind in "iuf":
        feeds[name] = feeds[name].astype(rng.choice(TYPES))


CHANGES = [change_an_attribute, change_an_attribute, change_the_wiring, change_a_shape, change_a_value, change_a_type]


def mutant(rng, case):
    """Its inputs are weights, so that no declared type refuses them before the operator sees them."""
    model, feeds = case.model.to_proto(), {name: np.array(x) for name, x in case.feeds.items()}
    with warnings.catch_warnings(action="ignore"):
        rng.choice(CHANGES)(rng, model.graph.node[0], feeds)
    del model.graph.input[:]
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in feeds.items())
    return model


@pytest.mark.parametrize("seed", range(2))
def test_a_mutant_runs_or_is_refused_in_our_own_words(monkeypatch, seed):
    monkeypatch.setenv("REFINTERP_MAX_ELEMENTS", str(2**20))
    monkeypatch.setenv("REFINTERP_MAX_ITERATIONS", "500")
    rng, outcomes = random.Random(seed), Counter()
    for operator in sorted(node_tests.operators()):
        cases = [
            case
            for case in node_tests.cases(operator)
            if case.feeds and all(isinstance(x, np.ndarray) and x.size < 10_000 for x in case.feeds.values())
        ]
        for case in rng.choices(cases, k=6) if cases else ():
            model = mutant(rng, case)
            try:
                refinterp.Interpreter(model).run({})
                outcomes["ran"] += 1
            except (refinterp.BadInput, refinterp.UnsupportedOperator) as refusal:
                assert not INTERNALS.search(str(refusal)), onnx.printer.to_text(model.graph.node[0])
                outcomes["refused"] += 1
    assert min(outcomes["ran"], outcomes["refused"]) > 300
