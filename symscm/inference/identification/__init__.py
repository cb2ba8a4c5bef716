"""Whether snapshots can reveal a causal effect."""
