"""The search for faults that show only when the optimiser is on."""
