"""Freezing a SavedModel's hash tables. TensorFlow freezes only variables, and leaves a table as a further input."""

from typing import Any

import tensorflow as tf


def build_in(graph_def: Any, placeholder: Any, handle: Any) -> None:
    """Replace the placeholder by nodes that fill a new table with what the loaded table `handle` holds."""
    name = placeholder.op.name
    lookup = _lookup_in(placeholder)
    if lookup is None:
        return
    types = {"key_dtype": lookup.get_attr("Tin"), "value_dtype": lookup.get_attr("Tout")}
    keys, values = tf.raw_ops.LookupTableExportV2(
        table_handle=handle, Tkeys=types["key_dtype"], Tvalues=types["value_dtype"]
    )
    with tf.Graph().as_default() as graph:
        with graph.name_scope(name + "_table"):
            table = tf.raw_ops.HashTableV2(**types, use_node_name_sharing=True)
            filled = tf.raw_ops.LookupTableImportV2(table_handle=table, keys=keys.numpy(), values=values.numpy())
        with tf.control_dependencies([filled]):
            tf.identity(table, name=name)
    [old] = [node for node in graph_def.node if node.name == name]
    graph_def.node.remove(old)
    graph_def.node.extend(graph.as_graph_def().node)


def _lookup_in(table: Any) -> Any:
    """An operation that looks keys up in the table. Only it tells their type."""
    for op in table.consumers():
        found = _lookup_in(op.outputs[0]) if op.type == "Identity" else op
        if found is not None and found.type == "LookupTableFindV2":
            return found
    return None
