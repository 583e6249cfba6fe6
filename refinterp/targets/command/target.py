"""The target that runs a program once for each run of a model, in a new folder each time."""

import os
import pprint
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from refinterp.converters.command import exchange
from refinterp.errors import BadInput
from refinterp.model.dtypes import type_name
from refinterp.model.graph import Model, element_type
from refinterp.model.origins import require_intact
from refinterp.model.save import save_model
from refinterp.model.values import Data, Trace, tensors_in
from refinterp.targets.catalog import Choice
from refinterp.targets.command.fixed import is_served_by, probe_for
from refinterp.targets.command.outputs import OutputReader
from refinterp.targets.command.program import VARIABLES, run_program
from refinterp.targets.interface import (
    CannotCut,
    Capabilities,
    Crashed,
    Refused,
    Session,
    Target,
    TargetFailure,
    TargetUnavailable,
)
from refinterp.targets.logs import keep_log, kept_log_of
from refinterp.targets.scratch import Scratch
from refinterp.targets.workers.patience import Patience
from refinterp.targets.workers.target import SCRIPT_SECONDS
from refinterp.tensors.protos import write_value

FIXED = "fixed_model"
_SCRIPT_PATIENCE = 25.0
"""A reproducer's script ends itself after 30 seconds, and must have stopped the program by then."""


class CommandTarget(Target):
    version = ""

    def __init__(self, choice: Choice, model: Model | None, options: Mapping[str, str], timeout: float | None) -> None:
        """`model` is the one that is being checked, if there is just one."""
        self.name, self.settings, self.notes = choice.name, choice.settings(options), []
        self._command, self._model, self._patience = choice.command, model, Patience(timeout)
        self._options = {key: value for key, value in self.settings.items() if key != FIXED}
        if broken := [key for key, value in self._options.items() if {"\n", "\r"} & {*key, *value}]:
            raise BadInput(f"the option {broken[0]!r} holds a line break, which request.txt can't")
        if self.settings.get(FIXED, "true") not in ("true", "false"):
            raise BadInput(f"the option {FIXED} must be true or false, not {self.settings[FIXED]!r}")
        self._fixed = model if self.settings.get(FIXED) == "true" else None
        """The only model that the program runs, once that is known."""
        if self.settings.get(FIXED) == "true" and model is None:
            raise BadInput(f"this command makes its own models, so it can't test a program with {FIXED}=true")
        self._needs_probe = FIXED not in self.settings and model is not None and bool(model.inputs)
        self._has_failed = self._has_written_badly = False
        self.scratch = Scratch()

    @property
    def can(self) -> Capabilities:  # type: ignore[override]
        return Capabilities(runs_any_graph=self._fixed is None)

    def can_expose(self, name: str) -> bool:
        return self._fixed is None or name in self._fixed.outputs

    def load(self, model: Model, *, optimize: bool) -> Session:
        return CommandSession(self, self._what_runs(model), model.outputs, optimize)

    def _what_runs(self, model: Model) -> Model:
        if self._fixed and not is_served_by(model, self._fixed):
            raise CannotCut("the program runs only the whole model")
        return self._fixed or model

    def note_unreadable(self, reason: str) -> None:
        """The first such file is named, since a tensor that is refused when it is exposed gets no finding."""
        if not self._has_written_badly:
            self._has_written_badly = True
            self.note(f"the program wrote a file that can't be used: {reason}")

    @contextmanager
    def answer(self, model: Model, saved: Path, feeds: Trace, optimize: bool) -> Iterator[tuple[Path, set[Path]]]:
        """Run the program, and give its folder with the files that were there before. `saved` holds the model.

        Within the block, a `ValueError` says what is wrong with the outputs. It becomes `Refused`.
        """
        size = model.weight_bytes + sum(tensor.nbytes for tensor in tensors_in(list(feeds.values())))
        with tempfile.TemporaryDirectory(prefix="run-", dir=self.scratch.folder, ignore_cleanup_errors=True) as path:
            with self.scratch.needing_space():
                shutil.copytree(saved, folder := Path(path), dirs_exist_ok=True)
                inputs = [feeds[name] for name in model.inputs]
                exchange.write_request(folder, inputs, _output_types(model), optimize, self._options)
                for position, (name, type_) in enumerate(model.inputs.items()):
                    write_value(folder / exchange.DATA_SET / f"input_{position}.pb", name, feeds[name], type_)
            given = exchange.files_in(folder)
            try:
                with self._patience.request(len(model.nodes), size) as seconds:
                    output = run_program(self.scratch, self._command, folder, seconds)
                try:
                    yield folder, given
                except (ValueError, OSError) as error:
                    reason = str(error).replace(f"{folder}{os.sep}", "")
                    raise Refused(f"the program exited with status 0, but {reason}", output) from None
            except (TargetFailure, TargetUnavailable) as failure:
                self._has_failed = True
                if isinstance(failure, Crashed):
                    self.note(f"the program's output is in {kept_log_of(self.name)}")
                raise

    def after_running(self, model: Model, feeds: Trace) -> None:
        """Once the model under test has run, find out whether the program reads model.onnx at all.

        If it doesn't, its answer for any part of the model would be that of the whole, and be blamed on that part.
        """
        whole = self._model
        if not self._needs_probe or whole is None or not is_served_by(model, whole):
            return
        self._needs_probe, notes, has_failed = False, list(self.notes), self._has_failed
        probe = probe_for(whole)
        with (
            suppress(TargetFailure),
            CommandSession(self, probe, probe.outputs, optimize=False) as session,
            self.answer(probe, session.saved, feeds, optimize=False) as (folder, given),
        ):
            exchange.find_outputs(folder, given, whole.outputs)
            self._fixed = whole
            notes.append(
                "the program wrote this model's outputs when it was given a model with more, so it was taken to run "
                f"only the whole model; --option {FIXED}=true or false settles that"
            )
        self.notes[:], self._has_failed = notes, has_failed

    def write_loader(self, model: Model, folder: Path, *, optimize: bool) -> str:
        whole = self._what_runs(model)
        program = {
            "command": self._command,
            "folder": os.getcwd(),
            "options": self._options,
            "seconds": min(_SCRIPT_PATIENCE, self._patience.seconds(len(whole.nodes), whole.weight_bytes)),
            "inputs": list(whole.inputs),
            "outputs": list(whole.outputs),
            "output_types": _output_types(whole),
            "keep": [whole.outputs.index(name) for name in model.outputs],
        }
        source = Path(exchange.__file__).read_text(encoding="utf-8")
        settings = f"PROGRAM = {pprint.pformat(program, sort_dicts=False)}"
        return f"{source}\n\n{settings}\n\n\ndef load(path):\n    return prepare(path, {optimize}, PROGRAM)\n"

    def run_script(self, arguments: Sequence[str]) -> int:
        return self.scratch.run([sys.executable, *arguments], VARIABLES, SCRIPT_SECONDS)

    def close(self) -> None:
        if self._has_failed:
            self._has_failed = False
            keep_log(self.scratch, kept_log_of(self.name))
        self.scratch.close()


