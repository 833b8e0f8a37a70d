"""The generations of the columns of behaviour that tables give. Each adds columns to the one before.

A checkpoint holds no table encoding, so the tables of a resumed run are encoded afresh. Leaving out the
columns that have been added since gives the very features that the run began with.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ocgnn_scale.graph.graph import Graph

LATEST = 2
"""The generation that a new encoding gets, where the edges have dates. A saved one keeps its own."""

_PLAIN_ROWS = 2_000_000  # under the first generation, a longer plain table got no such columns


def generation_of(encoding: dict[str, Any] | None) -> int:
    whole = encoding or {}
    parts = [whole, *(part for _, part in whole.get("relations", ()))]
    return max(int(part.get("behavior", 0)) for part in parts)


def in_first_generation(graph: Graph) -> Graph:
    """The graph as a release that knew only the first generation would have read it."""
    if graph.encoding is None or generation_of(graph.encoding) <= 1:
        return graph
    rows = 0 if graph.row_counts is None else graph.row_counts[:, 0].sum(dtype=np.float64)
    generation = int(graph.is_typed or rows <= _PLAIN_ROWS)

    def is_kept(encoder: dict[str, Any]) -> bool:
        return bool(encoder.get("generation", 0) <= generation)

    def earlier(part: dict[str, Any]) -> dict[str, Any]:
        kept = [one | {"is_signal": False} if "is_signal" in one else one for one in part["encoders"]]
        part = part | {"encoders": list(filter(is_kept, kept)), "behavior": min(part["behavior"], generation)}
        if "types" in part:
            part["types"] = {name: earlier(one) for name, one in part["types"].items()}
            part["relations"] = [[key, earlier(one)] for key, one in part["relations"]]
        return part

    whole, types = graph.encoding, {}
    for name, nodes in graph.types.items():
        encoders = whole.get("types", {}).get(name, whole)["encoders"]
        added, names = {one["name"] for one in encoders if not is_kept(one)}, nodes.feature_names or ()
        kept = [at for at, feature in enumerate(names) if feature not in added]
        x = nodes.x.take(kept, axis=1) if added else nodes.x
        types[name] = replace(nodes, x=x, feature_names=tuple(names[at] for at in kept) if added else names)
    return replace(types.pop(graph.node_type), other_types=types, encoding=earlier(whole))
