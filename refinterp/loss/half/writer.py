"""Builds the mixed model. A tensor is cast only for a reader that needs the other type, and then only once."""

from collections.abc import Container, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from refinterp.loss.formats import Half
from refinterp.loss.half.sites import Address, Role, Site, Sites
from refinterp.model.dtypes import FLOAT32, to_onnx, type_name
from refinterp.model.graph import Model, subgraphs
from refinterp.model.names import Names
from refinterp.model.tensors import read_only, sparse_to_array, to_array
from refinterp.model.values import Tensor
from refinterp.model.weights import Stored, as_arrays, unpacked
from refinterp.oracle.attributes import decode

_INITIALIZERS_NEED_NO_INPUT = 4
"""The IR version."""
_CAST_TAKES_BFLOAT16 = 13


def mixed_model(sites: Sites, lowered: Container[Site]) -> Model:
    """The inputs and outputs of every graph keep their types."""
    model = sites.model
    proto = model.copy_proto()
    proto.ir_version = max(proto.ir_version, _INITIALIZERS_NEED_NO_INPUT)
    if "" not in model.opsets:  # for the Casts
        proto.opset_import.add(domain="", version=_CAST_TAKES_BFLOAT16)
    writer = _Graph(sites, lowered, Names.of(model), proto.graph, (), None, model.stored)
    weights = writer.rewrite()
    defaults = weights if model.proto.ir_version >= _INITIALIZERS_NEED_NO_INPUT else ()
    inputs = [info for info in proto.graph.input if info.name not in model.weights or info.name in defaults]
    del proto.graph.input[:]
    proto.graph.input.extend(inputs)
    return Model(proto, as_arrays(weights), model.name)


class _Graph:
    def __init__(
        self,
        sites: Sites,
        lowered: Container[Site],
        names: Names,
        graph: onnx.GraphProto,
        address: Address,
        outer: "_Graph | None",
        stored: Mapping[str, Stored],
    ) -> None:
        self._sites, self._lowered, self._names, self._half = sites, lowered, names, sites.half
        self._graph, self._address, self._outer, self._stored = graph, address, outer, stored
        self._outputs = {info.name for info in graph.output}
        self._nodes: list[onnx.NodeProto] = []
        self._weights: dict[str, Stored] = {}
        self._makers: dict[str, Site] = {}
        self._written = {info.name: FLOAT32 for info in graph.input if info.name not in stored}
        """The type in which each tensor is first there. float32 also stands for any type that stays as it is."""
        self._forms = {(name, FLOAT32): name for name in self._written}

    def rewrite(self) -> dict[str, Stored]:
        """Changes the graph in place, and gives the weights that it needs."""
        graph = self._graph
        for index, proto in enumerate(graph.node):
            self._add(self._sites.at[*self._address, index], onnx.NodeProto.FromString(proto.SerializeToString()))
        for info in graph.output:
            info.name = self.form(info.name, FLOAT32)
        present = set(self._forms.values())
        infos = [info for info in graph.value_info if info.name in present]
        for info in infos:
            if self._forms.get((info.name, self._half)) == info.name:
                info.type.tensor_type.elem_type = to_onnx(self._half)
        sparse = [tensor for tensor in graph.sparse_initializer if tensor.values.name in self._weights]
        for field, items in (graph.node, self._nodes), (graph.value_info, infos), (graph.sparse_initializer, sparse):
            del field[:]
            field.extend(items)
        return self._weights

    def form(self, name: str, dtype: np.dtype) -> str:
        """The name of the tensor in that type."""
        if name and (name, dtype) not in self._forms:
            if name not in self._written and name not in self._makers and name not in self._stored:
                assert self._outer is not None
                return self._outer.form(name, dtype)
            self._forms[name, dtype] = self._make(name, dtype)
        return name and self._forms[name, dtype]

    def _type_of(self, name: str) -> np.dtype:
        return self._written.get(name) or (self._outer._type_of(name) if self._outer else FLOAT32)

    def _add(self, site: Site, node: onnx.NodeProto) -> None:
        if site.role is Role.MAKER:
            self._makers[node.output[0]] = site
            return
        is_lowered = site in self._lowered
        for index, name in enumerate(node.input):
            wanted = self._half if is_lowered and index in site.halved_inputs else FLOAT32
            node.input[index] = self.form(name, self._type_of(name) if site.role is Role.FOLLOWER else wanted)
        if site.role is Role.UNIT and node.op_type == "Cast":
            node.op_type = "Identity"
            del node.attribute[:]
        for label, body in subgraphs(node):
            self._rewrite_body(body, (*site.address, label))
        self._nodes.append(node)
        for index, name in enumerate(node.output):
            self._written[name] = dtype = self._half if is_lowered and index in site.halved_outputs else FLOAT32
            if dtype == self._half and name in self._outputs:
                node.output[index] = self._fresh(name, dtype)
                self._graph.value_info.append(helper.make_tensor_value_info(node.output[index], to_onnx(dtype), None))
                self._forms[name, FLOAT32] = self._cast(node.output[index], name, FLOAT32)
            self._forms[name, dtype] = node.output[index]

    def _rewrite_body(self, body: onnx.GraphProto, address: Address) -> None:
        stored = {tensor.name: to_array(tensor) for tensor in body.initializer}
        sparse = {tensor.values.name: sparse_to_array(tensor) for tensor in body.sparse_initializer}
        weights = _Graph(self._sites, self._lowered, self._names, body, address, self, stored | sparse).rewrite()
        del body.initializer[:]
        body.initializer.extend(numpy_helper.from_array(unpacked(x), n) for n, x in weights.items() if n not in sparse)

    def _make(self, name: str, dtype: np.dtype) -> str:
        if name in self._written:
            return self._cast(self._forms[name, self._written[name]], self._fresh(name, dtype), dtype)
        made = name if dtype == FLOAT32 else self._fresh(name, dtype)
        if name in self._stored:
            self._weights[made] = self._stored[name] if dtype == FLOAT32 else self._halved(self._stored[name])
            return made
        site = self._makers[name]
        if site.node.op_type == "Cast" and site.source_type == dtype:
            return self.form(site.node.inputs[0], FLOAT32)
        node = onnx.NodeProto.FromString(site.node.proto.SerializeToString())
        node.input[:], node.output[0] = [self.form(each, FLOAT32) for each in node.input], made
        if dtype != FLOAT32:
            node.name = self._fresh(site.node.name, dtype)
            self._retype(node)
        self._nodes.append(node)
        return made

    def _retype(self, maker: onnx.NodeProto) -> None:
        if maker.op_type == "Cast":
            attribute = helper.make_attribute("to", to_onnx(self._half))
        else:
            value = np.asarray(decode(maker.attribute[0]) if maker.attribute else [0.0], FLOAT32)
            attribute = helper.make_attribute("value", numpy_helper.from_array(self._halved(value)))
        del maker.attribute[:]
        maker.attribute.append(attribute)

    def _halved(self, weight: Stored) -> Tensor:
        return read_only(Half(self._half, is_constant=True).stored(unpacked(weight)))

    def _cast(self, source: str, result: str, dtype: np.dtype) -> str:
        name = self._names.fresh(f"{result}_cast")
        self._nodes.append(helper.make_node("Cast", [source], [result], name, to=to_onnx(dtype)))
        return result

    def _fresh(self, name: str, dtype: np.dtype) -> str:
        return self._names.fresh(f"{name}_{type_name(dtype)}")
