import textwrap

import pytest

BACKEND = """
import os, subprocess, sys, time
import numpy as np

class Prepared:
    def __init__(self, model, options):
        self.model, self.options, self.runs = model, options, 0
        self.operator = model.graph.node[0].op_type

    def run(self, inputs):
        self.runs += 1
{body}
        return inputs

def prepare(model, **options):
    return Prepared(model, options)
"""


@pytest.fixture
def backend(tmp_path, monkeypatch):
    """Writes a backend that runs `body` and then echoes its inputs, and gives the target's name."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.setenv("REFINTERP_CACHE", str(tmp_path / "cache"))

    def write(body=""):
        (tmp_path / "planted.py").write_text(BACKEND.format(body=textwrap.indent(textwrap.dedent(body), " " * 8)))
        return "backend:planted"

    return write
