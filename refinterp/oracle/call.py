"""One node bound to its operator: arguments in, typed results out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import onnx

from refinterp.errors import InvalidNode, LimitExceeded, OracleError, RefinterpError
from refinterp.model.dtypes import FLOAT64, from_onnx, is_float
from refinterp.model.graph import Node
from refinterp.model.limits import ELEMENTS, require_size
from refinterp.model.values import Data, Tensor, Typed, typed, widen
from refinterp.oracle.allowances.rules import Step
from refinterp.oracle.attributes import attributes_of
from refinterp.oracle.context import Context, Evaluation, Scope, Subgraph
from refinterp.oracle.registry import Operator, schema_of
from refinterp.oracle.validation import misfit, objection_to, objection_to_call, require_known, require_meaning

Binder = Callable[[Scope, Evaluation], Subgraph]
"""Closes a graph attribute over the scope of one evaluation."""

_TOO_MANY_AXES = "only supports up to 32 dimensions"
"""How NumPy refuses to broadcast a tensor of a higher rank."""


@contextmanager
def blaming(node: Node, call: "Call | None" = None, inputs: Sequence[Typed | None] = ()) -> Iterator[None]:
    """Any failure within the block becomes an error that names the node, and says whose fault it is."""
    try:
        yield
    except Exception as error:
        raise _blame(node, error, call, inputs) from error


def _blame(node: Node, error: Exception, call: "Call | None", inputs: Sequence[Typed | None]) -> RefinterpError:
    where = f"{node.op_type} node {node.name!r}"
    if isinstance(error, RefinterpError):
        is_own = isinstance(error, InvalidNode) and error.__cause__ is None  # and not that of a node inside
        return type(error)(f"{where}{' is invalid' * is_own}: {error}")
    if isinstance(error, MemoryError):
        return LimitExceeded(f"{where} needs more memory than this machine has")
    if _TOO_MANY_AXES in str(error):
        return LimitExceeded(f"{where} needs a tensor of more than 32 axes, which is the most that the oracle takes")
    if isinstance(error, np.exceptions.AxisError) and error.ndim is not None:
        return InvalidNode(f"{where} is invalid: axis {error.axis} is out of range for rank {error.ndim}")
    if call is not None and (objection := call.objection(error, inputs)):
        return InvalidNode(f"{where} is invalid: {objection}")
    return OracleError(f"internal error at {where}: {type(error).__name__}: {error}")


class Call:
    """Everything about a node that can be worked out before it runs."""

    def __init__(self, node: Node, operator: Operator, version: int, graphs: Mapping[str, Binder]) -> None:
        self.node, self.operator, self.version, self.graphs = node, operator, version, graphs
        self.schema = schema = schema_of(operator.domain, operator.name, version)
        if operator.schema is not None:
            require_known(node, operator.schema)
        if schema is not None:
            require_meaning(node, schema)
        self.attributes = attributes_of(node.proto, schema)
        self._most_elements = ELEMENTS.value()
        self._passing = operator.passing(len(node.inputs))
        self._type_sources = _type_sources(schema, len(node.inputs), len(node.outputs))
        self._follows_first_input = any(type(x) is tuple and x[:1] == (0,) for x in self._type_sources[:1])

    def run(self, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation) -> list[Typed]:
        """One result per output of the node, up to the last that is named."""
        try:
            arguments, keywords = self._arguments(inputs, scope, evaluation)
            return self._results(self.operator.function(*arguments, **keywords), inputs)
        except Exception as error:  # as `blaming` does, which takes longer than a small node
            raise _blame(self.node, error, self, inputs) from error

    def objection(self, error: Exception, inputs: Sequence[Typed | None]) -> str | None:
        """What is wrong with the node, given that its operator raised `error`. None if that is our own fault."""
        if self.schema is None and self.node.domain:  # a function of the user's own refuses a node in its own words
            return str(error) if isinstance(error, ValueError) else None
        if self.schema is None:
            found = objection_to_call(self.operator, inputs, self.attributes)
        else:
            found = objection_to(self.node, self.schema, inputs)
        is_misfit = isinstance(error, ValueError | OverflowError)  # NumPy refuses sizes and axes with these
        return found or (misfit(inputs, self.attributes) if is_misfit else None)

    def step(self, inputs: Sequence[Typed | None], outputs: Sequence[Typed], evaluation: Evaluation) -> Step:
        """What the operator's allowance rule needs to know about one run."""
        types = [None if value is None else value.dtype for value in inputs]

        def again(*others: Data, **replaced: Any) -> list[Data]:
            values = [None if x is None else Typed(x, t or FLOAT64) for x, t in zip(others, types, strict=False)]
            arguments, keywords = self._arguments(values, {}, evaluation)
            results = self.operator.function(*arguments, **keywords | replaced)
            return [value.data for value in self._results(results, inputs)]

        data = [None if value is None else value.data for value in inputs]
        results, output_types = [value.data for value in outputs], [value.dtype for value in outputs]
        step = Step(data, results, types, output_types, self.attributes, self.version, again, evaluation)
        for lowering in evaluation.lowerings:
            step = step.in_precision(lowering, has_products=self.operator.allowance.products is not None)
        return step

    def _arguments(
        self, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation
    ) -> tuple[list[Any], dict[str, Any]]:
        arguments = [
            value if value is None or form is Typed else widen(value.data) if form is Tensor else value.data
            for value, form in zip(inputs, self._passing, strict=False)
        ]
        keywords = self.attributes
        if self.graphs:
            keywords = keywords | {name: bind(scope, evaluation) for name, bind in self.graphs.items()}
        if self.operator.wants_context:
            types = [None if value is None else value.dtype for value in inputs]
            keywords = keywords | {"ctx": Context(self.version, types, len(self.node.outputs), evaluation, self.node)}
        return arguments, keywords

    def _results(self, returned: Any, inputs: Sequence[Typed | None]) -> list[Typed]:
        if type(returned) is np.ndarray and len(self._type_sources) == 1 and 0 < returned.size <= self._most_elements:
            first = inputs[0] if self._follows_first_input else None
            if first is not None and returned.dtype is FLOAT64 and is_float(first.dtype):
                return [Typed(returned, first.dtype)]  # nearly every node
            return [_declare(returned, self._type_sources[0], inputs)]
        results = returned if type(returned) is tuple else (returned,)
        for result in results:
            if isinstance(data := result.data if isinstance(result, Typed) else result, np.ndarray):
                require_size(data.shape)
        if any(self.node.outputs[len(results) :]):
            raise InvalidNode(f"it has {len(self.node.outputs)} outputs, but gives {len(results)}")
        return [_declare(result, source, inputs) for result, source in zip(results, self._type_sources, strict=False)]


