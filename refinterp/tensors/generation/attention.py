"""What the inputs of the attention operators hold, and the sizes that they need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from refinterp.model.graph import Node
from refinterp.tensors.generation.survey import Survey, Use, attribute

MICROSOFT = "com.microsoft"
_HEAD_SIZE = 16
"""The least that GroupQueryAttention takes with a rotary embedding."""
_TABLE_ROWS = 64


class Count(Enum):
    """An integer input that counts tokens."""

    HELD = "the number of tokens in the cache"
    NEW = "the number of new tokens"
    TOTAL = "the number of all tokens"
    LAST = "the index of the last token"
    ENDS = "the ends of the rows"
    """For each row the total, and then perhaps for each row its start."""


@dataclass(frozen=True)
class Slots:
    tokens: tuple[int, ...] = ()
    """The inputs with a row for each new token. The first that a node has says how many keys are new."""
    pasts: Mapping[int, int] = field(default_factory=dict)
    """The caches, each with the output that extends it."""
    masks: tuple[int, ...] = ()
    """Of rank 2 and more, with a column for each token."""
    biases: tuple[int, ...] = ()
    """The same, but added to the scores."""
    counts: Mapping[int, Count] = field(default_factory=dict)
    """Of rank 0 or 1."""
    positions: tuple[int, ...] = ()
    tables: tuple[int, ...] = ()
    """With a row for each position."""


_SLOTS = {
    ("", "Attention"): Slots((1, 0, 2), {4: 1, 5: 2}, biases=(3,), counts={6: Count.TOTAL}),
    ("", "TensorScatter"): Slots((1,), {0: 0}, counts={2: Count.HELD}),
    (MICROSOFT, "Attention"): Slots((0,), {4: 1}, (3,), (5,), {3: Count.ENDS, 6: Count.HELD}),
    (MICROSOFT, "QAttention"): Slots((0,), {8: 1}, (5,), counts={5: Count.ENDS}),
    (MICROSOFT, "MultiHeadAttention"): Slots((1, 0, 2), {6: 1, 7: 2}, (4,), (5,), {4: Count.ENDS, 8: Count.HELD}),
    (MICROSOFT, "GroupQueryAttention"): Slots(
        (0, 1, 2), {3: 1, 4: 2}, (), (10,), {5: Count.LAST, 6: Count.TOTAL, 16: Count.NEW}, (9,), (7, 8)
    ),
    (MICROSOFT, "RotaryEmbedding"): Slots((0,), counts={1: Count.HELD}, positions=(1,), tables=(2, 3)),
    (MICROSOFT, "EmbedLayerNormalization"): Slots((0,), masks=(7,), positions=(8,), tables=(3,)),
    (MICROSOFT, "QEmbedLayerNormalization"): Slots((0,), masks=(7,), tables=(3,)),
}
_NONE = Slots()


def slots_of(node: Node) -> Slots:
    return _SLOTS.get((node.domain, node.op_type), _NONE)


def named(node: Node, slots: tuple[int, ...] | Mapping[int, int]) -> list[str]:
    """The tensors that the node has in these slots."""
    return [node.inputs[slot] for slot in slots if slot < len(node.inputs) and node.inputs[slot]]


def token_axis(node: Node, rank: int) -> int:
    """Heads come before tokens where they have an axis. A packed input of rank 5 has its tokens first."""
    if node.op_type == "TensorScatter":
        return int(attribute(node, "axis", -2)) % max(rank, 1)
    return 2 if rank == 4 else 1


def new_keys(survey: Survey, node: Node) -> int | None:
    """How many tokens the node takes besides those in its cache."""
    for name in named(node, slots_of(node).tokens):
        return survey.size(name, token_axis(node, len(survey.shape(name))))
    return None


def table_rows(survey: Survey, node: Node) -> int | None:
    """How many positions the node can tell apart."""
    return next((survey.size(name, 0) for name in named(node, slots_of(node).tables)), None)


def needed_sizes(survey: Survey, use: Use, rank: int) -> dict[int, int | None]:
    """The sizes, by axis, that agree with the node's heads and its other inputs."""
    node, slot, slots = use.node, use.slot, slots_of(use.node)
    if slots is _NONE or node.op_type == "TensorScatter":
        return {}
    if "Embed" in node.op_type:
        return {0: _TABLE_ROWS} if slot in slots.tables else {}
    heads, kv_heads, head = _heads(survey, node)
    if slot in slots.pasts:
        is_value = slot != min(slots.pasts)
        head = (_value_head(survey, node, kv_heads) if is_value else None) or head
        packing = 2 if attribute(node, "kv_cache_bit_width", 0) == 4 else 1
        return {-5: 2, -3: kv_heads, -1: head // packing}
    if slot in slots.tables:
        return {0: _TABLE_ROWS, 1: head // 2}
    if slot in slots.tokens and _is_projecting(node):
        return {-1: survey.size(node.inputs[1], 0)}
    if slot in slots.tokens and rank == 3 and heads and kv_heads:
        widths = [heads if named(node, (1,)) else heads + 2 * kv_heads, kv_heads, kv_heads]
        return {-1: widths[slot] * head}
    if slot in slots.tokens and rank == 4:
        return {1: kv_heads if slot else heads, -1: head}
    if slot in (*slots.masks, *slots.biases) and rank > 1:
        return {-3: 1 if rank == 4 else None, -1: None if named(node, slots.pasts) else new_keys(survey, node)}
    return {}


def _is_projecting(node: Node) -> bool:
    """Whether the node makes its queries, keys and values itself."""
    return node.domain == MICROSOFT and node.op_type in ("Attention", "QAttention") and len(node.inputs) > 1


def _heads(survey: Survey, node: Node) -> tuple[int | None, int | None, int]:
    """The number of query heads, the number of key heads, and the size of a head."""
    query, key = (*node.inputs, "", "")[:2]
    pasts, is_split = named(node, slots_of(node).pasts), len(survey.shape(query)) == 4
    heads = attribute(node, "num_heads", 0) or attribute(node, "q_num_heads", 0) or None
    kv_heads = attribute(node, "kv_num_heads", 0) or heads
    if is_split:
        kv_heads = kv_heads or next(filter(None, (survey.size(name, 1) for name in (key, *pasts, query))), 2)
        heads = heads or survey.size(query, 1) or kv_heads
    sizes = [survey.size(name, -1) for name in (query, key) if is_split]
    if heads and kv_heads and _is_projecting(node):
        sizes.append((survey.size(key, -1) or 0) // (3 * heads))
    elif heads and kv_heads and not is_split:
        sizes.append((survey.size(query, -1) or 0) // (heads if key else heads + 2 * kv_heads))
        sizes.append((survey.size(key, -1) or 0) // kv_heads if len(survey.shape(key)) == 3 else None)
    sizes += [survey.size(name, -1) for name in pasts[:1]]
    sizes += [2 * (survey.size(name, 1) or 0) for name in named(node, slots_of(node).tables)]
    return heads, kv_heads, next(filter(None, sizes), _HEAD_SIZE)


def _value_head(survey: Survey, node: Node, kv_heads: int | None) -> int | None:
    for name in named(node, (2,)):
        width = survey.size(name, -1) or 0
        return width if len(survey.shape(name)) == 4 else width // (kv_heads or 1)
    return None
