"""An invalid node is told what is wrong with it, and any other failure is our own."""

from dataclasses import replace

import numpy as np
import pytest

import refinterp
from refinterp.errors import InvalidNode, OracleError
from refinterp.oracle.registry import OPERATORS
from refinterp.sweep.tasks import is_bad_input
from tests.models import evaluate, normal, single_node

X = normal(2, 3)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("ReduceSum", [X], {"keepdims": 1_000_000}, "'keepdims' must be 0 or 1, not 1000000"),
        ("Softmax", [X], {"axis": "last"}, "'axis' must be of type INT, not STRING"),
        ("Softmax", [X], {"axis": 2**62}, "axis"),
        ("Relu", [X], {"alpha": 1.0}, "has no attribute 'alpha'"),
        ("Concat", [X], {}, "'axis' is required"),
        ("Relu", [X, X], {}, "it has 2 inputs, but Relu-14 takes 1"),
        ("Gather", [X], {}, "it has 1 input, but needs 2"),
        ("Gather", [None, np.array([0])], {}, "its input data is required"),
        ("Gather", [X, X], {}, "its input indices can't be of type float32"),
        ("ScatterND", [X, np.array([[0]]), X[:1]], {"reduction": "mean"}, "'mean' is not defined at this opset"),
        ("Cast", [X], {"to": 1000}, "1000 is not an element type"),
        ("Transpose", [X], {"perm": [0, 0]}, "perm"),
    ],
)
def test_an_invalid_node(operator, inputs, attributes, message):
    with pytest.raises(InvalidNode, match=f"{operator} node 'node' is invalid: .*{message}"):
        evaluate(operator, *inputs, **attributes)


def test_no_target_is_blamed_for_an_invalid_attribute():
    model, feeds = single_node("ReduceSum", X, keepdims=1_000_000)
    with pytest.raises(refinterp.BadInput, match="must be 0 or 1"):
        refinterp.check(model, inputs=feeds)


@pytest.mark.parametrize("error", [TypeError, KeyError, IndexError, AttributeError, ZeroDivisionError])
def test_a_bug_of_ours_on_a_valid_node_is_not_bad_input(monkeypatch, error):
    def broken(x):
        raise error("planted")

    monkeypatch.setitem(OPERATORS["", "Neg"], 13, replace(OPERATORS["", "Neg"][13], function=broken))
    with pytest.raises(OracleError, match=f"internal error at Neg node 'node': {error.__name__}") as raised:
        evaluate("Neg", X)
    assert not is_bad_input(raised.value)
