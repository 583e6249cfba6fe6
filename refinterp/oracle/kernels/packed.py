"""Weights that stay packed. A product widens only a small part of one at a time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from refinterp.model.dtypes import FLOAT32, FLOAT64
from refinterp.model.values import Tensor

Form: TypeAlias = Literal["plain", "absolute", "squared"]
"""What becomes of each weight before it is multiplied."""


class Packed(ABC):
    """A matrix with one row for each column of a product, as PyTorch's linear layers store it."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def widen(self, rows: slice) -> Tensor:
        """Those rows in float64."""

    def offsets(self) -> Tensor:
        """The largest |zero point * scale| in each row."""
        return np.zeros(self.shape[0])


@dataclass(frozen=True)
class Blocks(Packed):
    """Each weight is (code - zero) * scale, with the zero and the scale of its block."""

    codes: Tensor
    """[N, blocks, bytes] of uint8. A byte holds codes of 2, 4 or 8 bits, from its lowest bits up."""
    bits: int
    zeros: Tensor
    scales: Tensor
    """Like the zeros, [N, blocks] in any float type."""
    length: int
    """The columns. The codes beyond them only fill the last block."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.length

    def widen(self, rows: slice) -> Tensor:
        values = unpack(self.codes[rows], self.bits).astype(FLOAT64)
        values -= self.zeros[rows, :, None].astype(FLOAT64)
        values *= self.scales[rows, :, None].astype(FLOAT64)
        return values.reshape(len(values), values.shape[1] * values.shape[2])[:, : self.length]

    def offsets(self) -> Tensor:
        products = self.scales.astype(FLOAT32) * self.zeros.astype(FLOAT32, copy=False)
        return np.asarray(np.abs(products, out=products).max(1, initial=0), FLOAT64)


def unpack(packed: Tensor, bits: int) -> Tensor:
    """The codes in the bytes along the last axis, each in a byte of its own."""
    return _codes_in_byte(bits).take(packed).view(np.uint8)


@cache
def _codes_in_byte(bits: int) -> Tensor:
    """Those of one byte are joined into a word, since NumPy looks a word up faster than a row."""
    codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (2**bits - 1)
    return codes.astype(np.uint8).view(f"u{8 // bits}").reshape(256)
