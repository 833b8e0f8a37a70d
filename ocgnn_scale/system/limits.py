"""Bounds past which input is refused at once, before it can exhaust the machine. See docs/limits.md."""

MAX_FEATURES = 65_536
"""Feature columns of a graph."""

MAX_DEPTH = 8
"""Layers of an encoder."""

MAX_WIDTH = 8_192
"""Units of a hidden layer or of the embedding."""

MAX_FANOUT = 1_024
"""Neighbours sampled for a node. Drawing k of them takes k² steps; -1 takes all in linear time."""

MAX_NODE_COLUMNS = 4_096
"""Columns of a node table. Wider features belong in one column of vectors, or in an array file."""

MAX_EDGE_COLUMNS = 256
"""Columns of an edge table. Each becomes up to 16 features of every node."""

MAX_LINE_BYTES = 2_000_000
"""One row of a text table."""

MAX_UNPACK_RATIO = 200
"""How many times its own size an archive or a compressed table may unpack to. Real tables reach 5 to 50."""

UNPACK_ALLOWANCE = 128 << 20
"""Bytes that any archive may unpack to, whatever its size."""

MAX_NODE_CATEGORIES = 256
"""Values of a node column that are told apart. Rarer values are not refused: they share one feature."""

MAX_EDGE_CATEGORIES = 8
"""Values of an edge column whose share among a node's edges becomes a feature."""

MAX_CLASSES = 10_000
"""Different values in the label column of a table."""

MAX_NODES = 2**31 - 1
"""Nodes of a graph, so that a neighbour takes four bytes. Edges are counted in 64 bits."""

MAX_TYPES = 32
"""Node types of a graph."""

MAX_RELATIONS = 64
"""Relations of a graph. Each direction of one takes 8 bytes for every node that it leads to, and weights."""

MAX_UNSEEN_NODES = 10_000_000
"""Nodes that have no edge, feature row or label, and exist only because a larger id does."""
