"""Ways to alter a model, and to read what a comparison found."""

import copy

import numpy as np
from onnx import helper, numpy_helper

import refinterp


def compared(original, converted, inputs=None, **keywords):
    [result] = refinterp.compare(original, converted, inputs, **keywords).results
    assert not result.error
    return result


def groups(result):
    """The nodes of each finding. Every one must be a fault of the conversion."""
    assert {finding.kind for finding in result.findings} <= {"conversion"}
    return sorted(sorted(finding.nodes) for finding in result.findings)


def node_named(model, name):
    [found] = [node for node in model.graph.node if node.name == name]
    return found


def set_attribute(node, name, value):
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def swap_operands(node):
    node.input[0], node.input[1] = node.input[1], node.input[0]


def scale_weight(model, name, factor):
    [weight] = [weight for weight in model.graph.initializer if weight.name == name]
    values = numpy_helper.to_array(weight)
    weight.CopyFrom(numpy_helper.from_array((values * factor).astype(values.dtype), name))


def scrambled(model, seed=0):
    """The model with its inner tensors' names permuted, and those of its nodes, so that each names something else.

    Also the new name of each node.
    """
    model, rng = copy.deepcopy(model), np.random.default_rng(seed)
    graph = model.graph
    for node in graph.node:
        node.name = node.name or node.output[0]
    outer = {info.name for info in (*graph.input, *graph.output)} | {""}
    inner = [name for node in graph.node for name in node.output] + [weight.name for weight in graph.initializer]
    tensors, nodes = (
        dict(zip(names, map(str, rng.permutation(names)), strict=True))
        for names in ([name for name in inner if name not in outer], [node.name for node in graph.node])
    )
    del graph.value_info[:]
    for weight in graph.initializer:
        weight.name = tensors.get(weight.name, weight.name)
    for node in graph.node:
        node.name = nodes[node.name]
        del node.metadata_props[:]
    pending = list(graph.node)
    for node in pending:
        pending += [inner for attribute in node.attribute for inner in attribute.g.node]
        for names in node.input, node.output:
            names[:] = [tensors.get(name, name) for name in names]
    return model, nodes
