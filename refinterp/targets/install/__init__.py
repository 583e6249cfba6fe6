"""Finds or builds the Python environment of each framework."""
