"""The JSON report, which later releases can still read."""

import json
import os
import re
from pathlib import Path

from refinterp import __version__
from refinterp.errors import BadInput
from refinterp.records import from_data, to_data
from refinterp.results import Report

FORMAT = 1
"""Adding a key keeps the format. Removing one or changing its meaning needs the next."""

_NUMBER_LIST = re.compile(r"\[\n[-+.\de,\s]+\]")  # no string holds a raw newline, so none can match


def render(report: Report) -> str:
    results = [
        {"model": result.model, "target": result.target, "version": result.version, "verdict": result.verdict}
        | to_data(result)
        for result in report.results
    ]
    document: dict[str, object] = {
        "format": FORMAT,
        "refinterp": __version__,
        "verdict": report.verdict,
        "strict": report.strict,
    }
    document["results"] = results
    text = json.dumps(document, indent=2, allow_nan=False)
    return _NUMBER_LIST.sub(lambda numbers: "".join(numbers[0].split()), text) + "\n"


def read(path: str | os.PathLike[str]) -> Report:
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise BadInput(f"can't read the report {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not a JSON report: {error}") from None
    found = document.get("format") if isinstance(document, dict) else None
    if type(found) is not int or found < 1:
        raise BadInput(f"{path} is not a refinterp report; write one with --json")
    if found > FORMAT:
        raise BadInput(
            f"{path} has format {found}, and refinterp {__version__} reads up to {FORMAT}; upgrade refinterp"
        )
    try:
        return from_data(Report, document)
    except (ValueError, OverflowError) as error:
        raise BadInput(f"the report {path} is damaged: {error}") from None
