"""Fitting the user's tensors to a model's inputs."""

import difflib
import hashlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias, TypeGuard

import numpy as np
import onnx

from refinterp.errors import BadInput
from refinterp.model.disk import PathLike
from refinterp.model.dtypes import STRING, type_name
from refinterp.model.graph import Model, element_type
from refinterp.model.limits import require_size
from refinterp.model.tensors import Shape, declared_shape, read_only, shape_text
from refinterp.model.values import Data, Tensor, leaves
from refinterp.tensors.convert import converted, structured
from refinterp.tensors.files import read_tensor_sets, read_tensors
from refinterp.tensors.generation import generate
from refinterp.tensors.generation.decoder import Stage
from refinterp.tensors.raw import with_shapes
from refinterp.tensors.tensor_set import TensorSet

Given: TypeAlias = Mapping[str, Data] | Sequence[Data] | np.ndarray
"""By name, in the order of the model's inputs, or one array for one input."""

FeedSource: TypeAlias = Given | PathLike | None
FeedSources: TypeAlias = FeedSource | Sequence[FeedSource]


@dataclass(frozen=True)
class Feeds:
    values: dict[str, Data]
    """By input name, each in its declared type."""
    notes: tuple[str, ...] = ()
    """What was converted or generated, for the report."""
    generated: frozenset[str] = frozenset()


def digest_of(values: Mapping[str, Data]) -> str:
    """Tells whether two sets of inputs are the same."""
    found = hashlib.sha256()
    for leaf in leaves(list(values.values())):
        found.update(ascii(leaf.tolist()).encode() if leaf.dtype == STRING and leaf.size else leaf.tobytes())
    return found.hexdigest()


def fit_feeds(model: Model, given: Given) -> Feeds:
    """Check names, shapes and types, and convert what can be converted. An optional left out is empty."""
    feeds = _fit_some(model, given)
    _require_all(model, feeds.values)
    return Feeds(dict.fromkeys(model.inputs) | feeds.values, feeds.notes)


def _require_all(model: Model, given: Collection[str], advice: str = "") -> None:
    absent = [name for name in model.inputs if name not in given]
    if missing := [name for name in absent if not model.inputs[name].HasField("optional_type")]:
        takes = _listed(model.inputs)
        raise BadInput(f"no value was given for input {_listed(missing)}; the model takes {takes}{advice}")


def resolve_feeds(
    model: Model,
    source: FeedSource,
    *,
    seed: int = 0,
    shapes: Mapping[str, Shape] | None = None,
    stage: Stage = Stage.CHUNK,
) -> tuple[Model, Feeds]:
    """A value for exactly each of `model.inputs`: from `source`, or generated if there is none or `shapes` asks for it.

    A value for an initializer takes its place among the weights of the model that is returned.
    """
    if isinstance(source, str | os.PathLike):
        source = read_tensors(source, list(model.inputs), with_shapes(_feedable(model), shapes or {}))
    given = _fit_some(model, {} if source is None else source)
    overrides = {name: value for name, value in given.values.items() if name not in model.inputs}
    notes = [*given.notes, *(f"{name}: the given value replaces the initializer" for name in overrides)]
    model = _with_weights(model, overrides)
    for name, shape in (shapes or {}).items():
        _check_chosen_shape(model, name, tuple(shape), given.values)
    if source is not None:
        _require_all(model, {*given.values, *(shapes or ())}, "; --shape NAME=DIMS generates one")
    generated, how = generate(model, given.values, seed, shapes or {}, stage=stage)
    values = given.values | generated
    return model, Feeds({name: values[name] for name in model.inputs}, (*notes, *how), frozenset(generated))


def is_several(sources: object, model: Model | None = None) -> TypeGuard[Sequence[FeedSource]]:
    """Whether it is a list of files or of mappings, which can't be the values of the model's inputs in order."""
    if not isinstance(sources, list | tuple) or not sources:
        return False
    types = list(model.inputs.values()) if model else []
    kinds = (
        os.PathLike,
        *([] if any(element_type(type_) == STRING for type_ in types) else [str]),
        *([] if any(type_.HasField("map_type") for type_ in types) else [Mapping]),
    )
    return all(isinstance(source, kinds) for source in sources)