class CommandSession(Session):
    def __init__(self, target: CommandTarget, model: Model, outputs: Sequence[str], optimize: bool) -> None:
        """Of the model's results, only `outputs` are wanted."""
        self._target, self._model, self._outputs, self._optimize = target, model, outputs, optimize
        self._reader = OutputReader(model, target.note)
        require_intact(model.source_files)
        with target.scratch.needing_space():
            self.saved = Path(tempfile.mkdtemp(prefix="model-", dir=target.scratch.folder))
            save_model(model, self.saved / "model.onnx")

    def run(self, feeds: Mapping[str, Data]) -> Trace:
        model, feeds = self._model, {name: feeds[name] for name in self._model.inputs}
        with self._target.answer(model, self.saved, feeds, self._optimize) as (folder, given):
            files = exchange.find_outputs(folder, given, model.outputs)
            try:
                results = self._reader.read(files, feeds)
            except ValueError as error:
                self._target.note_unreadable(str(error).replace(f"{folder}{os.sep}", ""))
                raise
        self._target.after_running(model, feeds)
        return {name: results[name] for name in self._outputs}

    def close(self) -> None:
        shutil.rmtree(self.saved, ignore_errors=True)


def _output_types(model: Model) -> list[str]:
    """As request.txt names them."""
    types = (model.types.get(name) for name in model.outputs)
    dtypes = (element_type(type_) if type_ and type_.HasField("tensor_type") else None for type_ in types)
    return ["unknown" if dtype is None else type_name(dtype) for dtype in dtypes]