TypeSource = tuple[int, ...] | np.dtype
"""The inputs that share an output's type, or the one type that it can have."""


def _declare(result: Any, source: TypeSource, inputs: Sequence[Typed | None]) -> Typed:
    if isinstance(result, Typed):
        return Typed(np.asarray(result.data), result.dtype) if isinstance(result.data, np.generic) else result
    own = typed(np.asarray(result) if isinstance(result, np.generic) else result)
    if own.dtype != FLOAT64:
        return own
    declared = source if isinstance(source, np.dtype) else _first_type(source, inputs)
    if isinstance(own.data, np.ndarray) and not is_float(declared):
        raise TypeError(f"a float result can't be declared {declared}")
    return Typed(own.data, declared)


def _first_type(indices: tuple[int, ...], inputs: Sequence[Typed | None]) -> np.dtype:
    for index in indices:
        if (value := inputs[index]) is not None:
            return value.dtype
    return FLOAT64


def type_variable(formals: Sequence[onnx.defs.OpSchema.FormalParameter], index: int) -> str:
    return str(formals[min(index, len(formals) - 1)].type_str)  # the last one may be variadic


@cache
def _type_sources(schema: onnx.defs.OpSchema | None, inputs: int, outputs: int) -> list[TypeSource]:
    if schema is None:
        return [tuple(range(inputs))] * outputs
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}

    sources: list[TypeSource] = []
    for index in range(outputs):
        wanted = type_variable(schema.outputs, index)
        choices = allowed.get(wanted, [wanted])
        if len(choices) == 1 and choices[0].startswith("tensor("):
            sources.append(from_onnx(onnx.TensorProto.DataType.Value(choices[0][len("tensor(") : -1].upper())))
        else:
            sources.append(tuple(i for i in range(inputs) if type_variable(schema.inputs, i) == wanted))
    return sources
