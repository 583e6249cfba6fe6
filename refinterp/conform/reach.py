"""What a target takes of one operator: the limits that were told, and those that its refusals reveal."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from refinterp.conform.limits import Limits, fed_operands, main_type, types_of
from refinterp.conform.probes import Probes
from refinterp.conform.suite import Draw
from refinterp.conform.variants import equivalent_opsets, opset_of, varied
from refinterp.judge.case import Case
from refinterp.model.dtypes import type_name

Reason: TypeAlias = Literal["opset", "type", "operand"]

_FEW_PROBES, _MANY_PROBES = 2, 4
"""Further cases that have to be refused before an opset or a type is given up. More are needed once the target has
refused a case for its attributes, since any refusal may then be of that kind."""


class Reach:
    """Nothing is given up that a case has run with. `draws` are the operator's generated cases."""

    def __init__(self, told: Limits, probes: Probes, draws: Sequence[Draw], tries: int) -> None:
        """`tries` is how many cases are probed before the target counts as lacking the operator."""
        self._told, self._probes, self._draws, self._tries = told, probes, draws, tries
        self._ran: set[int | np.dtype | str | None] = set()
        """The opsets, types and fed operands of whatever has run."""
        self._unread: set[int] = set()
        """Opsets that the target refuses for any operator. A case moves to an equivalent one."""
        self._versions: set[int] = set()
        """Opsets at which it refuses this operator."""
        self._types: set[np.dtype] = set()
        self._constant: set[str] = set()
        self._is_picky = False

    def may_take(self, draw: Draw) -> bool:
        """A first test, which spares building the case."""
        return draw.sketch.opset not in self._versions and draw.sketch.dtype not in self._types

    def fitted(self, case: Case, *, all_constant: bool = False) -> Case | None:
        """The form of the case that lies within the limits, if there is one."""
        types, opset = types_of(case), opset_of(case)
        if main_type(case) in self._types or not all(map(self._told.admits_type, types)):
            return None
        if opset is not None and (opset in self._unread | self._versions or not self._told.admits_opset(opset)):
            others = equivalent_opsets(case)
            usable = filter(self._is_read, filter(self._told.admits_opset, others))
            if self._versions.intersection(others) or (opset := next(usable, None)) is None:
                return None
        constant = {name for name, operand in fed_operands(case).items() if all_constant or operand in self._constant}
        return varied(case, constant | self._told.constants_in(case), opset)

    def note_run(self, case: Case) -> None:
        self._ran |= {opset_of(case), main_type(case), *fed_operands(case).values()}

    @cached_property
    def has_operator(self) -> bool:
        """Whether the target runs any case, even with every further operand constant."""
        return bool(self._ran) or any(map(self._takes, itertools.islice(self._plain(self._draws), self._tries)))

    def fails_for_its_opset(self, failed: Case) -> bool:
        """Whether any model fails at its opset, by a refusal or by a crash."""
        opset = opset_of(failed)
        return opset is not None and opset not in self._ran and not self._is_read(opset)

    def learn(self, plain: Case, refused: Case) -> Reason | None:
        """Find the limit that a refused form of a case lies beyond. None if the refusal has some other reason."""
        dtype = main_type(refused)
        if self.fails_for_its_opset(refused):
            return "opset"
        if dtype in self._types or self._versions.intersection(equivalent_opsets(plain)):
            return "type" if dtype in self._types else "opset"
        if self._constant.intersection(fed_operands(refused).values()) or self._learn_operands(refused):
            return "operand"
        if not self.has_operator:
            return None
        of_type = (d for d in self._draws if d.sketch.dtype == dtype)
        if dtype not in self._ran and self._refuses(c for c in self._plain(of_type) if opset_of(c) in self._ran):
            self._types.add(dtype)
            return "type"
        same = equivalent_opsets(plain)
        of_version = (d for d in self._draws if d.sketch.opset in same and d.sketch.dtype in self._ran)
        if self._ran.isdisjoint(same) and self._refuses(self._plain(of_version)):
            self._versions.update(same)
            return "opset"
        self._is_picky = True
        return None

    @property
    def notes(self) -> list[str]:
        opsets = sorted(self._unread | self._versions)
        found = [
            f"does not run opset{'s' * (len(opsets) > 1)} {_ranges(opsets)}" * bool(opsets),
            f"refuses {', '.join(sorted(map(type_name, self._types)))}" * bool(self._types),
            f"takes {', '.join(sorted(self._constant))} only as a constant" * bool(self._constant),
        ]
        return [f"the target {text}, so the other cases avoid that" for text in found if text]

    def _is_read(self, opset: int) -> bool:
        if not self._probes.takes_opset(opset):
            self._unread.add(opset)
        return opset not in self._unread

    def _takes(self, case: Case) -> bool:
        if runs := self._probes.takes(case):
            self.note_run(case)
        return runs

    def _plain(self, draws: Iterator[Draw] | Sequence[Draw]) -> Iterator[Case]:
        """Their cases with constant operands, at opsets that the target reads."""
        for draw in filter(self.may_take, draws):
            if self._told.admits_opset(draw.sketch.opset):
                self._is_read(draw.sketch.opset)
            if (case := self.fitted(draw.case, all_constant=True)) is not None:
                yield case

    def _refuses(self, cases: Iterator[Case]) -> bool:
        wanted = _MANY_PROBES if self._is_picky else _FEW_PROBES
        some = list(itertools.islice(cases, wanted + 1))[1:]  # the first may be the refused case itself
        return len(some) == wanted and not any(map(self._takes, some))

    def _learn_operands(self, case: Case) -> bool:
        """The first input stays fed: an importer may fold a constant node with another runtime's kernel."""
        suspects = {name: operand for name, operand in fed_operands(case).items() if operand not in self._ran}
        if not suspects or not self._takes(varied(case, suspects)):
            return False
        feeding = {operand: varied(case, suspects.keys() - {name}) for name, operand in suspects.items()}
        found = [operand for operand, form in feeding.items() if form is case or not self._takes(form)]
        self._constant.update(found)
        return bool(found)


def _ranges(numbers: Sequence[int]) -> str:
    """Such as "7-9, 13"."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
