"""Which rows of GroupQueryAttention's cache hold which tokens, before and after one step.

Each number here is one per sequence of the batch, as a column.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refinterp.errors import InvalidNode
from refinterp.model.limits import require_size
from refinterp.model.values import Tensor
from refinterp.oracle.allowances.stages import Stage, rearranged


def _rows(x: Tensor, indices: Tensor, valid: Tensor) -> Tensor:
    """The rows of each sequence at `indices`, and zeros where those are not valid."""
    require_size((*x.shape[:2], indices.shape[1], x.shape[3]))
    found = np.zeros((*x.shape[:2], indices.shape[1], x.shape[3]))
    sequences, rows = np.nonzero(valid)
    found[sequences, :, rows] = x[sequences, :, indices[sequences, rows]]
    return found


@dataclass(frozen=True)
class Layout:
    lengths: Tensor
    """The tokens so far, with this step's."""
    queries: Tensor
    """This step's tokens that are not padding."""
    appended: Tensor
    """As many as `queries`, or none if the step only reads the cache."""
    past_rows: int
    present_rows: int
    window: int = 0
    """Set if the cache drops tokens that have left the window."""

    def _resident(self, tokens: Tensor) -> Tensor:
        """How many of so many tokens the cache holds. A full one drops as many as it can at once."""
        block = self.past_rows - self.window + 1
        return tokens - block * np.maximum(-((self.past_rows - tokens) // block), 0) if self.window else tokens

    @cached_property
    def kept(self) -> Tensor:
        """The rows of the past that hold tokens."""
        return self._resident(self.lengths - self.appended)

    @cached_property
    def _count(self) -> Tensor:
        return np.asarray(self.kept + self.appended)

    @cached_property
    def _range(self) -> Tensor:
        return np.arange(self._count.max(initial=0))

    @property
    def is_key(self) -> Tensor:
        """For each row of `keys`, whether it holds a token."""
        return np.asarray(self._range < self._count)

    @property
    def key_positions(self) -> Tensor:
        return np.asarray(self._range + self.lengths - self._count)

    def query_positions(self, tokens: int) -> Tensor:
        return np.asarray(np.arange(tokens) + self.lengths - self.queries)

    def keys(self, past: Stage, new: Stage) -> Stage:
        """The cached tokens and then the new ones, for the queries to see. Works for values too."""
        is_old, rows = self._range < self.kept, np.broadcast_to(self._range, self.is_key.shape)
        return rearranged(
            lambda old, added: _rows(old, rows, is_old) + _rows(added, rows - self.kept, self.is_key & ~is_old),
            past,
            new,
        )

    @property
    def is_filled(self) -> Tensor:
        """For each row of `present`, whether it holds a token."""
        return np.asarray(np.arange(self.present_rows) < self._resident(self.lengths))

    def present(self, keys: Stage) -> Stage:
        rows = np.arange(self.present_rows) + self._count - self._resident(self.lengths)
        return rearranged(lambda x: _rows(x, rows, self.is_filled), keys)


def _per_sequence(name: str, numbers: Tensor, batch: int) -> Tensor:
    if numbers.size != batch or numbers.dtype.kind != "i":
        raise InvalidNode(f"{name} must hold {batch} integers, one for each sequence, but has {list(numbers.shape)}")
    return numbers.reshape(batch, 1).astype(np.int64)


def layout_of(
    seqlens_k: Tensor, total: int, counts: Tensor | None, new: Tensor, tokens: int, past_rows: int, window: int
) -> Layout:
    """`seqlens_k` is each sequence's last position. A past with room for `total` tokens keeps its size."""
    batch, appends = len(new), new.shape[2] > 0
    lengths = _per_sequence("seqlens_k", seqlens_k, batch) + 1
    if ((lengths < 1) | (lengths > total)).any() or (tokens > total and not window):
        raise InvalidNode(f"total_sequence_length is {total}, which must cover seqlens_k + 1 and the {tokens} queries")
    most = np.minimum(lengths, tokens)
    queries = most if counts is None else _per_sequence("query_seqlens", counts, batch)
    if ((queries < 0) | (queries > most)).any():
        raise InvalidNode("query_seqlens must lie between 0 and both the number of queries and seqlens_k + 1")
    if counts is None and batch > 1 and 1 < tokens < total and appends:
        raise InvalidNode("several tokens can follow a cache only in a batch of one, unless query_seqlens is given")
    if window > past_rows:
        raise InvalidNode(f"a cache of {past_rows} rows can't hold a window of {window}")
    present_rows = past_rows if window else max(past_rows, total)
    require_size((batch, present_rows))
    layout = Layout(lengths, queries, queries * appends, past_rows, present_rows, window)
    if (layout.kept > past_rows).any():
        raise InvalidNode(f"seqlens_k counts {layout.kept.max()} cached tokens, but the past has {past_rows} rows")
    return layout
