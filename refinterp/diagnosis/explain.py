"""Searches for a reading that reproduces a wrong result. Nothing is claimed that the judge has not verified."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeAlias

import ml_dtypes
import numpy as np

from refinterp.diagnosis.problem import Problem, shown_by
from refinterp.judge.case import Case, cut_out
from refinterp.judge.misreadings import AttrType, near_readings, with_attribute
from refinterp.judge.segments import is_right
from refinterp.model.dtypes import FLOAT32, is_float, is_representable, precision, round_to, type_name
from refinterp.model.extract import ancestors
from refinterp.model.graph import Node
from refinterp.model.values import Data, Tensor, tensors_in, widen
from refinterp.oracle.allowances.rules import Edge
from refinterp.oracle.expectation import Oracle
from refinterp.oracle.registry import schema_of

Claim: TypeAlias = tuple[str, Callable[[], bool]]
"""An explanation, and its test."""

_MOST_NODES = 24
"""Only the last so many nodes of a segment are varied."""
_MOST_FRUITLESS = 3
"""After this many searches for one operator have found nothing, its other nodes only try what is already known."""


class Explainer:
    """Remembers what it has found, since the next node of the same operator probably has the same fault."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._fruitless: dict[str, int] = {}

    def explain(self, problem: Problem) -> str:
        if problem.kind not in ("wrong", "optimizer") or problem.judgement is None or problem.judgement.reason:
            return ""
        operator = problem.judgement.node.op_type
        search = _Search(problem)
        claims = list(search.claims())
        claims.sort(key=lambda claim: claim[0] not in self._known)
        exhausted = self._fruitless.get(operator, 0) >= _MOST_FRUITLESS
        with np.errstate(all="ignore"):
            found = next((text for text, holds in claims if (text in self._known or not exhausted) and holds()), "")
            if not found and not exhausted:
                found = next((text for text, holds in search.last_resorts() if holds()), "")
        self._known.add(found)
        self._fruitless[operator] = self._fruitless.get(operator, 0) + (not found)
        return found


