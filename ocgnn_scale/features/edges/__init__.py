"""The columns of an edge: its own, and what was known before it of its two ends and of the pair."""
