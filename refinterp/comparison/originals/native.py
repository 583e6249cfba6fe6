"""A Keras, TensorFlow or MXNet model as the original. Its own framework runs it, and shows each layer's results."""

from contextlib import ExitStack

from refinterp.checking.layers import place_of
from refinterp.checking.settings import Settings
from refinterp.comparison.originals.interface import Entry, Original, Port, Rejected, Run
from refinterp.comparison.ports import paired, paired_inputs, ports_of, require_fitting
from refinterp.errors import BadInput
from refinterp.model.graph import Model
from refinterp.model.values import Trace, typed
from refinterp.oracle.expectation import Oracle
from refinterp.targets import open_target
from refinterp.targets.interface import Refused
from refinterp.targets.native import NativeModel
from refinterp.targets.runner import Runner
from refinterp.tensors.feeds import fit_feeds


class NativeOriginal(Original):
    def __init__(self, oracle: Oracle, converted: Model, settings: Settings) -> None:
        """The oracle's model is refinterp's own export. It only tells the layers apart, and is never evaluated."""
        model = oracle.model
        assert isinstance(model, NativeModel)
        self.inputs, of_inputs = paired_inputs(ports_of(model), converted)
        self._outputs, of_outputs = paired(list(map(Port, model.outputs)), converted.outputs, "output")
        self.name, self.notes, self._stack = model.name, [*of_inputs, *of_outputs], ExitStack()
        spec = model.family.default_target
        target = self._stack.enter_context(
            open_target(spec, model, python=settings.python, allow_code=settings.allow_code)
        )
        self._runner = Runner(oracle, target)
        self._places = {name: place_of(layer) for layer in model.layers for name in layer.tensors}

    @property
    def version(self) -> str:  # type: ignore[override]
        return f"{self._runner.target.name} {self._runner.target.version}"

    def run(self, feeds: Trace) -> Run:
        require_fitting(self.inputs, feeds)
        runner, model = self._runner, self._runner.model
        try:
            fed = fit_feeds(model, {port.name: feeds[name] for name, port in self.inputs.items()}).values
            trace = {**runner.run(runner.nodes, fed, (), optimize=True), **runner.run_exposed(runner.nodes, fed)}
        except (Refused, BadInput) as error:
            raise Rejected(f"the original can't run on these inputs: {error}") from error
        entries = {name: Entry(typed(data), None) for name, data in fed.items()}
        for node in runner.nodes:
            parents = tuple(entries[name] for name in runner.inputs_of(node) if name in entries)
            for name in trace.keys() & runner.results_of([node]):
                entries[name] = Entry(typed(trace[name]), self._places[name], parents, name)
        results = {name: entries.get(p.name) or Entry(typed(trace[p.name]), None) for name, p in self._outputs.items()}
        inputs = {name: entries[port.name] for name, port in self.inputs.items()}
        return Run(list(dict.fromkeys([*entries.values(), *results.values()])), inputs, results, is_exact=False)

    def close(self) -> None:
        self._stack.close()
