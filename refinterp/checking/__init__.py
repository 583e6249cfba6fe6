"""Segments, the judge, shrinking and findings."""
