"""Golden folders: writing the oracle's results down, and judging targets against them."""
