"""Tensor files, and the values that a model is fed: given, or generated."""
