"""Writes .pt2 files whose exports have results that the ONNX spec leaves open. It runs in PyTorch's environment."""

import sys
from pathlib import Path

import torch


class Scatters(torch.nn.Module):
    """torch's exporter writes the mean as a scatter with no reduction. The other two calls are exported correctly."""

    def forward(self, x, index):
        index, zeros = index[:, None].expand(-1, 2), torch.zeros(3, 2)
        mean = zeros.scatter_reduce(0, index, x, "mean", include_self=False)
        return mean, zeros.scatter(0, index, x), (x * 1e30).to(torch.int32)


program = torch.export.export(Scatters(), (torch.ones(4, 2), torch.tensor([0, 0, 1, 2])))
torch.export.save(program, Path(sys.argv[1], "scatters.pt2"))
