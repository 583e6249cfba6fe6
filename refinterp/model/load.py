"""Reading an ONNX model.

onnx.checker is not the gate, because it rejects files that frameworks run: 2018 exports, and unknown domains. Only
what leaves a model without a meaning is refused here.
"""

import mmap
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from refinterp.errors import BadInput
from refinterp.model.disk import first_bytes
from refinterp.model.dtypes import UNKNOWN_TYPE
from refinterp.model.external import ExternalData
from refinterp.model.foreign import recognise
from refinterp.model.graph import Model, element_type
from refinterp.model.origins import Origin, SourceFile
from refinterp.model.parts import Initializer, Parts, parts_of_bytes, parts_of_proto
from refinterp.model.tensors import is_external, sparse_to_array, to_array
from refinterp.model.weights import Stored, as_arrays, weight_from_raw
from refinterp.model.wiring import check_and_sort, check_text, initializer_names

ModelSource: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | Model

ENDINGS = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson")
"""Those that only ONNX models have. Other forms of text share theirs with other programs."""
_IR_VERSION = b"\x08"
"""Starts the first field of nearly every binary model."""
_WORTH_MAPPING = 1 << 26
"""The weights inside a smaller .onnx file are always copied, since a copy outlives a file that is written again."""


def load_model(source: ModelSource, *, briefly: bool = False) -> Model:
    """`briefly` says that the model ends with the caller's job, so the weights inside a large file may be mapped."""
    if isinstance(source, Model):
        return source
    if isinstance(source, onnx.ModelProto):
        return _build(parts_of_proto(source), str(source.graph.name) or "model", None)
    if not isinstance(source, str | os.PathLike):
        raise BadInput(f"a model must be a path or an onnx.ModelProto, not {type(source).__name__}")
    parts, file = _parse(path := Path(source), may_map=briefly)
    return _build(parts, os.fspath(source), ExternalData(path), file)


def _parse(path: Path, *, may_map: bool) -> tuple[Parts, SourceFile | None]:
    start = first_bytes(path)
    form = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    if form not in (None, "protobuf"):
        return parts_of_proto(_parse_text(path, form)), None
    if not start.startswith(_IR_VERSION) and (kind := recognise(path)):
        raise BadInput(f"{path} is not an ONNX model: it looks like {kind.what}; {kind.if_model}")
    if (size := path.stat().st_size) >= 2**31:
        raise BadInput(f"{path} is not an ONNX model: one of over 2 GB must keep its weights as external data")
    try:
        with path.open("rb") as file:
            source = SourceFile(path, file.fileno(), is_mapped=may_map and size >= _WORTH_MAPPING)
            return parts_of_bytes(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))), source
    except DecodeError:
        raise BadInput(f"{path} is truncated or is not an ONNX model; download or export it again") from None


def _parse_text(path: Path, form: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls its own text form experimental
            return onnx.load_model_from_string(path.read_text("utf-8-sig"), form)
    except (text_format.ParseError, json_format.ParseError, onnx.parser.ParseError, ValueError, RuntimeError) as error:
        kind = recognise(path)
        reason = f"it looks like {kind.what}; {kind.if_model}" if kind and form != "onnxtxt" else f"{error}"[:300]
        raise BadInput(f"{path} is not an ONNX model in the {form} form, as its ending says: {reason}") from None


def _build(parts: Parts, name: str, external: ExternalData | None, file: SourceFile | None = None) -> Model:
    proto, initializers = parts
    try:
        check_text(proto)
        _check_outline(proto)
        check_and_sort(proto, [each.tensor.name for each in initializers] + initializer_names(proto.graph))
        _load_embedded_tensors(proto, external)
        weights = {each.tensor.name: _weight(each, external, file) for each in initializers}
        weights |= {tensor.values.name: sparse_to_array(tensor) for tensor in proto.graph.sparse_initializer}
    except BadInput as error:
        raise type(error)(f"{name}: {error}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{name}: the file is corrupt: it has text that is not valid UTF-8") from None
    return Model(proto, as_arrays(weights), name)


def _check_outline(proto: onnx.ModelProto) -> None:
    """A file cut between two fields still parses, and so do many files that are not ONNX."""
    if not proto.HasField("graph"):
        raise BadInput("it has no graph, so it is truncated or is not an ONNX model")
    if proto.ir_version >= 3 and not proto.opset_import:
        raise BadInput("it imports no opset, so it is truncated or was written wrongly")
    if not proto.graph.output:
        raise BadInput("the graph has no outputs, so there is nothing to compute")
    for info in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        try:
            element_type(info.type)
        except KeyError as error:
            raise BadInput(f"tensor {info.name!r} has the unknown element type {error}; {UNKNOWN_TYPE}") from None


def _weight(initializer: Initializer, external: ExternalData | None, file: SourceFile | None) -> Stored:
    tensor, raw_data, offset = initializer
    if is_external(tensor):
        return external.weight(tensor) if external else to_array(tensor)
    if not raw_data:
        return to_array(tensor)
    if file is None:
        return weight_from_raw(tensor, raw_data, None, copy=True)
    return weight_from_raw(tensor, raw_data, Origin(file, offset, len(raw_data)), copy=not file.is_mapped)


def _load_embedded_tensors(proto: onnx.ModelProto, external: ExternalData | None) -> None:
    """Bring inline, and check, every tensor that stays in the proto."""
    for tensor in _embedded_tensors(proto):
        parts = (tensor,) if isinstance(tensor, onnx.TensorProto) else (tensor.values, tensor.indices)
        for part in parts:
            if external and is_external(part):
                external.load_inline(part)
        if isinstance(tensor, onnx.TensorProto):
            to_array(tensor)
        else:
            sparse_to_array(tensor)


def _embedded_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto | onnx.SparseTensorProto]:
    yield from proto.graph.sparse_initializer
    yield from _tensors_in(attribute for function in proto.functions for attribute in function.attribute_proto)
    for body in (proto.graph, *proto.functions):
        yield from _tensors_in(attribute for node in body.node for attribute in node.attribute)


def _tensors_in(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto | onnx.SparseTensorProto]:
    for attribute in attributes:
        yield from (getattr(attribute, field) for field in ("t", "sparse_tensor") if attribute.HasField(field))
        yield from (*attribute.tensors, *attribute.sparse_tensors)
        for graph in (attribute.g, *attribute.graphs):
            yield from (*graph.initializer, *graph.sparse_initializer)
            yield from _tensors_in(inner for node in graph.node for inner in node.attribute)
