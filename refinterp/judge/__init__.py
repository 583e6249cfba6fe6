"""A trace and the oracle in, judgements out. The judge never runs a target, and never prints."""
