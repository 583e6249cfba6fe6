"""Real models for the slow tests, fetched on first use, and inputs like those that the speech models see in use."""

import numpy as np

from scripts.fetch_models import MAKERS
from scripts.fetch_models import fetch as real_model

__all__ = ["NAMES", "kokoro_inputs", "piper_inputs", "real_model"]

NAMES = tuple(name for name in MAKERS if name != "smollm2-fp32")  # its int4 form has the same inputs


def piper_inputs():
    """Two words as piper frames it: a start mark, a pad after each phoneme, an end mark, and its default scales."""
    phonemes = [20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17]
    ids = [1, 0, *(token for phoneme in phonemes for token in (phoneme, 0)), 2]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0.667, 1.0, 0.8], np.float32),
    }


def kokoro_inputs(seed=0):
    """Sixteen tokens: two words between two pads. The style is small seeded noise, in place of a voice file."""
    ids = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]
    return {
        "input_ids": np.array([ids], np.int64),
        "style": np.random.default_rng(seed).normal(0, 0.15, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
