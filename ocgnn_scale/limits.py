"""Bounds past which input is refused at once, before it can exhaust the machine. See docs/limits.md."""

MAX_FEATURES = 65_536
"""Feature columns of a graph."""

MAX_DEPTH = 8
"""Layers of an encoder."""

MAX_WIDTH = 8_192
"""Units of a hidden layer or of the embedding."""

MAX_FANOUT = 1_024
"""Neighbours sampled for a node. Drawing k of them takes k² steps; -1 takes all in linear time."""
