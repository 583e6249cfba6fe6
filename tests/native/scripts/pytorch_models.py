"""Writes NAME.pt2 for each model, with its inputs in NAME.npz and eager PyTorch's outputs in NAME.expected.npz."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F
from torch.utils import _pytree as pytree


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        self.norm.running_mean.normal_()

    def forward(self, x):
        y = self.norm(self.conv(x))
        y += x
        return self.relu(y)


class Pool(nn.Module):
    def forward(self, x):
        return F.avg_pool2d(x, 3, 2, 1, divisor_override=4)


class Pooling(nn.Module):
    """torch's exporter drops the divisor."""

    def __init__(self):
        super().__init__()
        self.stem = Block()
        self.head = nn.Sequential(Pool(), nn.Flatten(), nn.Linear(36, 2))

    def forward(self, image):
        return self.head(self.stem(image))


class Attention(nn.Module):
    """With dynamic sizes, tied weights, several results of one call, and outputs in a dict."""

    def __init__(self):
        super().__init__()
        self.embed, self.qkv, self.norm = nn.Embedding(11, 8), nn.Linear(8, 24), nn.LayerNorm(8)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        batch, length = tokens.shape
        with torch.no_grad():
            positions = torch.arange(length).float().sin()[:, None]
        x = self.embed(tokens) + positions
        q, k, v = (each.view(batch, length, 2, 4).transpose(1, 2) for each in self.qkv(x).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(batch, length, 8)
        logits = self.head(self.norm(F.gelu(mixed) + torch.ones_like(x)))
        return {"logits": logits, "best": logits.max(-1).values}


class Awkward(nn.Module):
    """Writes through a view, to its input and to a buffer. It returns an input, a constant and one tensor twice."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.ones(1))
        self.offset = torch.tensor([1.0, 2.0, 3.0])

    def forward(self, x, other, scale, *, mode):
        self.calls += 1
        y = x * scale + self.offset
        y[0].mul_(self.calls)
        x.neg_()
        z = y.tanh() + x if mode == "tanh" else y
        return z, None, z, other


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.linear(x).sin(), lambda x: x.cos(), (x,))
        return y, y[y > 0] * 2, torch.fft.rfft(x).abs()


class Bessel(nn.Module):
    def forward(self, x):
        return torch.special.bessel_j0(x.relu()) + 1


class Halves(nn.Module):
    """NumPy has no bfloat16. One weight is a transposed slice of another, and one is empty."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.arange(12.0).reshape(3, 4).bfloat16())
        self.register_buffer("corner", self.weight.detach()[1:, 1:].T, persistent=False)
        self.register_buffer("nothing", torch.zeros(0, 2))

    def forward(self, counts):
        return torch.cat([(counts.bfloat16() * self.corner + self.weight[:, :2]).float(), self.nothing])


class Together(nn.Module):
    """Several of these in one file, since torch takes longer to start than a check of them does."""

    def __init__(self):
        super().__init__()
        self.block, self.attention, self.awkward, self.branching = Block(), Attention(), Awkward(), Branching()

    def forward(self, image, tokens, x, other, rows):
        awkward = self.awkward(x, other, 3, mode="tanh")
        return self.block(image), self.attention(tokens), awkward, self.branching(rows)


class Small(nn.Module):
    """With a weight, a constant, a text and a dynamic size, for the tests that tamper with a file."""

    def __init__(self):
        super().__init__()
        self.linear, self.offset = nn.Linear(3, 3), torch.ones(3)

    def forward(self, x):
        torch._assert_async((x == x).all(), 'x is "not a number"')
        return F.gelu(self.linear(x) + self.offset, approximate="tanh").sin()


def models():
    dynamic = {"tokens": {0: Dim("batch"), 1: Dim("length", max=64)}}
    yield "residual", nn.Sequential(Block(), nn.MaxPool2d(2), Block()), (torch.randn(2, 4, 8, 8),), {}, None
    yield "pooling", Pooling(), (torch.randn(1, 4, 6, 6),), {}, None
    yield "attention", Attention(), (torch.randint(11, (2, 5)),), {}, dynamic
    yield "awkward", Awkward(), (torch.randn(2, 3), torch.randn(2), 3), {"mode": "tanh"}, None
    yield "branching", Branching(), (torch.randn(3, 4),), {}, None
    yield "bessel", Bessel(), (torch.randn(3),), {}, None
    yield "halves", Halves(), (torch.randint(9, (3, 2)),), {}, None
    yield "small", Small(), (torch.randn(2, 3),), {}, {"x": {0: Dim("rows")}}
    inputs = torch.randn(1, 4, 5, 5), torch.randint(11, (2, 5)), torch.randn(2, 3), torch.randn(2), torch.randn(3, 4)
    yield "together", Together(), inputs, {}, dynamic | dict.fromkeys(["image", "x", "other", "rows"])


def main(folder):
    torch.manual_seed(0)
    for name, model, args, kwargs, dynamic in models():
        program = torch.export.export(model.eval(), args, kwargs, dynamic_shapes=dynamic)
        torch.export.save(program, folder / f"{name}.pt2")
        given = zip(program.graph_signature.user_inputs, args, strict=False)
        np.savez(folder / f"{name}.npz", **{key: x.numpy() for key, x in given if torch.is_tensor(x)})
        outputs = pytree.tree_leaves(model(*args, **kwargs))
        np.savez(folder / f"{name}.expected.npz", *(x.detach().numpy() for x in outputs if x is not None))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
