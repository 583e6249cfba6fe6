"""Why a target's makers could dispute a fault: the spec's text is silent, has changed, or ONNX contradicts it.

The rule is the same for every operator. A caveat must cover all that is wrong with a result, and changes no verdict.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from refinterp.diagnosis.problem import Problem, shown_by
from refinterp.diagnosis.survey import overflow_in
from refinterp.judge.case import Case, copy_of, cut_out
from refinterp.judge.compare import compare, malformation
from refinterp.judge.judgement import Judgement
from refinterp.judge.misreadings import as_formerly_defined
from refinterp.judge.segments import decide, outcome_of
from refinterp.model.dtypes import is_float, round_to
from refinterp.model.extract import ancestors
from refinterp.model.graph import Model, Node, tensor_type
from refinterp.model.values import (
    FEW,
    Data,
    Tensor,
    Trace,
    Typed,
    distance,
    leaves,
    map_tensors,
    narrow,
    outline,
    tensors_in,
    widen,
)
from refinterp.oracle.call import Call
from refinterp.oracle.context import Convention, Evaluation, Reliance, Scope
from refinterp.oracle.expectation import Expectation
from refinterp.oracle.registry import schema_of
from refinterp.targets.interface import Target, TargetFailure

_MOST_NODES = 24
"""A longer segment gets no caveat: too much else in it could be at fault."""
_MOST_PROBLEMS = 32
_MOST_ELEMENTS = 4e6
"""No further problem of a cause is examined once those before it have read and written this many."""
_LEFT_OVER = 0.25
"""The part of the error that a function body's result may leave, to count as predicting it."""
_SLIGHT = 1e-4
"""A relative error. In a few elements, two ways of rounding can give the same one this small by chance."""
_AS_LARGE = 8
"""Two runs of one unstable formula err within this factor of each other, since they sum in different orders."""
_BODIES = "refinterp.bodies"
"""The domain in which a schema's function body is called as a model-local function."""


def caveats_of(problems: Sequence[Problem], target: Target) -> list[str]:
    """One for each of the first problems of a cause, as many as are cheap to examine. Most are empty."""
    found, elements = [], 0
    for problem in problems[:_MOST_PROBLEMS]:
        if elements > _MOST_ELEMENTS:
            break
        found.append(_caveat_of(problem, target))
        names = {name for node in problem.nodes for name in (*node.reads, *node.writes)}
        values = [problem.trace.get(name, problem.oracle.model.weights.get(name)) for name in names]
        elements += sum(x.size for x in tensors_in(values))
    return found


def overflows_by_definition(problem: Problem) -> bool:
    """Whether a result of the nodes, or a step in ONNX's own function body of one, is beyond its type's range.

    Honest runtimes then differ: a sum of products that overflow may come out as an infinity or as NaN.
    """
    oracle, judgement, overflows = problem.oracle, problem.judgement, []
    nodes = ancestors(oracle.model, shown_by(problem), problem.trace)
    if judgement is None or not nodes:
        return False

    def watch(call: Call, inputs: Sequence[Typed | None], scope: Scope, evaluation: Evaluation) -> list[Typed]:
        results = call.run(inputs, scope, evaluation)
        overflows.append(overflow_in(call.step(inputs, results, evaluation))[0])
        return results

    with np.errstate(all="ignore"):
        outcomes = oracle.expect(nodes, problem.trace, oracle.model.producers, allowances=False)
        overflows += [overflow_in(outcome.step)[0] for outcome in outcomes if outcome.step]
        fault = _Fault(problem, judgement, nodes, shown_by(problem))
        for _, case in _expansions(fault) if len(nodes) <= _MOST_NODES else ():
            fault.evaluate(case, Evaluation(perform=watch))
    return any(overflows)


def _caveat_of(problem: Problem, target: Target) -> str:
    judgement = problem.judgement
    if target.layers:  # a caveat is about ONNX's spec, which a framework's own layers don't claim to follow
        return ""
    if problem.kind not in ("wrong", "optimizer") or judgement is None or judgement.reason:
        return ""
    names = [comparison.tensor for comparison in judgement.comparisons if not comparison.passed]
    nodes = ancestors(problem.oracle.model, names, problem.trace)
    if not 0 < len(nodes) <= _MOST_NODES:
        return ""
    with np.errstate(all="ignore"):
        fault = _Fault(problem, judgement, nodes, names)
        if not fault.got.keys() <= fault.values.keys():
            return ""
        # A target that is right without its optimiser has shown that it shares the oracle's conventions.
        convention = _convention(fault) if problem.kind == "wrong" else ""
        found = convention, _older_definition(fault), _function_body(fault, target), _shape_inference(fault)
        return "; ".join(filter(None, found))


