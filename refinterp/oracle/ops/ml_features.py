"""The operators of ai.onnx.ml that prepare features and label results. A map is a dict."""

import math
import struct
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.dtypes import FLOAT32, FLOAT64, STRING, is_float, is_representable
from refinterp.model.limits import require_size
from refinterp.model.values import Data, Tensor, Typed
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.open_results import open_where
from refinterp.oracle.allowances.rules import Bound, Bounds, Rule, Step, discrete, exact
from refinterp.oracle.allowances.sums import sum_of_terms
from refinterp.oracle.context import Context, Convention, Reading
from refinterp.oracle.ops.constants import zero_of
from refinterp.oracle.ops.gather import require_within
from refinterp.oracle.ops.ml_scores import ML, class_labels
from refinterp.oracle.registry import Stored, operator

_ml_operator = partial(operator, domain=ML, versions=(1,))
_INT64 = np.dtype(np.int64)

PLAIN_VECTOR = Reading(
    "ArrayFeatureExtractor, CastMap, DictVectorizer",
    "What shape has the result for a single example?",
    default="[1, C], which exported pipelines rely on",
    alternative="[C]",
)


def _one_example(vector: Tensor, ctx: Context) -> Tensor:
    return vector if ctx.takes(PLAIN_VECTOR) else vector[None]


@_ml_operator("ArrayFeatureExtractor", allowance=exact)
def array_feature_extractor(x: Stored, indices: Tensor, *, ctx: Context) -> Tensor:
    if indices.min(initial=0) < 0:
        raise InvalidNode(f"index {indices.min()} is negative")
    if not x.ndim:
        raise InvalidNode("a scalar has no features")
    require_size((*x.shape[:-1], indices.size))
    require_within(indices, x.shape[-1])
    chosen = x[..., indices.ravel()]
    return _one_example(chosen, ctx) if x.ndim == 1 else chosen


@_ml_operator("Binarizer", allowance=discrete)
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    return (x > threshold).astype(x.dtype)


@_ml_operator("Imputer", allowance=exact)
def imputer(
    x: Tensor,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
) -> Tensor:
    floats = is_float(x.dtype)
    replaced = replaced_value_float if floats else replaced_value_int64
    imputed = np.broadcast_to(np.array(imputed_value_floats if floats else imputed_value_int64s, x.dtype), x.shape)
    return np.where(np.isnan(x) if math.isnan(replaced) else x == replaced, imputed, x)


def _scaler_bound(step: Step) -> Bounds:
    """A double or an integer may be converted to float first."""
    x = step.input(0).astype(FLOAT64)
    converted = np.where(is_representable(x, FLOAT32), 0.0, np.abs(x * step.attributes.get("scale", 1.0)))
    return Bound(step.unit * (4 * np.abs(step.result) + converted))


@_ml_operator("Scaler", allowance=Rule("elementwise", _scaler_bound))
def scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    return k.mul(k.sub(x, np.broadcast_to(offset, x.shape)), np.broadcast_to(scale, x.shape))


_NORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "MAX": lambda x: k.reduce("max", x, -1),
    "L1": lambda x: k.reduce("sum", np.abs(x), -1),
    "L2": lambda x: k.sqrt(k.reduce("sum", k.mul(x, x), -1)),
}


_one_signed_sum = sum_of_terms(lambda step: step.result.shape[-1] + 2, lambda step: np.abs(step.result))


@_ml_operator("Normalizer", allowance=_one_signed_sum)
def normalizer(x: Tensor, *, norm: str) -> Tensor:
    if norm not in _NORMS or x.ndim not in (1, 2):
        raise InvalidNode(f"norm {norm!r} on shape {list(x.shape)} is not defined")
    divisor = _NORMS[norm](x.astype(FLOAT64))
    return k.div(x, np.where(divisor == 0, 1.0, divisor))


STATED_WIDTH = Convention(
    "FeatureVectorizer",
    "what becomes of an input whose width is not its entry in `inputdimensions`",
    "It is cut, or padded with zeros.",
    decides_shape=True,
)


@_ml_operator("FeatureVectorizer", allowance=exact)
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int] = (), ctx: Context) -> Tensor:
    """Each input is cut, or padded with zeros, to its stated width."""
    parts = [x.reshape(len(x), math.prod(x.shape[1:])).astype(FLOAT64) for x in map(np.atleast_2d, inputs)]
    widths = inputdimensions or [part.shape[1] for part in parts]
    require_size((len(parts[0]), sum(map(abs, widths))))
    pairs = list(zip(parts, widths, strict=True))
    if any(part.shape[1] != width for part, width in pairs):
        ctx.relies_on(STATED_WIDTH)
    return np.hstack([np.pad(part, [(0, 0), (0, width)])[:, :width] for part, width in pairs])


def _by_value(item: Any) -> Hashable:
    return item if item == item else None  # any NaN matches any other


def _by_bits(item: Any) -> Hashable:
    return struct.pack("d", item) if isinstance(item, float) else item


def _positions(x: Tensor, keys: Sequence[Any] | Tensor, identify: Callable[[Any], Hashable] = _by_value) -> Tensor:
    """Where each element is last listed among `keys`, or -1."""
    listed = keys.tolist() if isinstance(keys, np.ndarray) else keys
    if listed and isinstance(listed[0], str) != (x.dtype.kind in "OUS"):
        raise InvalidNode("its input and its keys differ in type")
    table = {identify(key): position for position, key in enumerate(listed)}
    return np.array([table.get(identify(item), -1) for item in x.ravel().tolist()], np.int64).reshape(x.shape)


