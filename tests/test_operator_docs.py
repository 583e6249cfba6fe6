"""The generated pages against the registry."""

from refinterp.oracle.context import READINGS
from scripts import operator_docs


def test_committed_pages_are_current():
    for path, text in operator_docs.pages().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is stale: run python scripts/operator_docs.py"


def test_every_reading_is_listed():
    page = operator_docs.ambiguities_page().replace(r"\|", "|")
    assert [reading.question for reading in READINGS if reading.question not in page] == []
