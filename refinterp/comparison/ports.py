"""Pairs the inputs and the outputs of an original with those of the converted model."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from refinterp.comparison.originals.interface import Port, Rejected
from refinterp.errors import BadInput
from refinterp.model.dtypes import is_float, is_integer, type_name
from refinterp.model.graph import Model, element_type
from refinterp.model.tensors import declared_shape, shape_text
from refinterp.model.values import Trace


def ports_of(model: Model) -> list[Port]:
    """Its inputs."""
    used = model.consumers.keys() | set(model.outputs)
    return [Port(name, _fixed_sizes(model, name), element_type(t), name in used) for name, t in model.inputs.items()]


def _fixed_sizes(model: Model, name: str) -> tuple[int | None, ...] | None:
    shape = declared_shape(model.inputs[name])
    return None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)


def paired(ports: Sequence[Port], names: Collection[str], what: str) -> tuple[dict[str, Port], list[str]]:
    """The port for each of the converted model's `names`: by name, and else in order, with a note."""
    by_name = {port.name: port for port in ports if port.name in names}
    left, rest = [name for name in names if name not in by_name], [port for port in ports if port.name not in by_name]
    spare = len(left) - sum(port.is_needed for port in rest)
    if spare < 0 or len(left) > len(rest):
        raise BadInput(
            f"the {what}s can't be paired: the original has {_listed([port.name for port in ports])}, "
            f"and the converted model has {_listed(names)}"
        )
    left_out = [port for port in rest if not port.is_needed][spare:]
    in_order = dict(zip(left, (port for port in rest if port not in left_out), strict=True))
    pairs = ", ".join(f"{port.name} with {name}" for name, port in in_order.items())
    notes = [f"{what}s were paired in order: {pairs}"] * (len(in_order) > 1 or bool(in_order and left_out))
    return {name: (by_name | in_order)[name] for name in names}, notes


def paired_inputs(ports: Sequence[Port], converted: Model) -> tuple[dict[str, Port], list[str]]:
    pairs, notes = paired(ports, converted.inputs, "input")
    for own in ports_of(converted):
        port = pairs[own.name]
        if not _fit(port.shape, own.shape) or len({_family(p.dtype) for p in (port, own) if p.dtype is not None}) > 1:
            raise BadInput(
                f"the inputs can't be paired: the original takes {_described(port)}, "
                f"and the converted model takes {_described(own)}"
            )
    return pairs, notes


def narrowed(converted: Model, ports: Mapping[str, Port]) -> Model:
    """The converted model, with each open size of an input fixed where the original fixes it."""
    proto = converted.copy_proto()
    for info in proto.graph.input:
        sizes = ports[info.name].shape if info.name in ports else None
        for dim, size in zip(info.type.tensor_type.shape.dim, sizes or (), strict=False):
            if size is not None:
                dim.dim_value = size
    return Model(proto, converted.weights, converted.name)


def require_fitting(ports: Mapping[str, Port], feeds: Trace) -> None:
    for name, port in ports.items():
        if isinstance(data := feeds[name], np.ndarray) and not _fit(port.shape, data.shape):
            raise Rejected(f"the original takes {_described(port)}, not the shape {shape_text(data.shape)}")


def _fit(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(None in pair or pair[0] == pair[1] for pair in zip(a, b, strict=True))


def _family(dtype: np.dtype) -> str:
    return "float" if is_float(dtype) else "integer" if is_integer(dtype) else type_name(dtype)


def _described(port: Port) -> str:
    shape = "" if port.shape is None else f"[{', '.join('?' if n is None else str(n) for n in port.shape)}]"
    return f"{port.name!r} as {'' if port.dtype is None else type_name(port.dtype)}{shape}".removesuffix(" as ")


def _listed(names: Collection[str]) -> str:
    shown = ", ".join(map(repr, list(names)[:8])) + ", ..." * (len(names) > 8)
    return f"{len(names)} ({shown})" if names else "none"
