"""PyTorch in float64, eager, under inference mode. It runs the module that the ONNX file was exported from."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.timing import report
from scripts.export_model import MODELS


class MiniLM(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.AutoModel.from_pretrained(
            "sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False
        )

    def forward(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self.net(**inputs).last_hidden_state


def main(model: str, feeds: str, output: str, runs: str, device: str) -> None:
    net = {**MODELS, "minilm": MiniLM}[Path(model).stem]().eval().double().to(device)
    inputs = {
        name: torch.from_numpy(x.astype(float) if x.dtype.kind == "f" else x) for name, x in np.load(feeds).items()
    }
    with torch.inference_mode():
        report(lambda: net(**{name: x.to(device) for name, x in inputs.items()}).cpu().numpy(), output, int(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