def input_sets(model: Model, sources: FeedSources, shapes: Mapping[str, Shape]) -> dict[str, Given | None]:
    """Each set of inputs, by its file or else its number. None stands for a set that is generated."""
    found: dict[str, Given | None] = {}
    for number, source in enumerate(sources if is_several(sources, model) else [sources], 1):
        if isinstance(source, str | os.PathLike):
            found |= read_tensor_sets(source, list(model.inputs), with_shapes(_feedable(model), shapes))
        else:
            found[f"input set {number}"] = source
    return found


@contextmanager
def naming(source: str, *, is_needed: bool) -> Iterator[None]:
    """Bad input in this block says which of several input sets is meant."""
    try:
        yield
    except BadInput as error:
        raise type(error)(f"{source}: {error}") if is_needed and source not in str(error) else error from None


def _feedable(model: Model) -> dict[str, onnx.TypeProto]:
    """Every graph input, with those that an initializer gives a default."""
    return {info.name: info.type for info in model.proto.graph.input}


def _fit_some(model: Model, given: Given) -> Feeds:
    stored = given if isinstance(given, TensorSet) else TensorSet({}, {})
    notes = dict.fromkeys(stored.notes)
    if model.invents_names and isinstance(given, Mapping) and len(given) == len(model.inputs) == 1:
        given = list(given.values())
    named = given if isinstance(given, Mapping) else _by_position(model, given)
    types = model.inputs if named.keys() <= model.inputs.keys() else _feedable(model)

    def fit(tensor: Tensor, type_: onnx.TypeProto) -> Tensor:
        if name in stored.raw:
            notes[f"{name}: raw, read as {type_name(tensor.dtype)} {list(tensor.shape)}"] = None
        _check_shape(tensor.shape, type_)
        if not tensor.size:
            require_size(tensor.shape)
        dtype = element_type(type_)
        if dtype is None or dtype == tensor.dtype:
            return tensor
        notes[f"{name}: converted from {type_name(tensor.dtype)} to {type_name(dtype)}"] = None
        return converted(tensor, dtype)

    values = {}
    for name, raw in named.items():
        _check_name(model, name, types)
        try:
            values[name] = structured(raw, types[name], fit)
        except BadInput as error:
            raise type(error)(f"input {name!r}: {error}") from None
    return Feeds(values, tuple(notes))


def _by_position(model: Model, given: Sequence[Data] | np.ndarray) -> dict[str, Data]:
    values = given if isinstance(given, list | tuple) else [given]
    for names in (model.inputs, _feedable(model)):
        if len(names) == len(values):
            return dict(zip(names, values, strict=True))
    raise BadInput(f"got {len(values)} unnamed value(s), but the model takes {_listed(model.inputs)}; name them")


def _check_name(model: Model, name: str, known: Collection[str]) -> None:
    if name in known:
        return
    if name in model.weights:
        raise BadInput(f"{name!r} is a constant of the model, not an input; the model takes {_listed(model.inputs)}")
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise BadInput(f"the model has no input {name!r}{hint}; it takes {_listed(model.inputs)}")


def _check_shape(shape: Shape, type_: onnx.TypeProto) -> None:
    declared = declared_shape(type_)
    if declared is None:
        return
    if len(declared) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(declared, shape, strict=True)):
        raise BadInput(f"its shape must be {shape_text(declared)}, not {shape_text(shape)}")


def _check_chosen_shape(model: Model, name: str, shape: Shape, given: Mapping[str, Data]) -> None:
    try:
        _check_name(model, name, model.inputs)
        if min(shape, default=0) < 0:
            raise BadInput("a dimension can't be negative")
        if name in given and getattr(given[name], "shape", None) != shape:
            raise BadInput("a value of another shape was given for that input; leave out one of the two")
        _check_shape(shape, model.inputs[name])
    except BadInput as error:
        raise BadInput(f"--shape for {name!r}: {error}") from None


def _with_weights(model: Model, weights: Mapping[str, Tensor]) -> Model:
    if not weights:
        return model
    proto = model.copy_proto()
    for sparse in [tensor for tensor in proto.graph.sparse_initializer if tensor.values.name in weights]:
        proto.graph.sparse_initializer.remove(sparse)
    return Model(proto, {**model.weights, **{name: read_only(x.copy()) for name, x in weights.items()}}, model.name)


def _listed(names: Collection[str], most: int = 8) -> str:
    shown = ", ".join(repr(name) for name in list(names)[:most]) or "no inputs"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
