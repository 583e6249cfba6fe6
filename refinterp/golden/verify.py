"""Judging targets against a folder of stored results.

Each data set is first checked as any model is, which names a faulty node. Where that finds no fault, the target must
also agree with what is stored.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from refinterp.checking.api import require_sense
from refinterp.checking.examination import Examination
from refinterp.checking.pipeline import Pipeline
from refinterp.checking.recordings import has_inputs_of
from refinterp.checking.settings import Settings
from refinterp.diagnosis.problem import describe_failure
from refinterp.errors import BadInput
from refinterp.golden.folder import DataSet, open_folder
from refinterp.golden.stored import disagreements, disputes
from refinterp.results import Finding, Report, Result
from refinterp.targets.catalog import DEFAULT_TARGET
from refinterp.targets.interface import Crashed
from refinterp.targets.recorded import Recording
from refinterp.text import count


def verify_folder(folder: Path, targets: Sequence[str], settings: Settings) -> Report:
    """One result for each target, over all data sets."""
    specs = list(targets) or [DEFAULT_TARGET]
    require_sense((), specs, settings)
    data_sets = {data_set.name: data_set for data_set in open_folder(folder, settings)}
    notes = [note for data_set in data_sets.values() for note in disputes(data_set)]
    notes += [warning for data_set in data_sets.values() for warning in data_set.warnings]
    fed = next(iter(data_sets)) if len(data_sets) == 1 else count(len(data_sets), "data set")
    heading = Result(str(folder), "", notes=tuple(notes), inputs=(f"{fed} of {folder}",))
    subjects = [data_set.subject for data_set in data_sets.values()]
    pipeline = Pipeline(subjects[0].model, subjects, settings)
    return Report(tuple(pipeline.check(heading, spec, partial(_against_stored, data_sets)) for spec in specs))


def _against_stored(data_sets: Mapping[str, DataSet], found: Examination) -> Iterator[Finding]:
    """The outputs come from the model as its users run it, and the intermediates from the run that exposed them."""
    target, data_set, failure = found.runner.target, data_sets.get(found.subject.name), found.shipped.failure
    if data_set is None or (isinstance(target, Recording) and not has_inputs_of(data_set.subject, target.tensors)):
        raise BadInput(
            f"{target.name} was recorded on other inputs than those of {data_set.name if data_set else 'the data sets'}"
        )
    if found.has_fault:  # it would account for any difference
        return
    if failure is not None:
        message = f"the stored outputs were not compared, as {describe_failure(failure)}"
        yield Finding("crashed" if isinstance(failure, Crashed) else "unchecked", (), message)
    else:
        yield from disagreements(data_set, {**found.trace, **next(iter(found.shipped.traces), {})}, found)
