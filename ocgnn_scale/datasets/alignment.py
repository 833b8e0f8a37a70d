"""The caller's graph beside the same graph as of some moment, in which some nodes do not exist."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.nodes import as_numpy


@dataclass(frozen=True)
class Alignment:
    """Masks and results follow the nodes of `given`, though `seen` is what is computed on."""

    given: Graph
    seen: Graph

    @cached_property
    def positions(self) -> NDArray[np.int64] | None:
        """Where each seen node is among the given ones, or -1. None if nothing needs to move."""
        ids = self.seen.ids
        if isinstance(self.seen, EdgeGraph) or ids is None or ids is self.given.ids:
            return None
        given = self.given.with_entity(self.seen.node_type)
        return None if given.ids is not None and ids.equals(given.ids) else given.locate(ids, strict=False)

    def nodes(self, nodes: Any) -> Any:
        """A mask over the given nodes as one over the seen ones. Ids stay as they are."""
        if self.positions is None or not (hasattr(nodes, "__len__") and len(nodes)):
            return nodes
        if as_numpy(nodes, "the nodes").dtype != bool:
            return nodes
        return np.isin(self.positions, self.given.with_entity(self.seen.node_type).locate(nodes))

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """A row for each given node. One that does not exist gets NaN, false, or the class -1."""
        if self.positions is None:
            return values
        shape = (self.given.types[self.seen.node_type].num_nodes, *values.shape[1:])
        found = np.full(shape, {"f": np.nan, "i": -1}.get(values.dtype.kind, 0), values.dtype)
        found[self.positions[self.positions >= 0]] = values[self.positions >= 0]
        return found