def _translate(positions: Tensor, values: Tensor, default: Any) -> Tensor:
    return np.append(values, np.array(default, values.dtype).reshape(1))[positions, ...]


@_ml_operator("CategoryMapper", allowance=exact)
def category_mapper(
    x: Tensor,
    *,
    default_int64: int,
    default_string: str,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
) -> Tensor:
    if len(cats_int64s) != len(cats_strings):
        raise InvalidNode("cats_int64s and cats_strings differ in length")
    if x.dtype == _INT64:
        return _translate(_positions(x, cats_int64s), np.array(cats_strings, STRING), default_string)
    return _translate(_positions(x, cats_strings), np.array(cats_int64s, _INT64), default_int64)


@_ml_operator("LabelEncoder", allowance=exact)
def label_encoder_by_position(x: Tensor, *, classes_strings: Sequence[str] = (), **defaults: Any) -> Tensor:
    return category_mapper(x, cats_int64s=range(len(classes_strings)), cats_strings=classes_strings, **defaults)


def _typed_list(attributes: dict[str, Any], prefix: str) -> Tensor:
    types: dict[str, np.dtype | None] = {"floats": FLOAT32, "int64s": _INT64, "strings": STRING, "tensor": None}
    given = [np.asarray(attributes[name], t) for kind, t in types.items() if (name := f"{prefix}_{kind}") in attributes]
    if len(given) != 1:
        raise InvalidNode(f"it needs exactly one list of {prefix}")
    return given[0].ravel()


@_ml_operator("LabelEncoder", versions=(2, 4), allowance=exact)
def label_encoder(x: Tensor, *, ctx: Context, **attributes: Any) -> Tensor:
    """Version 2 compares float keys bit by bit."""
    keys, values = _typed_list(attributes, "keys"), _typed_list(attributes, "values")
    if len(keys) != len(values):
        raise InvalidNode(f"it has {len(keys)} keys for {len(values)} values")
    kind = "string" if values.dtype == STRING else "float" if is_float(values.dtype) else "int64"
    default = attributes.get("default_tensor", attributes[f"default_{kind}"])
    return _translate(_positions(x, keys, _by_bits if ctx.version == 2 else _by_value), values, default)


@_ml_operator("OneHotEncoder", allowance=discrete)
def one_hot_encoder(
    x: Tensor, *, zeros: int, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = ()
) -> Tensor:
    categories = class_labels(cats_int64s, cats_strings)
    require_size((x.size, len(categories)))
    positions = _positions(np.asarray(np.trunc(x)) if is_float(x.dtype) else x, categories)
    if not zeros and np.any(positions < 0):
        raise InvalidNode(f"{x[positions < 0].tolist()[0]!r} is not one of its categories")
    return (positions[..., None] == np.arange(len(categories))).astype(FLOAT32)


def _spread(mapping: dict[Any, Any], keys: Sequence[Any], dtype: np.dtype) -> Tensor:
    """A map's values in the order of `keys`, with zero for those that it lacks."""
    if unknown := mapping.keys() - keys:
        raise InvalidNode(f"it has no place for the key {min(unknown)!r}")
    return np.array([mapping.get(key, zero_of(dtype).item()) for key in keys], dtype)


@_ml_operator("DictVectorizer", allowance=exact)
def dict_vectorizer(
    x: Typed, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = (), ctx: Context
) -> Tensor:
    return _one_example(_spread(x.data, int64_vocabulary or string_vocabulary, x.dtype), ctx)


def _open_if_formatted(step: Step) -> Bounds:
    """The spec doesn't say how a number, or a gap in a sparse map, is written as text."""
    if step.attributes["cast_to"] != "TO_STRING":
        return ()
    return open_where((step.result == "") | (step.input_types[0] != STRING))


_CASTS: dict[str, tuple[Callable[[Any], Any], np.dtype]] = {
    "TO_FLOAT": (float, FLOAT32),
    "TO_INT64": (int, _INT64),
    "TO_STRING": (str, STRING),
}


@_ml_operator("CastMap", allowance=Rule("exact", _open_if_formatted))
def cast_map(x: Data, *, cast_to: str, map_form: str, max_map: int, ctx: Context) -> Tensor:
    if cast_to not in _CASTS or map_form not in ("DENSE", "SPARSE"):
        raise InvalidNode(f"cast_to {cast_to!r} with map_form {map_form!r} is not defined")
    require_size([max_map])
    cast, dtype = _CASTS[cast_to]
    keys = sorted(x) if map_form == "DENSE" else range(max_map)
    return _one_example(_spread({key: cast(value) for key, value in x.items()}, keys, dtype), ctx)


@_ml_operator("ZipMap", allowance=exact)
def zip_map(x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()) -> Typed:
    labels = class_labels(classlabels_int64s, classlabels_strings).tolist()
    if x.ndim not in (1, 2) or x.shape[-1] != len(labels):
        raise InvalidNode(f"it has {len(labels)} labels for an input of shape {list(x.shape)}")
    return Typed([dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()], FLOAT32)
