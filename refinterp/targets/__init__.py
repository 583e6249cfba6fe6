"""Starts workers, and builds their environments."""
