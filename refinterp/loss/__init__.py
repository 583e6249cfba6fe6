"""Which nodes lose the accuracy in a lower precision, and which to keep. Start at `api.py`."""
