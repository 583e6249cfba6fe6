"""The graph: loading, validating, cutting and saving it."""