class _Fault:
    """The wrong tensors of one segment, beside what the oracle makes of that segment."""

    def __init__(self, problem: Problem, judgement: Judgement, nodes: Sequence[Node], names: Sequence[str]) -> None:
        self.oracle, self.readings, self.as_shipped = problem.oracle, judgement.readings, problem.as_shipped
        self.case = cut_out(self.oracle.model, nodes, problem.trace, names)
        self.got = {name: problem.trace[name] for name in names}
        self.reliances: dict[tuple[Node | None, Convention], Reliance] = {}
        self.values = self.evaluate(self.case, Evaluation(readings=self.readings, reliances=self.reliances))

    def evaluate(self, case: Case, evaluation: Evaluation) -> dict[str, Typed]:
        """Every tensor of the case that the oracle can compute."""
        model = case.model
        outcomes = self.oracle.of(model).expect(
            model.nodes, case.feeds, model.producers, allowances=False, evaluation=evaluation
        )
        return {name: expected.value for outcome in outcomes for name, expected in outcome.expected.items()}

    @cached_property
    def _expected(self) -> dict[str, Expectation]:
        oracle, evaluation = self.oracle.of(self.case.model), Evaluation(readings=self.readings)
        return dict(outcome_of(oracle, {**self.case.feeds, **self.got}, self.got, evaluation).expected)

    def is_near(self, name: str, data: Data, centre: Typed | None = None) -> bool:
        """Whether `data` lies within the tensor's allowance, around its right value or around `centre`."""
        expected = self._expected.get(name)
        if expected is None or (centre is not None and outline(centre.data) != outline(expected.value.data)):
            return False
        if centre is not None:
            expected = Expectation(Typed(widen(centre.data), centre.dtype), expected.limits)
        return compare(name, data, expected).passed

    def judge(self, case: Case, got: Trace) -> Judgement:
        return decide(self.oracle.of(case.model), {**case.feeds, **got}, got, Evaluation(readings=self.readings))

    def has_wrong_shape(self, name: str) -> bool:
        return outline(self.got[name]) != outline(self.values[name].data)


def _convention(fault: _Fault) -> str:
    found = [_deciding(fault, name) for name in fault.got]
    if not all(found):
        return ""
    points = dict.fromkeys(convention.point for conventions in found for convention in conventions)
    return f"the expected result rests on a convention, since the spec doesn't say {', or '.join(points)}"


def _deciding(fault: _Fault, name: str) -> list[Convention]:
    """The conventions that decide all that is wrong with one tensor."""
    got, value, last = fault.got[name], fault.values[name], fault.case.model.producers[name]
    wrong_shape, found = fault.has_wrong_shape(name), []
    if not wrong_shape and malformation(got, Expectation(value, ())):
        return []  # no convention is about types
    for (node, convention), reliance in fault.reliances.items():
        if wrong_shape and not convention.decides_shape:
            continue
        if node is last and reliance.outputs is not None and last.outputs.index(name) not in reliance.outputs:
            continue
        if node is last and reliance.plausible is not None and not wrong_shape:
            mended = np.where(reliance.plausible(widen(got)), narrow(value), got)
            if not fault.is_near(name, mended):
                continue
        found.append(convention)
    return found


def _older_definition(fault: _Fault) -> str:
    case, texts = fault.case, {}
    for node in fault.case.model.nodes:
        if (found := as_formerly_defined(node)) is not None:
            older, misreading = found
            case = misreading.change(case)
            texts[node.op_type] = f"of {node.op_type}, in which {older.meaning}; it changed in {older.until}"
    if not texts or fault.judge(case, fault.got).status != "right":
        return ""
    return f"the target follows the older definition {', and that '.join(texts.values())}"


def _function_body(fault: _Fault, target: Target) -> str:
    for node, case in _expansions(fault):
        results = fault.evaluate(case, Evaluation(precision="declared"))
        if not fault.got.keys() <= results.keys():
            continue
        if _predicts(fault, case, results):
            return f"the target follows ONNX's own function body of {node.op_type}, which departs from the text here"
        if target.can.runs and _errs_as_much(fault, case, results) and _is_right_on_plain_inputs(fault, target):
            return f"ONNX's own function body of {node.op_type} loses about as much precision here"
    return ""


def _predicts(fault: _Fault, case: Case, results: dict[str, Typed]) -> bool:
    """Whether the body's results account for nearly all of the error, and what is left is rounding."""
    for name, got in fault.got.items():
        error = _gap(got, narrow(fault.values[name]))
        if not _gap(got, narrow(results[name])) < _LEFT_OVER * error:
            return False
        is_slight = error < _SLIGHT * _gap(got, map_tensors(np.zeros_like, got))
        if is_slight and sum(x.size for x in leaves(got)) < FEW:
            return False
    is_near = all(fault.is_near(name, got, results[name]) for name, got in fault.got.items())
    return is_near or fault.judge(case, fault.got).status == "right"