class _Search:
    def __init__(self, problem: Problem) -> None:
        names, model = shown_by(problem), problem.oracle.model
        self._device, self._problem = problem.oracle.device, problem
        self._case = cut_out(model, ancestors(model, names, problem.trace), problem.trace, names)
        self._got = {name: problem.trace[name] for name in names}
        self._nodes = self._case.model.nodes[-_MOST_NODES:][::-1]
        self._name = names[0]
        mismatch = problem.judgement.worst.mismatch if problem.judgement else None
        self._wrong_elements = mismatch.wrong if mismatch else 0
        got, expected = self._got[self._name], self._evaluate(self._case)
        self._pair: tuple[Tensor, Tensor] | None = None
        """The first wrong tensor and its right value, if they are numbers of one shape."""
        is_well_formed = problem.judgement is not None and not problem.judgement.worst.malformed
        if is_well_formed and expected is not None and got.dtype.kind not in "OUSb":
            self._pair = widen(got), expected

    def claims(self) -> Iterator[Claim]:
        constant: list[Claim] = [
            ("output all zeros", lambda: self._all_are(lambda x: x == 0)),
            ("output all NaN", lambda: self._all_are(lambda x: x != x)),
        ]
        # Many readings give zeros, and say less than that. But indices are all zero easily, so for them it comes last.
        is_float_result = self._pair is not None and is_float(self._pair[0].dtype)
        yield from constant if is_float_result else ()
        for node in self._nodes:
            for text, variant in near_readings(self._case, node):
                yield f"behaves as if {text}", partial(self._reproduces, variant)
        if self._pair is not None:
            yield from self._arithmetic(*self._pair)
        yield from () if is_float_result else constant

    def last_resorts(self) -> Iterator[Claim]:
        """Those that take work even to state, or that say less."""
        if self._pair is None:
            return
        for node in self._nodes:
            yield from self._fitted_attributes(node, *self._pair)
        yield from self._lower_precisions()
        yield "differs only where values tie", self._differs_on_ties

    def _all_are(self, test: Callable[[Tensor], Tensor]) -> bool:
        tensors = [x for x in tensors_in(list(self._got.values())) if x.size]
        return self._pair is not None and self._pair[0].size > 1 and all(test(x).all() for x in tensors)

    def _evaluate(self, case: Case) -> Tensor | None:
        oracle = Oracle(case.model, self._device)
        for outcome in oracle.expect(case.model.nodes, case.feeds, [self._name], allowances=False):
            data = outcome.expected[self._name].value.data if self._name in outcome.expected else None
            return widen(data) if isinstance(data, np.ndarray) else None
        return None

    def _reproduces(self, case: Case, got: Mapping[str, Data] | None = None) -> bool:
        got = got or self._got
        is_complete = case.model.producers.keys() >= got.keys()
        return is_complete and is_right(Oracle(case.model, self._device), {**case.feeds, **got}, got)

    def _passes_as(self, corrected: Tensor) -> bool:
        """Whether the result would be right with this in place of the first wrong tensor."""
        dtype = self._got[self._name].dtype
        return self._reproduces(self._case, {self._name: round_to(np.asarray(corrected), dtype)})

    def _arithmetic(self, got: Tensor, expected: Tensor) -> Iterator[Claim]:
        """Any single value is some multiple of any other, so these need several to mean anything."""
        if np.count_nonzero(np.unique(expected.flat[:4096])) < 3:
            return
        x, y = (np.nan_to_num(np.asarray(a, np.float64), posinf=0, neginf=0) for a in (expected, got))
        with np.errstate(all="ignore"):
            factor, offset = float(f"{(x * y).sum() / (x * x).sum():.5g}"), float(f"{(y - x).mean():.5g}")
        yield f"behaves as if its result were multiplied by {factor:g}", lambda: self._passes_as(got / factor)
        yield f"behaves as if {offset:g} were added to its result", lambda: self._passes_as(got - offset)
        for limit, beyond in (got.max(), expected > got.max()), (got.min(), expected < got.min()):
            clipped = (got == got.max()) & (expected > got) | (got == got.min()) & (expected < got)
            if np.count_nonzero(beyond) > 1 and not clipped.all():
                restored = np.where(clipped, expected, got)
                yield f"behaves as if its result saturated at {limit:g}", partial(self._passes_as, restored)

    def _fitted_attributes(self, node: Node, got: Tensor, expected: Tensor) -> Iterator[Claim]:
        """Solve for each float attribute at the worst element, by the secant method. Others must bear it out."""
        schema = schema_of(node.domain, node.op_type, self._case.model.opsets[node.domain])
        at = int(np.argmax(np.nan_to_num(np.abs(got - expected), posinf=0)))
        for name, attribute in schema.attributes.items() if schema and self._wrong_elements > 2 else ():
            if attribute.type != AttrType.FLOAT:
                continue
            start = self._problem.oracle.linker.bind(node).attributes.get(name) or 0.01
            points: list[tuple[float, float]] = []
            value = start
            while len(points) < 10 and np.isfinite(value):
                result = self._evaluate(with_attribute(self._case, node, name, float(value)))
                if result is None or result.shape != got.shape:
                    break
                points.append((value, np.float64(result.flat[at] - got.flat[at])))
                (a, at_a), (b, at_b) = points[max(len(points) - 2, 0)], points[-1]
                value = 2 * start if len(points) == 1 else b - at_b * (b - a) / (at_b - at_a)
            for digits in (1, 2, 4, 6) if len(points) > 2 else ():
                fitted = float(f"{points[-1][0]:.{digits}g}")
                variant = with_attribute(self._case, node, name, fitted)
                yield f"behaves as if {name}={fitted:g}", partial(self._reproduces, variant)

    def _lower_precisions(self) -> Iterator[Claim]:
        tensors = {name: x for name, x in self._case.tensors.items() if isinstance(x, np.ndarray)}
        floats = {name: x for name, x in tensors.items() if is_float(x.dtype)}
        for dtype in map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16)):
            if not any(precision(x.dtype).unit < precision(dtype).unit for x in floats.values()):
                continue
            text = f"behaves as if computed in {type_name(dtype)}"
            narrowed = {name: round_to(x, dtype) for name, x in floats.items()}
            restored = {name: x.astype(floats[name].dtype) for name, x in narrowed.items()}
            yield text, partial(self._reproduces, self._case.with_tensors(restored))
            if all(is_float(x.dtype) and is_representable(x, dtype).all() for x in self._got.values()):
                got = {name: x.astype(dtype) for name, x in self._got.items()}
                yield text, partial(self._reproduces, self._case.with_tensors(narrowed), got)
        integers = {name: x for name, x in tensors.items() if x.dtype.kind in "iu" and x.itemsize >= 4}
        for dtype in (np.dtype(np.int32), FLOAT32) if integers else ():
            variant = self._case.with_tensors({name: x.astype(dtype).astype(x.dtype) for name, x in integers.items()})
            yield f"behaves as if its integers passed through {dtype.name}", partial(self._reproduces, variant)

    def _differs_on_ties(self) -> bool:
        """Every element is one that a nudge of the data, far below the declared precision, can bring about."""
        judgement, (name, data) = self._problem.judgement, next(iter(self._case.feeds.items()), ("", None))
        if judgement is None or judgement.rule.edge not in (Edge.JUMP, Edge.ORDER) or self._pair is None:
            return False
        if not isinstance(data, np.ndarray) or not is_float(data.dtype) or len(self._nodes) > 1:
            return False
        got, expected = self._pair
        explained, generator = got == expected, np.random.default_rng(0)
        for _ in range(64):
            nudged = widen(data) + (np.abs(widen(data)) + 1e-30) * generator.uniform(-1e-12, 1e-12, data.shape)
            result = self._evaluate(Case(self._case.model, {**self._case.feeds, name: nudged}))
            explained |= result is not None and result.shape == got.shape and got == result
            if explained.all():
                return True
        return False
