"""The HTML report: one page that needs nothing else."""

import base64
import hashlib
import math
from collections.abc import Sequence
from importlib import resources

import jinja2
from markupsafe import Markup

from refinterp import __version__
from refinterp.report import figures, loss_figures, loss_wording, matrix, wording
from refinterp.results import NodeScore, Report
from refinterp.sweep.baseline import Comparison
from refinterp.text import count, printable


def render(report: Report, comparison: Comparison | None = None, template: str = "check.html.j2") -> str:
    """The template extends base.html.j2. Every string that it prints is made printable and escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("refinterp.report"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = resources.files("refinterp.report").joinpath("templates/page.js").read_text("utf-8")
    environment.globals.update(
        wording=wording,
        figures=figures,
        matrix=matrix,
        loss_figures=loss_figures,
        loss_wording=loss_wording,
        count=count,
        node_rows=_node_rows,
        version=__version__,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return environment.get_template(template).render(report=report, comparison=comparison)


def _node_rows(scores: Sequence[NodeScore]) -> list[list[str | None]]:
    return [
        [
            printable(s.name, 300),
            printable(s.operator, 300),
            s.status,
            *map(_number, (s.share, s.accumulated, s.sharpness)),
        ]
        for s in scores
    ]


def _number(value: float | None) -> str | None:
    """As JavaScript's Number reads it."""
    return None if value is None else f"{value:.3g}" if math.isfinite(value) else "Infinity"
