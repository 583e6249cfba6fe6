"""Seeded inputs that suit a model."""

import zlib
from collections.abc import Mapping

import numpy as np
import onnx

from refinterp.errors import BadInput
from refinterp.model.dtypes import FLOAT32, from_onnx, round_to, type_name
from refinterp.model.graph import Model, element_type
from refinterp.model.limits import require_size
from refinterp.model.tensors import Shape, shape_text
from refinterp.model.values import Data
from refinterp.tensors.generation.decoder import Decoder, Stage
from refinterp.tensors.generation.draws import Request, draw
from refinterp.tensors.generation.sizes import choose_shapes
from refinterp.tensors.generation.survey import Place, Survey, innermost

_ITEMS = 3
"""The length of a generated sequence or map."""


def generate(
    model: Model,
    given: Mapping[str, Data],
    seed: int,
    chosen: Mapping[str, Shape],
    sizes: Mapping[Place, int] | None = None,
    stage: Stage = Stage.CHUNK,
) -> tuple[dict[str, Data], list[str]]:
    """A value and a note for each input that is not given. Its shape agrees with the given and the chosen ones."""
    wanted = [name for name in model.inputs if name not in given]
    if not wanted:
        return {}, []
    if seed < 0:
        raise BadInput(f"the seed must not be negative, but is {seed}")
    survey = Survey(model)
    decoder = Decoder(survey)
    known = {name: value.shape for name, value in given.items() if isinstance(value, np.ndarray)}
    known |= {name: tuple(shape) for name, shape in chosen.items()}
    shapes = choose_shapes(survey, decoder, known, sizes or {}, stage)
    survey = survey.with_shapes(shapes)
    values, notes = {}, []
    for name in wanted:
        type_ = model.inputs[name]
        # Seeded by name, so that an input's values don't depend on which other inputs were given.
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        request = Request(survey, decoder, name, element_type(type_) or FLOAT32, shapes[name], rng)
        values[name], how = _value(request, type_)
        notes.append(f"{name}: generated {how}")
    return values, notes


def _value(request: Request, type_: onnx.TypeProto) -> tuple[Data, str]:
    match type_.WhichOneof("value"):
        case "optional_type":
            return _value(request, type_.optional_type.elem_type)
        case "sequence_type":
            items, hows = zip(*(_value(request, type_.sequence_type.elem_type) for _ in range(_ITEMS)), strict=True)
            return list(items), f"a sequence of {_ITEMS}, each {hows[0]}"
        case "map_type":
            keys = _map_keys(request, type_)
            values, how = _value(request._replace(shape=(len(keys),)), innermost(type_))
            return dict(zip(keys, values.tolist(), strict=True)), f"a map of {how}"
    require_size(request.shape)
    drawn, how = draw(request)
    tensor = round_to(np.broadcast_to(drawn, request.shape).copy(), request.dtype)
    return tensor, f"{type_name(request.dtype)} {shape_text(request.shape)}, {how}"


def _map_keys(request: Request, type_: onnx.TypeProto) -> list[int] | list[str]:
    if vocabulary := request.survey.vocabulary(request.name):
        return vocabulary
    return [f"key{i}" for i in range(_ITEMS)] if from_onnx(type_.map_type.key_type).hasobject else list(range(_ITEMS))
