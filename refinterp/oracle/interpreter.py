"""The oracle's public face."""

from collections.abc import Mapping, Sequence

from refinterp.errors import BadInput
from refinterp.model.dtypes import FLOAT64
from refinterp.model.graph import Model, element_type
from refinterp.model.load import ModelSource, load_model
from refinterp.model.values import Data, Tensor, map_tensors, tensors_in, typed, widen
from refinterp.oracle import kernels
from refinterp.oracle.context import Evaluation, PrecisionMode, Scope
from refinterp.oracle.kernels import forks
from refinterp.oracle.placement import Accelerator, Placement
from refinterp.oracle.plan import Linker, Plan
from refinterp.tensors.feeds import fit_feeds


class Interpreter:
    """Runs an ONNX model with every floating-point value in float64.

    With `precision="declared"`, each node's result is rounded to its declared type before the next node reads it.
    `seed` seeds the random operators that have no seed of their own.
    """

    def __init__(
        self, model_or_path: ModelSource, device: str = "cpu", *, precision: PrecisionMode = "float64", seed: int = 0
    ) -> None:
        if precision not in ("float64", "declared"):
            raise BadInput(f"unknown precision {precision!r}; choose float64 or declared")
        self._model = model = load_model(model_or_path)
        self._kernels = kernels.open_device(device)
        self._weights = {name: typed(array) for name, array in model.weights.items()}
        self._plan = _plan_type(device, precision)(model.nodes, model.outputs, Linker.of(model), self._weights)
        self._precision, self._seed = precision, seed
        self._placement = Placement(self._kernels) if isinstance(self._kernels, Accelerator) else None

    @property
    def host_operators(self) -> tuple[str, ...]:
        """With device="cuda", the operator types that have run only on the host so far."""
        return self._placement.host_operators if self._placement else ()

    @property
    def bus_bytes(self) -> int:
        """With device="cuda", the bytes that have been copied to the GPU and from it so far."""
        return self._placement.device.bus_bytes if self._placement else 0

    def run(self, feeds: Mapping[str, Data] | Sequence[Data] | Tensor) -> dict[str, Data]:
        """The outputs by name, floats as float64. Feeds are given by name, in order, or as one array."""
        feeds = fit_feeds(self._model, feeds).values
        taken = {id(_owner(tensor)) for tensor in tensors_in(list(feeds.values()))}

        def own(tensor: Tensor) -> Tensor:
            """A result must not be a view of a weight, which is read-only, of a feed or of another result."""
            if id(_owner(tensor)) in taken or not tensor.flags.carray:
                return tensor.copy()
            taken.add(id(_owner(tensor)))
            return tensor

        return {name: map_tensors(own, widen(value.data)) for name, value in self.run_typed(feeds).items()}

    def run_typed(self, feeds: Mapping[str, Data] | Sequence[Data] | Tensor) -> Scope:
        """Internal: the outputs as the oracle carries them, with their declared types."""
        given, placement = scope_of(self._model, fit_feeds(self._model, feeds).values), self._placement
        if placement:
            given = {name: placement.adopted(value) for name, value in given.items()}
        scope = self._weights | given
        with kernels.using(self._kernels):
            results = self._plan.run(scope, Evaluation(self._precision, self._seed, perform=placement))
        return dict(zip(self._model.outputs, map(placement.fetched, results) if placement else results, strict=True))


def _plan_type(device: str, precision: PrecisionMode) -> type[Plan]:
    if (device, precision) != ("cpu", "float64"):
        return Plan
    with forks.postponed:  # it needs the processor's kernels, which are imported only once they are asked for
        from refinterp.oracle.replay import Replaying

    return Replaying


def _owner(tensor: Tensor) -> object:
    """What holds the memory. Two tensors can share some only if they have one owner."""
    owner: object = tensor
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    return owner


def scope_of(model: Model, values: Mapping[str, Data]) -> Scope:
    """Values in their declared types, as the oracle carries them. An empty sequence gets its input's type."""
    fallbacks = {name: element_type(type_) for name, type_ in model.inputs.items()}
    return {name: typed(data, fallbacks.get(name) or FLOAT64) for name, data in values.items()}
