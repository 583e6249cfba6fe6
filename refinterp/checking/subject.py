"""A model with one set of inputs, ready for any number of targets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from refinterp.checking.settings import COMPUTES_IN, Settings
from refinterp.diagnosis.survey import Survey, run_whole, survey
from refinterp.model.graph import Model
from refinterp.model.lowering import Lowering
from refinterp.model.tensors import Shape
from refinterp.model.values import Data, Trace, narrow, tensors_in
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle
from refinterp.tensors.feeds import Feeds


@dataclass(frozen=True, eq=False)
class Subject:
    oracle: Oracle
    feeds: Feeds
    name: str = ""
    """That of the input set."""

    @classmethod
    def of(cls, model: Model, feeds: Feeds, settings: Settings, name: str = "") -> Self:
        lowerings = [Lowering(each, f"--computes-in {each}") for each in COMPUTES_IN if each == settings.computes_in]
        return cls(Oracle(model, kernels.open_device(settings.device), lowerings), feeds, name)

    @property
    def model(self) -> Model:
        return self.oracle.model

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(x.shape for name in self.model.inputs for x in tensors_in(self.feeds.values[name]))

    def fed(self, values: dict[str, Data], name: str) -> Self:
        """The same model with other inputs."""
        return replace(self, feeds=Feeds(values), name=name)

    @cached_property
    def survey(self) -> Survey:
        return survey(self.oracle, self.feeds.values)

    @cached_property
    def values(self) -> Trace:
        """The feeds, and every tensor that the oracle can compute. Those are worked out when one is first asked for."""
        return _OracleValues(self.oracle, self.feeds.values)


class _OracleValues(Mapping[str, Data]):
    def __init__(self, oracle: Oracle, feeds: Trace) -> None:
        self._oracle, self._feeds = oracle, feeds

    @cached_property
    def _all(self) -> Trace:
        outcomes = run_whole(self._oracle, self._feeds)
        return {**self._feeds, **{name: narrow(x.value) for each in outcomes for name, x in each.expected.items()}}

    def __getitem__(self, name: str) -> Data:
        return self._feeds[name] if name in self._feeds else self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)
