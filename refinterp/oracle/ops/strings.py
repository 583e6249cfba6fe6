"""Operators on text."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from refinterp.errors import InvalidNode, UnsupportedOperator
from refinterp.model import work
from refinterp.model.dtypes import STRING
from refinterp.model.limits import ELEMENTS, require_size
from refinterp.model.values import Tensor
from refinterp.oracle import kernels as k
from refinterp.oracle.allowances.rules import exact
from refinterp.oracle.allowances.sums import sum_of_terms
from refinterp.oracle.context import Context, Reading
from refinterp.oracle.ops.broadcasting import require_broadcast
from refinterp.oracle.registry import operator


@operator("StringConcat", versions=(20,), allowance=exact)
def string_concat(x: Tensor, y: Tensor) -> Tensor:
    require_broadcast(x, y)
    joined = np.asarray(np.add(x.astype(STRING), y.astype(STRING)), STRING)
    ELEMENTS.require(sum(map(len, joined.flat)), "the length of its text")
    return joined


EMPTY_STRING = Reading(
    "StringSplit",
    "How many substrings does a delimiter split an empty string into?",
    default="one, which is empty",
    alternative="none",
)


@operator("StringSplit", versions=(20,), allowance=exact)
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1, ctx: Context) -> tuple[Tensor, Tensor]:
    def parts(text: str) -> list[str]:
        if not delimiter:
            return text.strip().split(None, maxsplit)
        return [] if not text and ctx.takes(EMPTY_STRING) else text.split(delimiter, maxsplit)

    rows = [parts(text) for text in x.ravel().tolist()]
    width = max(map(len, rows), default=0)
    require_size((x.size, width))
    padded = np.array([row + [""] * (width - len(row)) for row in rows], STRING)
    return padded.reshape(*x.shape, width), np.array([len(row) for row in rows], np.int64).reshape(x.shape)


FULL_CASE_MAPPING = Reading(
    "StringNormalizer",
    "Does a change of case look beyond one character, as in ß to SS or a final sigma?",
    default="no: each character maps to one character",
    alternative="yes: Unicode's full case mapping",
)
_CASE_CHANGES: dict[str, Callable[[str], str]] = {"LOWER": str.lower, "UPPER": str.upper, "NONE": str}
_OWN_CASE_RULES = ("tr", "az", "lt")


def _change_case(text: str, action: str, ctx: Context) -> str:
    change = _CASE_CHANGES[action]
    simple = "".join(changed if len(changed := change(letter)) == 1 else letter for letter in text)
    return change(text) if simple != change(text) and ctx.takes(FULL_CASE_MAPPING) else simple


@operator("StringNormalizer", versions=(10,), allowance=exact)
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    stopwords: Sequence[str] = (),
    locale: str = "en_US",
    ctx: Context,
) -> Tensor:
    if x.ndim == 0 or x.shape[:-1] not in ((), (1,)) or case_change_action not in _CASE_CHANGES:
        raise InvalidNode(f"{case_change_action!r} on shape {list(x.shape)} is not defined")
    if locale.lower().startswith(_OWN_CASE_RULES):
        raise UnsupportedOperator(f"the oracle does not know the case rules of the locale {locale!r}")
    fold = "NONE" if is_case_sensitive else "LOWER"
    dropped = {_change_case(word, fold, ctx) for word in stopwords}
    kept = [word for word in x.ravel().tolist() if _change_case(word, fold, ctx) not in dropped]
    words = [_change_case(word, case_change_action, ctx) for word in kept] or [""]
    return np.array(words, STRING).reshape(*x.shape[:-1], -1)


@operator("RegexFullMatch", versions=(20,), allowance=exact)
def regex_full_match(x: Tensor, *, pattern: str = "") -> Tensor:
    """RE2 is the spec's syntax, and it matches in linear time whatever pattern a model holds."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        regex = re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidNode(f"the pattern {pattern!r} is not valid RE2") from error
    return np.array([regex.fullmatch(text) is not None for text in x.ravel().tolist()], bool).reshape(x.shape)


def _pool_ngrams(pool: Sequence[Hashable], starts: Sequence[int]) -> Iterator[tuple[Hashable, ...]]:
    for n, (start, end) in enumerate(pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % n:
            raise InvalidNode(f"ngram_counts {list(starts)} don't fit a pool of {len(pool)}")
        yield from (tuple(pool[at : at + n]) for at in range(start, end, n))


def _count_ngrams(tokens: list[Any], lengths: range, max_skip: int) -> Counter[tuple[Hashable, ...]]:
    found: Counter[tuple[Hashable, ...]] = Counter()
    for n in lengths[: len(tokens)]:
        for stride in range(1, 2 if n == 1 else min(max_skip + 2, len(tokens))):  # a single token has nothing to skip
            work.spend(4 * work.NUMPY_ELEMENT * n * len(tokens))
            found.update(zip(*(tokens[i * stride :] for i in range(n)), strict=False))
    return found


@operator("TfIdfVectorizer", versions=(9,), allowance=sum_of_terms(lambda _: 2, lambda step: np.abs(step.result)))
@work.metered()
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    if mode not in ("TF", "IDF", "TFIDF") or x.ndim not in (1, 2):
        raise InvalidNode(f"mode {mode!r} on shape {list(x.shape)} is not defined")
    if not 1 <= min_gram_length <= max_gram_length or min(max_skip_count, *ngram_indexes) < 0:
        raise InvalidNode("its n-gram lengths, skip count or indexes are out of range")
    columns = dict(zip(_pool_ngrams(pool_strings or pool_int64s, ngram_counts), ngram_indexes, strict=True))
    rows, width = np.atleast_2d(x), max(ngram_indexes) + 1
    require_size((len(rows), width))
    counts, scales = np.zeros((len(rows), width)), np.ones(width)
    for row, tokens in zip(counts, rows.tolist(), strict=True):
        found = _count_ngrams(tokens, range(min_gram_length, max_gram_length + 1), max_skip_count)
        for ngram in found.keys() & columns.keys():
            row[columns[ngram]] += found[ngram]
    if weights and mode != "TF":
        scales[list(ngram_indexes)] = weights
    return k.mul(np.minimum(counts, 1) if mode == "IDF" else counts, scales).reshape(*x.shape[:-1], width)
