"""The graph that everything else works on."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.arrays import from_arrays, from_typed_arrays
from ocgnn_scale.graph.build import Collect, RawGraph, build_fields, in_memory
from ocgnn_scale.graph.events import Events
from ocgnn_scale.graph.invariants import check_adjacency, check_node_data, check_relations
from ocgnn_scale.graph.nodes import locate
from ocgnn_scale.graph.precision import BFLOAT16 as BFLOAT16
from ocgnn_scale.graph.precision import widen
from ocgnn_scale.graph.records import Records
from ocgnn_scale.graph.relation import STATISTICS, Relation, RelationKey
from ocgnn_scale.graph.rows import column_totals, row_sums
from ocgnn_scale.system import memory

if TYPE_CHECKING:
    import pyarrow as pa

# The fields that only the entity carries, and their values in the other types.
_OF_WHOLE_GRAPH: dict[str, Any] = {"notes": (), "events": (), "all_events": (), "in_steps": False}
_OF_WHOLE_GRAPH |= dict.fromkeys(("encoding", "records", "until", "window"))


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A graph in CSR form, with its node features. Make one with `Graph.from_edges` or `load_dataset`.

    Row v lists the nodes that v receives from, in rising order, without repeats and without v itself:
    every encoder adds a node's own term. The arrays may be read-only maps of a store.
    """

    indptr: NDArray[np.int64]
    """[N + 1] offsets into `indices`."""
    indices: NDArray[np.int32]
    """[E] int32 neighbours."""
    x: NDArray[Any]
    """[N, F] finite features in C order: float32, float16 or `BFLOAT16`. F may be 0."""
    weights: NDArray[np.float32] | None = None
    """[E] positive edge weights."""
    y: NDArray[np.int32] | None = None
    """[N] or [N, columns] labels; -1 is no label."""
    ids: "pa.Array | None" = None
    """[N] the user's own node ids, as text. Without them a node's id is its position."""
    directed: bool = False
    splits: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    """The data set's own "train", "valid" and "test" nodes, where it has them."""
    feature_names: tuple[str, ...] | None = None
    class_names: tuple[str, ...] | None = None
    """The text of each label, where labels came as text."""
    encoding: dict[str, Any] | None = None
    """How table columns became `x`, as JSON. A model keeps it, to read new tables in the same way."""
    notes: tuple[str, ...] = ()
    """What the reader took for what, for the summary."""
    row_counts: NDArray[np.float32] | None = None
    """[N, 2] the rows of the edge table out of and into each node, with the repeats that were merged."""
    unseen: NDArray[np.int32] | None = None
    """[N, 2] in a later export, how many of a node's columns hold what training never saw, and the first
    of those, counted over the node table's columns and then the edge table's categories."""
    new_categories: dict[str, dict[str, int]] = field(default_factory=dict)
    """In a later export, the values that training never saw and their rows, by column."""
    full_degrees: NDArray[np.int32] | None = None
    """[N] in a `neighborhood`, the degrees in the graph that it was cut from."""
    full_strengths: NDArray[np.float32] | None = None
    """[N] likewise for the strengths, where there are weights."""
    full_outgoing: NDArray[np.float32] | None = None
    """[N, 2] likewise for `outgoing`, where edges are directed."""
    full_relation_columns: NDArray[np.float32] | None = None
    """Likewise for `relation_columns`, where there are relations."""
    node_type: str = "node"
    """The type of the nodes that the fields above describe, and that a model ranks."""
    other_types: dict[str, "Graph"] = field(default_factory=dict)
    """The nodes of each further type, with their features, ids and labels, and the edges among them."""
    relations: tuple[Relation, ...] = ()
    """Every relation and direction, among all types. It is empty where the edges above are the only kind."""
    events: Sequence[Events] = ()
    """The edges of each relation that has times, one by one."""
    all_events: Sequence[Events] = ()
    """In a graph of arrays that was cut to a window, its events with those from before the window."""
    node_times: NDArray[np.float64] | None = None
    """[N] when each node appeared, such as a paper's year. A node without a time has -inf."""
    records: Records | None = None
    """The rows of its tables, where they have times. `as_of` builds the graph of another moment from them."""
    in_steps: bool = False
    """Whether its times are step numbers, and not seconds since 1970."""
    until: float | None = None
    """The moment that the graph was cut at, if one was given. Nothing at or after it was read."""
    window: float | None = None
    """How far back from there, or from its last edge, the graph was asked to read."""
    store: Path | None = field(default=None, init=False)
    """The store that this very graph was opened from. A graph derived from it has none, unless only
    its entity is another."""
    _checked: tuple[object, ...] = ()  # which adjacency arrays were checked, so that `replace` skips the pass

    def __post_init__(self) -> None:
        """The kernels check no bounds, so every graph is checked here, however it was made."""
        adjacency = (self.indptr, self.indices)
        if not (self._checked and all(map(operator.is_, self._checked, adjacency))):
            check_adjacency(*adjacency)
            object.__setattr__(self, "_checked", adjacency)
        check_node_data(self)
        if self.is_typed:
            check_relations(self)

    @staticmethod
    def from_edges(
        edge_index: Any,
        x: Any = None,
        *,
        y: Any = None,
        weights: Any = None,
        ids: Any = None,
        num_nodes: int | None = None,
        directed: bool = False,
        dtype: str | None = None,
        origin: str = "Graph.from_edges",
        **fields: Any,
    ) -> "Graph":
        """Build a graph from (source, target) pairs of positions, as [2, E] or [E, 2].

        Self loops are dropped, repeats merged, and edges mirrored unless `directed`. The arguments may come
        from NumPy, torch or pandas, and are never changed; a float32 `x` is shared and not copied.
        `dtype` is fp32, fp16 or bf16, `origin` is what errors name, and `fields` are further fields of the
        graph, such as `splits`.
        """
        raw = from_arrays(origin, edge_index, x, y=y, weights=weights, ids=ids, num_nodes=num_nodes, **fields)
        return build_graph(raw, directed=directed, dtype=dtype)

    @staticmethod
    def from_relations(
        nodes: Mapping[str, Any],
        edges: Mapping[RelationKey, Any],
        *,
        entity: str | None = None,
        directed: bool = False,
        dtype: str | None = None,
    ) -> "Graph":
        """Build a graph of several node types and relations. Each type numbers its own nodes from 0.

        `nodes` gives for a type its features, its number of nodes, or a dict of the arguments of `from_edges`
        (`x`, `y`, `ids`, ...). A type may be left out. `edges` gives for each (source type, name, target
        type) an edge index, or a pair of an edge index and weights. `entity` is the type to rank: by default
        the one with labels, else the first.
        """
        raw = from_typed_arrays("Graph.from_relations", nodes, edges)
        return build_graph(raw, directed=directed, dtype=dtype).with_entity(entity)

    @property
    def is_typed(self) -> bool:
        """Whether there is more than one node type or relation."""
        return bool(self.other_types or self.relations)

    @property
    def types(self) -> dict[str, "Graph"]:
        """The nodes of every type, the entity first."""
        return {self.node_type: self} | self.other_types

    def incoming(self, node_type: str) -> list[Relation]:
        """The relations along which the nodes of a type receive."""
        return [relation for relation in self.relations if relation.target == node_type]

    def opposite(self, relation: Relation) -> Relation:
        """The same edges in the other direction. A mirrored relation is its own opposite."""
        wanted = (relation.target, relation.name, relation.source, not relation.reverse)
        for other in self.relations:
            if (other.source, other.name, other.target, other.reverse) == wanted:
                return other
        if relation.source != relation.target:
            raise InputError("its other direction is missing; build the graph with Graph.from_relations")
        return relation

    def relation_columns(self, node_type: str, rows: NDArray[np.int64] | None = None) -> NDArray[np.float32]:
        """[nodes of the type, 3 for each of its `incoming`] the `Relation.statistics`, side by side."""
        part, incoming = self.types[node_type], self.incoming(node_type)
        rows = np.arange(part.num_nodes) if rows is None else rows
        if part.full_relation_columns is not None:
            return part.full_relation_columns[rows]
        columns = memory.allocate((len(rows), len(incoming), len(STATISTICS)), np.float32)
        for number, relation in enumerate(incoming):
            columns[:, number] = relation.statistics(self.opposite(relation), rows)
        return columns.reshape(len(rows), len(incoming) * len(STATISTICS))

    def with_entity(self, name: str | None) -> "Graph":
        """The same graph, with another node type as the one that is ranked. Nothing is copied.

        The name of a relation, whose edges are then to be ranked, changes nothing.
        """
        if name is None or name == self.node_type or self.names_relation(name):
            return self
        if name not in self.other_types:
            timed = " or ".join(dict.fromkeys(repr(one.key[1]) for one in self.events))
            edges = f", or give {timed} to rank edges" * bool(timed)
            if not self.other_types:
                raise InputError(
                    f"the entity is {name!r}, but the graph has no node types; leave it unset{edges}"
                )
            raise InputError(
                f"the entity {name!r} is no node type; choose one of {', '.join(self.types)}{edges}"
            )
        alone = replace(self.entity_alone(), **_OF_WHOLE_GRAPH)
        others = self.other_types | {self.node_type: alone}
        graph = replace(
            others.pop(name),
            other_types=dict(sorted(others.items())),
            relations=self.relations,
            **{field: getattr(self, field) for field in _OF_WHOLE_GRAPH},
        )
        object.__setattr__(graph, "store", self.store)
        return graph

    def names_relation(self, name: str | None) -> bool:
        """Whether `name` is that of a relation, and not of a node type. A plain graph's is "edges"."""
        if name is None or name in self.types:
            return False
        if self.relations:
            return any(one.name == name for one in self.relations)
        keys = self.records.edges if self.records else (one.key for one in self.events)
        return name == "edges" or any(key[1] == name for key in keys)

    def current_records(self) -> Records:
        """Its `records`, with any labels that the graph was given after it was built."""
        assert self.records is not None
        records = self.records
        for name, part in self.types.items():
            if name in records.ids and part.y is not records.built_labels.get(name):
                records = records.with_labels(name, part.ids, part.y, part.class_names)
        return records

    def entity_alone(self) -> "Graph":
        """The plain graph of the entity's nodes and the edges among them."""
        return replace(self, other_types={}, relations=()) if self.is_typed else self

    @property
    def num_nodes(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        """Directed edges: an undirected pair counts twice."""
        return len(self.indices)

    @property
    def num_features(self) -> int:
        return int(self.x.shape[1])

    @cached_property
    def degrees(self) -> NDArray[np.int32]:
        """[N] how many neighbours each node receives from."""
        if self.full_degrees is not None:
            return self.full_degrees
        return np.subtract(self.indptr[1:], self.indptr[:-1], out=np.empty(self.num_nodes, np.int32))

    @cached_property
    def strengths(self) -> NDArray[np.float32]:
        """[N] the total weight that each node receives; its degree where there are no weights."""
        if self.weights is None:
            return self.degrees.astype(np.float32)
        if self.full_strengths is not None:
            return self.full_strengths
        return row_sums(self.indptr, self.weights, np.arange(self.num_nodes))

    @cached_property
    def outgoing(self) -> NDArray[np.float32]:
        """[N, 2] how many nodes each node sends to, and the total weight that it sends."""
        if self.full_outgoing is not None:
            return self.full_outgoing
        if not self.directed:
            return np.column_stack([self.degrees.astype(np.float32), self.strengths])
        return column_totals(self.indices, self.weights, self.num_nodes)

    def rows(self, positions: NDArray[Any] | slice) -> NDArray[np.float32]:
        """Features as float32. A slice of float32 features is a view: do not write to it."""
        return widen(self.x[positions])

    def neighbors(self, position: int) -> NDArray[np.int32]:
        """The positions that a node receives from, rising. It is a view: do not write to it."""
        return self.indices[self.indptr[position] : self.indptr[position + 1]]

    def locate(self, nodes: Any, *, strict: bool = True) -> NDArray[np.int64]:
        """Positions of a boolean mask or of ids, in the order given, with repeats.

        An id that is not in the graph is an error, or without `strict` gets -1.
        """
        return locate(nodes, self.num_nodes, self.ids, strict, reordered=self.encoding is not None)

    def names(self, positions: Any) -> NDArray[Any]:
        """The ids of these positions: `str` objects where the graph has `ids`, else the positions."""
        positions = locate(positions, self.num_nodes, None)
        return positions if self.ids is None else np.asarray(self.ids.take(positions))

    def describe(self) -> str:
        """Its sizes in words, with a line for each type and each relation where there are several."""
        if not self.is_typed:
            return f"{self.num_nodes:,} nodes, {self.num_edges:,} edges, {self.num_features:,} features"
        given = [relation for relation in self.relations if not relation.reverse]
        lines = [f"{len(self.types)} node type(s) and {len(given)} relation(s); {self.node_type!r} is ranked"]
        for name, part in self.types.items():
            lines.append(f"{name}: {part.num_nodes:,} nodes, {part.num_features:,} features")
        lines += [f"{one.name}, from {one.source} to {one.target}: {one.num_edges:,} edges" for one in given]
        return "\n  ".join(lines)

    def __repr__(self) -> str:
        sizes = f"nodes={self.num_nodes:,}, edges={self.num_edges:,}, features={self.num_features:,}"
        if self.is_typed:
            names = [relation.name for relation in self.relations if not relation.reverse]
            sizes = f"entity={self.node_type!r}, {sizes}, types={list(self.types)}, relations={names}"
        return f"Graph({sizes})"


def entity_encoding(encoding: dict[str, Any] | None, node_type: str) -> dict[str, Any]:
    """The part of a graph's `encoding` that gave one type its features."""
    whole = encoding or {}
    found: dict[str, Any] = whole.get("types", {}).get(node_type, whole)
    return found


def build_graph(
    raw: RawGraph, *, directed: bool = False, dtype: str | None = None, collect: Collect = in_memory
) -> Graph:
    """The graph that a reader found. Features are held as `dtype`, by default fp32."""
    (entity, *others), relations = build_fields(raw, directed, dtype, collect)
    other_types = {fields["node_type"]: Graph(**fields) for fields in others}
    return Graph(**entity, other_types=other_types, relations=relations)
