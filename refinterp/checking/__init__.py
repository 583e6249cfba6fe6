"""The one pipeline, with a module for each step. `pipeline.py` and `examination.py` give their order."""
