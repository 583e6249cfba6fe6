"""Operators are plain functions, registered by the opset versions that they serve.

Positional parameters are the node's inputs, and keyword parameters its attributes, with the schema's defaults filled
in. An input's annotation says how it arrives:

- `Stored`: floats may still be in their declared type, which spares widening a large weight.
- `Typed`: the data together with its declared type.
- anything else: floats in float64.

A keyword parameter `ctx` receives a `Context`. An operator returns its output, or a tuple of them; a list is a
sequence. A float64 result takes the declared type that the schema ties it to. Where the schema doesn't, return `Typed`.

On a GPU a tensor may be `Resident`. It does what an array does, but `np.asarray` fetches it, where `as_tensor` doesn't.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, TypeAlias, TypeVar

import onnx

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model.values import Tensor, Typed
from refinterp.oracle.allowances.rules import Rule

Stored: TypeAlias = Annotated[Tensor, "stored"]
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class OlderDefinition:
    """A meaning that an operator had under the same version. A target that keeps it is wrong, with a caveat."""

    until: str
    meaning: str
    """Completes "in which", and "behaves as if"."""
    restate: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    """From a node's attributes, those to replace so that the current definition gives that meaning. It may be none."""


@dataclass(frozen=True)
class Operator:
    domain: str
    name: str
    function: Callable[..., Any]
    allowance: Rule
    schema: onnx.defs.OpSchema | None = None
    """For an operator of a vendor, which onnx has no schema for."""
    older: OlderDefinition | None = None

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function).parameters)

    @cached_property
    def wants_context(self) -> bool:
        return "ctx" in self._parameters

    def passing(self, count: int) -> list[object]:
        """`Stored`, `Typed` or `Tensor` for each of `count` inputs."""
        forms: list[object] = []
        for parameter in self._parameters.values():
            form = _FORMS.get(parameter.annotation, Tensor)
            if parameter.kind is parameter.VAR_POSITIONAL:
                forms += [form] * count
            elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                forms.append(form)
        if count > len(forms):
            raise InvalidNode(f"it has {count} inputs, but takes at most {len(forms)}")
        return forms[:count]


_FORMS: dict[object, object] = {Stored: Stored, Stored | None: Stored, Typed: Typed, Typed | None: Typed}

OPERATORS: dict[tuple[str, str], dict[int, Operator]] = {}
"""By domain and name, then by the opset version that introduced the schema."""

REFUSED: dict[tuple[str, str], str] = {}
"""Operators that are left out on purpose, with the reason."""


def operator(
    name: str,
    *,
    versions: Iterable[int],
    allowance: Rule,
    domain: str = "",
    schema: onnx.defs.OpSchema | None = None,
    older: OlderDefinition | None = None,
) -> Callable[[F], F]:
    """Register a function for each listed schema version. Decorators may be stacked."""

    def register(function: F) -> F:
        entry = Operator(domain, name, function, allowance, schema, older)
        OPERATORS.setdefault((domain, name), {}).update(dict.fromkeys(versions, entry))
        return function

    return register


def schema_of(domain: str, name: str, opset: int) -> onnx.defs.OpSchema | None:
    """ONNX's schema, or else the one that a vendor's operator was registered with."""
    if (standard := _standard_schema(domain, name, opset)) is not None:
        return standard
    versions = OPERATORS.get((domain, name), {})
    version = max((v for v in versions if v <= opset), default=None)
    return None if version is None else versions[version].schema


@cache
def _standard_schema(domain: str, name: str, opset: int) -> onnx.defs.OpSchema | None:
    """None also for an opset that is newer than the installed onnx, where onnx itself would give an older schema."""
    if opset > newest_opsets().get(domain, opset):
        return None
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def newest_opsets() -> dict[str, int]:
    """For each of ONNX's own domains, the newest opset that the installed onnx knows. 0 if it predates the domain."""
    known = {domain: newest for domain, (_, newest) in onnx.defs.C.schema_version_map().items()}
    return {"ai.onnx.preview": 0} | known


def resolve(domain: str, name: str, opset: int) -> tuple[Operator, int]:
    """The implementation that a model importing `opset` means, and its schema version. Nothing is guessed."""
    label = f"{domain}.{name}" if domain else name
    if (domain, name) in REFUSED:
        raise UnsupportedOperator(f"the oracle does not run {label}: {REFUSED[domain, name]}")
    versions = OPERATORS.get((domain, name), {})
    version = max((v for v in versions if v <= opset), default=0)
    schema = schema_of(domain, name, opset)
    installed = schema.since_version if schema else version
    # onnx adds schemas to an opset even after releasing it, so knowing the opset is not enough.
    if opset > newest_opsets().get(domain, opset) or installed < version:
        raise UnsupportedOperator(
            f"the installed onnx {onnx.__version__} does not know {label} at opset {opset}; "
            "upgrade it: pip install --upgrade onnx"
        )
    if versions and installed > version:
        raise UnsupportedOperator(
            f"the oracle has no operator {label} at opset {opset}: it lacks version {installed}; upgrade refinterp"
        )
    if not version:
        raise UnsupportedOperator(f"the oracle has no operator {label} at opset {opset}")
    return versions[version], version
