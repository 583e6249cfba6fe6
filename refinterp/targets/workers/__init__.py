"""The processes in which frameworks run."""
