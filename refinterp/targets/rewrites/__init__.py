"""Rewrites that make a model digestible for an old importer, and keep its meaning.

They keep the order of the inputs and of the outputs. They never fill in a default or normalise an index merely to help
the importer, because that would hide its bugs.
"""
