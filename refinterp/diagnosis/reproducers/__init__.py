"""Folders that show one fault to the maintainers of a framework."""
