"""Text that is safe to show. Names come from untrusted models, and messages quote them."""

import re
from collections.abc import Sequence
from decimal import Decimal

NAME_LIMIT = 60
_LONG_WORD = re.compile(r"\S{301,}")


def printable(text: str, limit: int = 2000) -> str:
    """One line of at most `limit` characters, with control, bidi and invisible characters written as escapes.

    What remains is also legal in XML 1.0, and can be encoded as UTF-8.
    """
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return _clip(_LONG_WORD.sub(lambda word: _clip(word[0], NAME_LIMIT), text), limit)


def printable_lines(text: str, limit: int = 12) -> list[str]:
    """The first lines of a message that may have several."""
    lines = text.strip().split("\n")
    return [printable(line) for line in lines[:limit]] + ["..."] * (len(lines) > limit)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The rows of a table as lines."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _clip(text: str, limit: int) -> str:
    """Cuts out the middle, because the names in a graph share their beginnings and differ at their ends."""
    if len(text) <= limit:
        return text
    head = (limit - 3) // 2
    return f"{text[:head]}...{text[len(text) - (limit - 3 - head) :]}"


def attribute_text(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(attribute_text, value[:8]))}{',...' * (len(value) > 8)}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value) if isinstance(value, int | str) else "..."


def percent(fraction: float) -> str:
    """With two digits."""
    return f"{fraction:.1e}" if 0 < fraction < 1e-8 else f"{Decimal(f'{100 * fraction:.2g}'):f}%"
