"""A model with its feeds, ready for any number of targets."""

from functools import cached_property

from refinterp.checking.settings import COMPUTES_IN, Settings
from refinterp.diagnosis.survey import Survey, survey
from refinterp.model.graph import Model, Node
from refinterp.model.lowering import Lowering
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle
from refinterp.tensors.feeds import Feeds


class Subject:
    def __init__(self, model: Model, feeds: Feeds, settings: Settings) -> None:
        lowerings = [Lowering(name, f"--computes-in {name}") for name in COMPUTES_IN if name == settings.computes_in]
        self.oracle = Oracle(model, kernels.open_device(settings.device), lowerings)
        self.feeds, self.settings = feeds, settings

    @cached_property
    def survey(self) -> Survey:
        return survey(self.oracle, self.feeds.values)

    @property
    def sizes(self) -> dict[Node, int]:
        """The bytes that each node writes. Raises `BadInput` if no target should be given the model."""
        if self.survey.invalid:
            raise self.survey.invalid
        return self.survey.sizes
