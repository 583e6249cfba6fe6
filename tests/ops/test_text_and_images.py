"""Strings and ImageDecoder."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from refinterp.errors import InvalidNode, LimitExceeded, UnsupportedOperator
from tests.models import evaluate, single_node
from tests.ops.statuses import verdicts


def text(*words):
    return np.array(words, object)


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"delimiter": ",,", "maxsplit": 1}, {"maxsplit": 1}])
def test_string_split_agrees_with_onnxruntime(options):
    x = text("a,b,,c", "", " x  y z", ",", "é, ü")
    assert verdicts(*single_node("StringSplit", x, opset=20, outputs=2, **options)) == {"right"}


def test_text_counts_towards_the_size_limit(monkeypatch):
    monkeypatch.setenv("REFINTERP_MAX_ELEMENTS", "5000")
    with pytest.raises(LimitExceeded, match="length of its text"):
        evaluate("StringConcat", text("a" * 3000), text("b" * 3000), opset=20)


def test_both_case_mappings_pass():
    model, feeds = single_node("StringNormalizer", text("Maße", "THE"), case_change_action="UPPER", stopwords=["the"])
    results = [verdicts(model, feeds, {"y0": text(word)}) for word in ("MAßE", "MASSE", "Maße")]
    assert results == [{"right"}, {"right"}, {"wrong"}]


def test_locale_with_its_own_case_rules_is_refused():
    with pytest.raises(UnsupportedOperator, match="tr_TR"):
        evaluate("StringNormalizer", text("I"), case_change_action="LOWER", locale="tr_TR")


@pytest.mark.parametrize(
    ("pattern", "words", "expected"),
    [
        (r"\pL+", ["été", "a1"], [True, False]),
        (r"[[:digit:]]\d", ["12", "1٢"], [True, False]),
        ("(a+)+", ["a" * 200 + "b"], [False]),  # backtracking would never finish
    ],
)
def test_regex_is_re2(pattern, words, expected):
    assert evaluate("RegexFullMatch", text(*words), pattern=pattern, opset=20).tolist() == expected


def test_backreference_is_not_re2():
    with pytest.raises(InvalidNode, match="not valid RE2"):
        evaluate("RegexFullMatch", text("aa"), pattern=r"(a)\1", opset=20)


@given(st.integers(0, 99), st.sampled_from(["TF", "IDF", "TFIDF"]), st.integers(1, 3), st.integers(0, 3))
def test_tf_idf_agrees_with_onnxruntime(seed, mode, shortest, skips):
    model, feeds = single_node(
        "TfIdfVectorizer",
        np.random.default_rng(seed).integers(0, 3, (2, 12)),
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=3,
        max_skip_count=skips,
        pool_int64s=[0, 2, 0, 1, 2, 2, 1, 0, 1],
        ngram_counts=[0, 2, 6],
        ngram_indexes=range(5),
        weights=[0.1, 0.7, 1.3, 2.0, 0.9],
    )
    assert verdicts(model, feeds) == {"right"}


def test_tf_idf_weights_follow_the_pool():
    options = {"mode": "TFIDF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
    y = evaluate(
        "TfIdfVectorizer",
        text("a", "a", "b"),
        pool_strings=["a", "b"],
        ngram_indexes=[1, 0],
        weights=[3.0, 5.0],
        **options,
    )
    assert y.tolist() == [5, 6]


PIXELS = np.random.default_rng(0).integers(50, 200, (8, 6, 3), np.uint8)


def encoded(format_, pixels=PIXELS):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, format_)
    return np.frombuffer(stream.getvalue(), np.uint8)


@pytest.mark.parametrize("stream", [encoded("PNG")[:60], encoded("GIF"), np.empty(0, np.uint8)])
def test_broken_or_unlisted_image_is_empty(stream):
    assert evaluate("ImageDecoder", stream, opset=20).size == 0


def test_deep_image_is_scaled_to_8_bits():
    stream = encoded("PNG", np.array([[0, 257 * 100, 65535]], np.uint16))
    assert evaluate("ImageDecoder", stream, pixel_format="Grayscale", opset=20).tolist() == [[[0], [100], [255]]]


@pytest.mark.parametrize(
    ("format_", "levels", "status"),
    [("PNG", 0, "right"), ("PNG", 1, "wrong"), ("JPEG", 2, "right"), ("JPEG", 9, "wrong")],
)
def test_only_lossy_formats_may_differ(format_, levels, status):
    stream = encoded(format_)
    pixels = np.asarray(Image.open(io.BytesIO(stream.tobytes())))
    assert verdicts(*single_node("ImageDecoder", stream, opset=20), {"y0": pixels + levels}) == {status}
