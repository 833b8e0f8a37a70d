"""Ranking edges: a graph whose nodes are the edges of one timed relation."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.events import Events
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.nodes import as_numpy, locate
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.times import format_moment, parse_moment
from ocgnn_scale.system import memory

if TYPE_CHECKING:
    import pyarrow as pa

Positions = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EdgeGraph(Graph):
    """Its nodes are the edges of `ranked`, with their ids and labels. It has no links and no features.

    A *position* counts the edges in the order of their table, and a *place* in order of time. A model
    computes their columns a block at a time, so that those are never held for all edges.
    """

    whole: Graph
    """The graph that the edges belong to."""
    ranked: Events
    order: Positions | None
    """The place of each position. None where the table is in order of time."""

    @classmethod
    def of(cls, whole: Graph, ranked: Events) -> "EdgeGraph":
        rows, order, y, ids = ranked.row_numbers, None, ranked.y, ranked.ids
        if rows is not None and (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows)
            y, ids = None if y is None else y[order], None if ids is None else ids.take(order)
        return cls(
            memory.allocate(len(ranked) + 1, np.int64),
            np.empty(0, np.int32),
            np.empty((len(ranked), 0), np.float32),
            y=y,
            ids=ids,
            directed=whole.directed,
            class_names=ranked.class_names,
            encoding=whole.encoding,
            notes=whole.notes,
            new_categories=whole.new_categories,
            until=whole.until,
            in_steps=whole.in_steps,
            whole=whole,
            ranked=ranked,
            order=order,
        )

    @property
    def key(self) -> RelationKey:
        return self.ranked.key

    @cached_property
    def pairs(self) -> tuple[NDArray[np.int32], int]:
        """The `number_pairs` of the edges' ends, by place."""
        from ocgnn_scale.graph.pairs import number_pairs  # only now, as Numba is slow to import

        return number_pairs(self.ranked.sources, self.ranked.targets, both_ways=self.key[0] == self.key[2])

    def places(self, positions: Any) -> Positions:
        """Where these edges are in `ranked`."""
        chosen: Positions = np.asarray(positions, np.int64)
        return chosen if self.order is None else self.order[chosen]

    def positions(self, places: Positions) -> Positions:
        """The inverse of `places`."""
        return places if self.order is None else self._inverse[places]

    def times(self, positions: Any) -> NDArray[np.float64]:
        return self.ranked.times[self.places(positions)]

    def split_at(self, positions: Positions, moment: float) -> tuple[Positions, Positions]:
        """Of rising positions, those before a moment and the others. They may be views."""
        first = self.ranked.times.searchsorted(moment)
        if self.order is None:
            count = positions.searchsorted(first)
            return positions[:count], positions[count:]
        is_earlier = (self.order < first)[positions]
        return positions[is_earlier], positions[~is_earlier]

    def since(self, moment: Any) -> Positions:
        """The positions of the edges at or after a moment, rising. It is an error if there is none."""
        times, in_steps = self.ranked.times, self.ranked.in_steps
        first = int(times.searchsorted(parse_moment(moment, in_steps, "since")))
        if first == len(times):
            raise InputError(
                f"since is {str(moment)!r}, but the last edge is from {format_moment(times[-1], in_steps)}; "
                "give an earlier time"
            )
        return np.arange(first, len(times)) if self.order is None else np.flatnonzero(self.order >= first)

    def chosen(self, edges: Any, since: Any) -> Positions | None:
        """The positions of some ids, of the edges since a moment, or of the ids since then. None is all."""
        if since is None:
            return None if edges is None else self.locate(edges)
        if edges is None:
            return self.since(since)
        positions = self.locate(edges)
        return positions[self.times(positions) >= parse_moment(since, self.ranked.in_steps, "since")]

    def end_names(self, positions: Any, side: int) -> NDArray[Any]:
        """The ids of these edges' sources (side 0) or targets (side 1)."""
        ends = (self.ranked.sources, self.ranked.targets)[side][self.places(positions)]
        ids = self.end_ids(side)
        return ends.astype(np.int64) if ids is None else np.asarray(ids.take(ends))

    def end_ids(self, side: int) -> "pa.Array | None":
        """The ids of all nodes of the sources' or the targets' type."""
        return self.whole.types[self.key[2 * side]].ids

    def locate(self, nodes: Any, *, strict: bool = True) -> Positions:
        """Positions of a boolean mask or of ids. Without ids in its table, an edge has its row's number."""
        is_mask = as_numpy(nodes, "the edges").dtype.kind == "b" if hasattr(nodes, "__len__") else False
        if is_mask:
            return locate(nodes, self.num_nodes, self.ids, strict)
        nodes, rows = as_numpy(nodes, "the edges").reshape(-1), self._rows
        if self.ids is not None or rows is None:
            positions = locate(nodes, self.num_nodes, self.ids, strict=False)
        else:
            numbers = locate(nodes, int(rows[-1]) + 1, None, strict=False)
            positions = rows.searchsorted(numbers)
            positions[rows[positions] != numbers] = -1
        if strict and len(unknown := np.flatnonzero(positions < 0)):
            hint = "an edge's id is the number of its row in the table, from 0"
            if self.ids is not None:
                hint = f"edges are ranked, and their ids look like {self.ids[0].as_py()!r}"
            more = f", nor are {len(unknown) - 1:,} more" * (len(unknown) > 1)
            raise InputError(f"edge {nodes[unknown[:1]].tolist()[0]!r} is not in the graph{more}; {hint}")
        return positions

    def names(self, positions: Any) -> NDArray[Any]:
        """The ids of these positions: the table's own, or else the numbers of their rows."""
        if self.ids is not None:
            return super().names(positions)
        chosen: Positions = np.asarray(positions, np.int64)
        return chosen if self._rows is None else self._rows[chosen]

    def describe(self) -> str:
        first, last = (format_moment(time, self.ranked.in_steps) for time in self.ranked.times[[0, -1]])
        relation = f" of {self.key[1]!r}" * self.whole.is_typed
        return f"{self.num_nodes:,} edges{relation} are ranked, from {first} to {last}"

    def __repr__(self) -> str:
        return f"EdgeGraph(relation={self.key}, edges={self.num_nodes:,})"

    @cached_property
    def _rows(self) -> Positions | None:
        """The row number of each position, unless that is the position itself."""
        rows = self.ranked.row_numbers
        if rows is None or rows.max() == len(rows) - 1:
            return None
        return rows if self.order is None else rows[self.order]

    @cached_property
    def _inverse(self) -> Positions:
        inverse = memory.allocate(self.num_nodes, np.int64)
        inverse[self.order] = np.arange(self.num_nodes)
        return inverse


def for_entity(graph: Graph, entity: str | None) -> Graph:
    """The graph whose nodes are what `entity` names: a node type, or the edges of a relation.

    Unset, it is the entity that the graph was read for.
    """
    entity = entity or (graph.encoding or {}).get("ranked") or None
    if isinstance(graph, EdgeGraph) and entity in (None, graph.key[1]):
        return graph
    if not graph.names_relation(entity):
        return graph.with_entity(entity)
    named = [events for events in graph.events if events.key[1] == entity or not graph.is_typed]
    if len(named) > 1:
        kinds = " and ".join(f"from {events.key[0]} to {events.key[2]}" for events in named)
        raise InputError(f"the entity {entity!r} names the relations {kinds}; give each a name of its own")
    if not named or not len(named[0]):
        raise InputError(
            f"the entity is {entity!r}, but none of those edges has a time, and an edge is judged by what "
            "came before it; give them a column of dates, or a column 'step' that numbers them in order"
        )
    return EdgeGraph.of(graph, named[0])


def of_edges(sentence: str) -> str:
    """A sentence that was written for nodes, where edges are ranked. It must quote no user's text."""
    return sentence.replace("node", "edge")