def _errs_as_much(fault: _Fault, case: Case, results: dict[str, Typed]) -> bool:
    """Whether the body, rounded node by node, is itself wrong, and by as much as the target.

    The rounding errors of an unstable formula depend on the order of its sums, so they can't be predicted.
    """
    for name, got in fault.got.items():
        right, result = narrow(fault.values[name]), narrow(results[name])
        error, own_error = _gap(got, right), _gap(result, right)
        if not (is_float(results[name].dtype) and 0 < error / _AS_LARGE <= own_error <= error * _AS_LARGE < math.inf):
            return False
        if fault.is_near(name, result):
            return False
    judgement = fault.judge(case, fault.got)
    return judgement.status != "wrong" and judgement.error is None


def _is_right_on_plain_inputs(fault: _Fault, target: Target) -> bool:
    """An unstable body has so wide an allowance that a plain bug fits inside. That would show on plain inputs too."""
    generator = np.random.default_rng(0)
    plain = {
        name: round_to(np.asarray(generator.standard_normal(x.shape)), x.dtype)
        for name, x in fault.case.feeds.items()
        if isinstance(x, np.ndarray) and is_float(x.dtype)
    }
    case = fault.case.with_tensors(plain)
    try:
        got = target.run_once(case.model, case.feeds, optimize=fault.as_shipped)
    except TargetFailure:
        return False
    return fault.judge(case, got).status == "right"


def _gap(a: Data, b: Data) -> float:
    """The Euclidean distance. It is infinite where the shapes or the types differ."""
    if outline(a) != outline(b) or [x.dtype for x in tensors_in(a)] != [x.dtype for x in tensors_in(b)]:
        return math.inf
    gaps = [distance(x, y).ravel() for x, y in zip(leaves(a), leaves(b), strict=True)]
    return math.hypot(*(np.hypot.reduce(gap, initial=0) for gap in gaps))


def _expansions(fault: _Fault) -> Iterator[tuple[Node, Case]]:
    """Each node that has a function body, from the last, with the case in which that body takes its place."""
    for node in reversed(fault.case.model.nodes):
        if (function := _body_of(fault, node)) is not None:
            call = copy_of(node)
            call.domain = function.domain = _BODIES
            case = fault.case.with_node(node, call)
            proto = case.model.copy_proto()
            proto.functions.append(function)
            yield node, replace(case, model=replace(case.model, proto=proto))


def _body_of(fault: _Fault, node: Node) -> onnx.FunctionProto | None:
    """The body that serves the model's opset, or else the earliest. It carries the schema's default attributes."""
    opset = fault.case.model.opsets.get(node.domain, 0)
    schema: Any = schema_of(node.domain, node.op_type, opset)  # onnx's stubs lack the methods for bodies
    if schema is None:
        return None
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    if not (versions := [*fixed, *dependent]):
        return None
    version = max((version for version in versions if version <= opset), default=min(versions))
    if version in dependent:
        types = [_type_of(fault, name).SerializeToString() for name in node.inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                version, node.proto.SerializeToString(), types
            )
        except (ValueError, RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return None
    else:
        body = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(body)
    function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function if function.node else None


def _type_of(fault: _Fault, name: str) -> onnx.TypeProto:
    data = narrow(fault.values[name]) if name in fault.values else fault.case.tensors.get(name)
    if isinstance(data, np.ndarray):
        return tensor_type(data.dtype, data.shape)
    return fault.case.model.types.get(name, onnx.TypeProto())


def _shape_inference(fault: _Fault) -> str:
    if not all(isinstance(got, np.ndarray) and fault.has_wrong_shape(name) for name, got in fault.got.items()):
        return ""
    # As weights, the inputs show their values to the inference too.
    case = fault.case.with_tensors({})
    constants: dict[str, Tensor] = {name: x for name, x in case.tensors.items() if isinstance(x, np.ndarray)}
    types = Model(case.model.proto, constants).types
    if all(name in types and _fixed_shape(types[name]) == got.shape for name, got in fault.got.items()):
        return "the target's shape is the one that ONNX's own shape inference gives"
    return ""


def _fixed_shape(type_: onnx.TypeProto) -> tuple[int, ...] | None:
    dims = type_.tensor_type.shape.dim
    is_fixed = type_.tensor_type.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)
    return tuple(dim.dim_value for dim in dims) if is_fixed else None
