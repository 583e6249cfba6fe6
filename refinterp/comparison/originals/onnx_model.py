"""An ONNX model as the original. The oracle runs it."""

import ast
from collections.abc import Container, Mapping
from functools import partial

from refinterp.comparison.likeness import in_type, is_rounded
from refinterp.comparison.originals.interface import Entry, Original, Port, Rejected, Run
from refinterp.comparison.ports import paired, paired_inputs, ports_of, require_fitting
from refinterp.errors import BadInput, RefinterpError
from refinterp.judge.segments import decide
from refinterp.model.analysis import constant_nodes
from refinterp.model.dtypes import FLOAT64, type_name
from refinterp.model.extract import ancestors, boundary
from refinterp.model.graph import Model, Node
from refinterp.model.values import Trace, Typed, narrow, typed
from refinterp.oracle.context import Evaluation
from refinterp.oracle.expectation import Oracle
from refinterp.results import Place


class OnnxOriginal(Original):
    def __init__(self, oracle: Oracle, converted: Model) -> None:
        self._oracle, self.name, model = oracle, oracle.model.name, oracle.model
        self.model = model
        self.inputs, of_inputs = paired_inputs(ports_of(model), converted)
        ports = [Port(name) for name in dict.fromkeys(model.outputs)]
        self._outputs, of_outputs = paired(ports, dict.fromkeys(converted.outputs), "output")
        self.notes = [*of_inputs, *of_outputs]

    def run(self, feeds: Trace) -> Run:
        require_fitting(self.inputs, feeds)
        model, constants = self._oracle.model, constant_nodes(self._oracle.model)
        inputs = {name: Entry(_fed(port, feeds[name]), None) for name, port in self.inputs.items()}
        entries = {self.inputs[name].name: entry for name, entry in inputs.items()}
        values, errors = {name: entry.value for name, entry in entries.items()}, dict[str, RefinterpError]()
        for node in ancestors(model, model.outputs, ()):
            # Each node has an evaluation of its own, as in the converted model, so that random nodes draw alike.
            [outcome] = self._oracle.expect([node], values, node.writes, allowances=False)
            if error := next((errors[name] for name in node.reads if name in errors), outcome.error):
                if isinstance(error, BadInput):
                    raise Rejected(f"the original can't run on these inputs: {error}") from error
                errors |= dict.fromkeys(node.writes, error)
                continue
            parents = tuple(entries[name] for name in node.reads if name in entries)
            for name, expected in outcome.expected.items():
                values[name] = expected.value
                if node not in constants or name in model.outputs:
                    entries[name] = Entry(expected.value, place_of(node), parents, name)
        entries |= {
            name: Entry(typed(model.weights[name]), Place(name)) for name in model.weights.keys() & model.outputs
        }
        results = {name: entries[port.name] for name, port in self._outputs.items() if port.name in entries}
        unknown, could_give = _reasons(self._outputs, errors), partial(self._could_give, entries)
        return Run(list(entries.values()), inputs, results, is_exact=True, unknown=unknown, could_give=could_give)

    def _could_give(self, entries: Mapping[str, Entry], entry: Entry, value: Typed, start: Container[Entry]) -> bool:
        """A converter that folds nodes runs them in their own types, so it is judged as a runtime of them would be."""
        model, name = self._oracle.model, entry.hint
        if name not in model.producers or value.dtype != entry.value.dtype:
            return False
        known = {each: x.value for each, x in entries.items() if x in start or each in model.inputs}
        read = {each: known[each] for each in boundary(ancestors(model, [name], known)) if each in known}
        trace = {each: narrow(x) for each, x in (*read.items(), (name, value))}
        blurred = frozenset(each for each, x in read.items() if not is_rounded(x))
        judgement = decide(self._oracle, trace, [name], Evaluation(blurred=blurred))
        return judgement.status == "right" and not judgement.open and not judgement.rule.random


def _fed(port: Port, data: object) -> Typed:
    dtype = port.dtype or FLOAT64
    if (value := in_type(typed(data, dtype), port.dtype or typed(data).dtype)).dtype != dtype and port.dtype:
        raise Rejected(f"the original takes {port.name!r} as {type_name(dtype)}, which can't hold these values")
    return value


def _reasons(outputs: Mapping[str, Port], errors: Mapping[str, RefinterpError]) -> dict[str, str]:
    failed = {name: errors[port.name] for name, port in outputs.items() if port.name in errors}
    return {name: f"the oracle can't run the original: {error}" for name, error in failed.items()}


def place_of(node: Node) -> Place:
    """With the module that PyTorch's exporter noted, if it is still there."""
    scopes = next((p.value for p in node.proto.metadata_props if p.key == "pkg.torch.onnx.name_scopes"), "[]")
    try:
        module = str(ast.literal_eval(scopes[:10_000])[-2])
    except (ValueError, SyntaxError, LookupError, TypeError, RecursionError, MemoryError):
        module = ""
    return Place(node.name, node.op_type, module)
