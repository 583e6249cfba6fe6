"""A program as layers. Each call of an operator is one, and the runner knows its tensors by their nodes' names.

The exporter and the runner each work this out from the file, and so agree on the names.
"""

import collections
import operator
from typing import Any, Dict, Iterable, Iterator, List, NamedTuple, Set

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import GraphModule, Node

from .places import Place, place_of

_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


class Layered(NamedTuple):
    program: ExportedProgram
    """No node of it changes a tensor in place, so a node depends only on what it reads."""
    places: Dict[Node, Place]
    """For each tensor that an output depends on, and for each output. They are in the original's terms."""


def layered(program: ExportedProgram) -> Layered:
    """`program` is changed, and is of no further use."""
    if mutates(program) or any(getattr(node.target, "__name__", "") in _WRAPPERS for node in program.graph.nodes):
        program, places = _functional(program)
    else:
        places = {node: place_of(node) for node in program.graph.nodes if node.op == "call_function"}
    places.update(_separate_outputs(program))
    outputs = outputs_of(program)
    needed = ancestors(outputs)
    shown = (n for n in program.graph.nodes if n in places and (n in outputs or (n in needed and is_real_tensor(n))))
    return Layered(program, {node: places[node] for node in shown})


def mutates(program: ExportedProgram) -> bool:
    return any(getattr(getattr(node.target, "_schema", None), "is_mutable", False) for node in _all_nodes(program))


def is_real_tensor(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and not value.is_complex()


def inputs_of(program: ExportedProgram) -> List[Node]:
    """Without those whose values were fixed when it was exported."""
    specs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    return [n for n, spec in specs if spec.kind == InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument)]


def fixed_inputs(program: ExportedProgram) -> Dict[Node, Any]:
    """The values of all other placeholders: weights, buffers and constants."""
    stored, given, found = {**program.state_dict, **program.constants}, inputs_of(program), {}
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs):
        if node not in given:
            found[node] = spec.arg.value if spec.kind == InputKind.USER_INPUT else stored[spec.target]
    return found


def output_positions(program: ExportedProgram) -> List[int]:
    """Where the graph gives the model's outputs. It also gives constants such as None, and changed buffers."""
    specs = enumerate(zip(program.graph.output_node().args[0], program.graph_signature.output_specs))
    return [n for n, (result, spec) in specs if spec.kind == OutputKind.USER_OUTPUT and isinstance(result, Node)]


def outputs_of(program: ExportedProgram) -> List[Node]:
    return [program.graph.output_node().args[0][position] for position in output_positions(program)]


def ancestors(nodes: Iterable[Node]) -> Set[Node]:
    found, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += node.all_input_nodes
    return found


def alias_after(node: Node, earlier: Node, name: str) -> Node:
    """A new node with the value of `node`. Nothing reads it yet."""
    with node.graph.inserting_after(earlier):
        alias = node.graph.create_node("call_function", torch.ops.aten.alias.default, (node,), name=name)
    alias.meta = {key: value for key, value in node.meta.items() if key in ("val", "nn_module_stack")}
    return alias


def update_signature(program: ExportedProgram) -> None:
    """After the graph was changed."""
    for result, spec in zip(program.graph.output_node().args[0], program.graph_signature.output_specs):
        if isinstance(result, Node):
            spec.arg = type(spec.arg)(name=result.name)
    program.graph_module.recompile()


def _all_nodes(program: ExportedProgram) -> Iterator[Node]:
    modules = (module for module in program.graph_module.modules() if isinstance(module, GraphModule))
    return (node for module in modules for node in module.graph.nodes)


def _functional(program: ExportedProgram) -> Any:
    """torch numbers the nodes anew, but hands each stack trace on to what becomes of its node. So those carry keys."""
    originals = {}
    for number, node in enumerate(node for node in _all_nodes(program) if node.op == "call_function"):
        originals[str(number)] = place_of(node)
        node.meta["stack_trace"] = str(number)
    program = program.run_decompositions({})
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    descendants = collections.defaultdict(list)
    for node in calls:
        if node.target is not operator.getitem:
            original = originals.get(node.meta.get("stack_trace")) or place_of(node)
            descendants[original.name].append((node, original))
    places = {}
    for name, group in descendants.items():
        for number, (node, original) in enumerate(reversed(group)):
            own = original._replace(name=f"{name}.{number}" if number else name)
            places[node] = own._replace(operator=place_of(node).operator) if group[1:] else own
    for node in calls:
        if node.target is operator.getitem:
            places[node] = places[node.all_input_nodes[0]]
    return program, places


def _separate_outputs(program: ExportedProgram) -> Dict[Node, Place]:
    """Gives a node of its own to each output that is an input, a weight or an earlier output."""
    end, added = program.graph.output_node(), {}
    results, seen = list(end.args[0]), set()
    for position in output_positions(program):
        result = results[position]
        if (result.op == "placeholder" or result in seen) and isinstance(result.meta.get("val"), torch.Tensor):
            alias = results[position] = alias_after(result, end.prev, f"{result.name}_output")
            added[alias] = place_of(alias)
        seen.add(result)
    end.args = (tuple(results),)
    update_signature(program)
    return added
