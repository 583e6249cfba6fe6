"""Compare real PyTorch models with their exports, and those with their optimised forms.

python -m scripts.compare_exports [NAME...]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import refinterp
from refinterp.report import terminal
from scripts.fetch_models import export, optimised, torch_python

NAMES = ("minilm", "resnet50", "distilgpt2", "whisper-encoder")


def pairs(name: str) -> Iterator[tuple[Path, Path]]:
    for exporter in "onnx", "legacy":
        yield export(name, "pt2"), (exported := export(name, exporter))
        yield from ((exported, optimised(exported, tool)) for tool in ("onnxslim", "onnxscript"))


def main(names: list[str]) -> int:
    status = 0
    for original, converted in (pair for name in names or NAMES for pair in pairs(name)):
        report = refinterp.compare(original, converted, python=str(torch_python()))
        print(terminal.render(report, width=120, height=None), end="\n\n", flush=True)
        status = status or report.exit_status
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
