"""Checks many things: in parallel, resumably, and against an earlier report."""
