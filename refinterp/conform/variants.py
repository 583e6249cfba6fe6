"""A case in another form that means the same. Its name says which form, as in `case-3-const1-opset11`."""

import re
from collections.abc import Callable, Collection

import numpy as np
import onnx

from refinterp.errors import BadInput
from refinterp.judge.case import Case
from refinterp.model.graph import Model, canonical_domain
from refinterp.model.wiring import all_nodes
from refinterp.oracle.registry import schema_of

_NAME = re.compile(r"(.*?)((?:-const\d{1,3})*)(?:-opset(\d{1,3}))?", re.ASCII | re.DOTALL)


def varied(case: Case, constants: Collection[str] = (), opset: int | None = None) -> Case:
    """With these inputs as initializers, and at one of its `equivalent_opsets`."""
    model, proto = case.model, case.model.copy_proto()
    name = model.name + "".join(f"-const{at}" for at, each in enumerate(model.inputs) if each in constants)
    proto.graph.ClearField("input")
    proto.graph.input.extend(info for info in model.proto.graph.input if info.name not in constants)
    if constants:  # before IR version 4, every initializer had to be an input too
        proto.ir_version = max(4, proto.ir_version)
    if opset is not None and opset != opset_of(case):
        name += f"-opset{opset}"
        next(each for each in proto.opset_import if not canonical_domain(each.domain)).version = opset
        proto.ir_version = max(4, onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True))
    weights = {**model.weights, **{each: np.asarray(case.feeds[each]) for each in constants}}
    feeds = {each: data for each, data in case.feeds.items() if each not in constants}
    return case if name == model.name else Case(Model(proto, weights, name), feeds)


def opset_of(case: Case) -> int | None:
    """That of the default domain."""
    return case.model.opsets.get("")


def equivalent_opsets(case: Case) -> list[int]:
    """Those in which each of its operators has the same version, the nearest first."""
    own = opset_of(case)
    operators = {node.op_type for node in all_nodes(case.model.proto.graph.node) if not canonical_domain(node.domain)}

    def versions(opset: int) -> list[int | None]:
        return [getattr(schema_of("", operator, opset), "since_version", None) for operator in operators]

    if own is None:
        return []
    same = [opset for opset in range(1, onnx.defs.onnx_opset_version() + 1) if versions(opset) == versions(own)]
    return sorted(same, key=lambda opset: (opset < own, abs(opset - own)))


def parse(name: str) -> tuple[str, Callable[[Case], Case]]:
    """The name of the plain case, and what makes the named form of it."""
    plain, positions, opset = _NAME.fullmatch(name).groups()  # type: ignore[union-attr]

    def vary(case: Case) -> Case:
        tensors = {str(at): each for at, each in enumerate(case.model.inputs) if can_be_constant(case, each)}
        wanted = positions.split("-const")[1:]
        if not tensors.keys() >= set(wanted) or (opset and int(opset) not in equivalent_opsets(case)):
            raise BadInput(f"--case: {plain} has no form {name!r}; copy the name from a report")
        return varied(case, [tensors[position] for position in wanted], int(opset) if opset else None)

    return plain, vary


def can_be_constant(case: Case, name: str) -> bool:
    return case.model.inputs[name].HasField("tensor_type")
