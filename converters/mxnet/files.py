"""Reading a `-symbol.json` file and its `.params`."""

import json
import os
import re
from typing import Any, Dict, List, NamedTuple

import mxnet as mx

from ..naming import tensor_name


class Saved(NamedTuple):
    symbol: Any
    weights: Dict[str, Any]
    inputs: List[str]
    """Without the labels that a loss at the end asks for."""
    params: str


def load(path: str) -> Saved:
    """`path` is either file. From the symbol, the last epoch's weights are taken."""
    folder, name = os.path.split(path)
    prefix = re.sub(r"(-symbol\.json|(-\d+)?\.params)$", "", name)
    candidates = [entry for entry in os.listdir(folder) if re.fullmatch(re.escape(prefix) + r"(-\d+)?\.params", entry)]
    if not candidates:
        raise ValueError("its weights are missing: there is no {}-0000.params beside it".format(prefix))
    params = name if name in candidates else max(candidates, key=lambda entry: (len(entry), entry))
    with open(os.path.join(folder, prefix + "-symbol.json"), encoding="utf-8") as file:
        symbol = mx.sym.load_json(json.dumps(_with_unique_names(json.load(file))))
    weights = {re.sub("^(arg|aux):", "", key): x for key, x in mx.nd.load(os.path.join(folder, params)).items()}
    inputs = [name for name in symbol.list_inputs() if name not in weights and not name.endswith("_label")]
    return Saved(symbol, weights, inputs, params)


def _with_unique_names(graph: Dict[str, Any]) -> Dict[str, Any]:
    """Gluon repeats a block's names when the block is shared."""
    uses = {node["name"]: 1 for node in graph["nodes"] if node["op"] == "null"}
    for node in graph["nodes"]:
        if node["op"] != "null":
            name = node["name"]
            node["name"], uses[name] = tensor_name(name, uses.get(name, 0)), uses.get(name, 0) + 1
    return graph
