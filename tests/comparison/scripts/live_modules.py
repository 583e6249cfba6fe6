"""Exports modules with the real torch, and compares each with its export in this process.

python live_modules.py TORCH_SITE_PACKAGES FOLDER [NAME...] writes NAME.onnx, and what was found to NAME.json.
"""

import json
import site
import sys
from dataclasses import asdict
from pathlib import Path

site.addsitedir(sys.argv[1])

import torch
from torch import nn
from torch.nn import functional

import refinterp

FOLDER = Path(sys.argv[2])
torch.manual_seed(0)


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def between(function, width=8):
    """The function is the module "1", between two layers that are exported well."""
    return nn.Sequential(nn.Linear(8, 8), Call(function), nn.Linear(width, 4))


def pool(x):
    return functional.avg_pool2d(x, 3, 1, 1, divisor_override=4)


def resize(x):
    return functional.interpolate(x, size=(3, 3), mode="bilinear", antialias=True, align_corners=True)


def scatter_mean(x):
    index = (torch.arange(8) // 2).expand(x.shape)
    return torch.zeros_like(x).scatter_reduce(-1, index, x, "mean", include_self=False)


def branch_on_data(x):
    return x * 2 if x.abs().max() > 20 else torch.tanh(x)


def scale_by_size(x):
    return x / int(x.shape[-1]) ** 0.5


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)

    def forward(self, x, mask):
        return functional.scaled_dot_product_attention(self.project(x), x, x, attn_mask=mask)


class Sound(nn.Module):
    """It changes tensors in place, counts its calls, and returns a mapping."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout())
        self.features[1].running_mean.normal_()
        self.encoder, self.norm = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.LayerNorm(8)
        self.recurrent = nn.LSTM(8, 8, batch_first=True)

    def forward(self, x):
        features = self.features(x)
        tokens = self.norm(self.encoder(features.flatten(1, 2)))
        tokens[:, 0] += 1
        return {"features": features, "scores": self.recurrent(tokens)[0].softmax(-1)}


class Conditional(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * 3


IMAGE, ROWS = torch.randn(1, 2, 8, 8), torch.randn(3, 8)
WIDTH = {"input_names": ["x"], "dynamic_axes": {"x": {1: "width"}}}
CASES = {
    "pool": (between(pool), (IMAGE,), {}),
    "resize": (between(resize, 3), (IMAGE,), {}),
    "scatter_mean": (between(scatter_mean), (ROWS,), {}),
    "masked_row": (Attention(), (IMAGE, torch.ones(8, 8, dtype=torch.bool).tril(-1)), {}),
    "branch_on_data": (between(branch_on_data), (ROWS,), {"dynamo": False}),
    "scale_by_size": (nn.Sequential(nn.Tanh(), Call(scale_by_size)), (ROWS,), {"dynamo": False, **WIDTH}),
    "sound": (Sound(), (IMAGE,), {}),
    "sound_legacy": (Sound(), (IMAGE,), {"dynamo": False}),
    "halves": (between(functional.gelu).half(), (ROWS.half(),), {}),
    "rms_norm": (nn.Sequential(nn.Linear(8, 8), nn.RMSNorm(8)), (ROWS / 1000,), {}),
    "conditional": (Conditional(), (ROWS,), {}),
}
AS_FILES = ("pool", "resize", "scatter_mean", "masked_row", "sound")


def state_of(module):
    return [inner.training for inner in module.modules()], [x.tolist() for x in module.state_dict().values()]


def compare(name, module, inputs, options):
    path = FOLDER / f"{name}.onnx"
    torch.onnx.export(module.eval(), inputs, path, verbose=False, **options)
    if name in AS_FILES:
        torch.export.save(torch.export.export(module, inputs), FOLDER / f"{name}.pt2")
    before = state_of(module.train(name == "sound"))
    given = None if "dynamic_axes" in options else inputs
    [result] = refinterp.compare(module, path, given, search=20 * (name == "branch_on_data")).results
    return asdict(result) | {"verdict": result.verdict, "is_unchanged": state_of(module) == before}


for name in sys.argv[3:] or CASES:
    (FOLDER / f"{name}.json").write_text(json.dumps(compare(name, *CASES[name])))
