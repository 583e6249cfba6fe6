"""Code that runs in worker processes: a folder per framework, described by its `framework.toml`.

Nothing here imports the rest of refinterp, and what old frameworks load runs on Python 3.6.
"""
