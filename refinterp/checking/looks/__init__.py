"""Looks beyond the first input set: the second look, and the search."""
