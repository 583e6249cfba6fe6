"""A model with its feeds, ready for any number of targets."""

from functools import cached_property

from refinterp.checking.settings import Settings
from refinterp.diagnosis.survey import Survey, survey
from refinterp.model.feeds import Feeds
from refinterp.model.graph import Model, Node
from refinterp.oracle import kernels
from refinterp.oracle.expectation import Oracle


class Subject:
    def __init__(self, model: Model, feeds: Feeds, settings: Settings) -> None:
        self.oracle = Oracle(model, kernels.open_device(settings.device), settings.lowerings)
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
