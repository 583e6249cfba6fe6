"""A part of an MXNet symbol as a symbol of its own, in which the fed tensors are variables."""

import json
from typing import Any, Dict, Tuple

import mxnet as mx

from ..cutting import Part, unknown_tensor, unlisted_input
from . import files


def cut(saved: files.Saved, part: Part) -> Tuple[Any, Dict[int, str]]:
    """The symbol, and by their positions in the part the names of the variables that it reads."""
    variables = {
        n: x["name"] if x["native"] is None else "part_input_{}".format(n) for n, x in enumerate(part["inputs"])
    }
    fed = [(variables[n], x["native"]) for n, x in enumerate(part["inputs"]) if x["native"] is not None]
    graph = _with_heads(saved.symbol, [native for _, native in fed] + part["outputs"])
    replacements = {}
    for (variable, _), head in zip(fed, graph["heads"]):
        replacements[tuple(head[:2])] = [len(graph["nodes"]), 0, 0]
        graph["nodes"].append({"op": "null", "name": variable, "inputs": []})
    for node in graph["nodes"]:
        node["inputs"] = [replacements.get(tuple(entry[:2]), entry) for entry in node["inputs"]]
    del graph["heads"][: len(fed)]
    symbol = mx.sym.load_json(json.dumps(graph))  # it keeps only what the heads need
    read = symbol.list_inputs()
    for name in saved.inputs:
        if name in read and name not in variables.values():
            raise unlisted_input(name)
    return symbol, {position: name for position, name in variables.items() if name in read}


def _with_heads(symbol: Any, names: Any) -> Dict[str, Any]:
    """The symbol's JSON, with these tensors as its outputs."""
    internals = symbol.get_internals()
    positions = {name: position for position, name in enumerate(internals.list_outputs())}
    for name in names:
        if name not in positions:
            raise unknown_tensor(name)
    return json.loads(mx.sym.Group([internals[positions[name]] for name in names]).tojson())
