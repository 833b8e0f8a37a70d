"""The kind of graph that a model was trained on."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph, entity_encoding
from ocgnn_scale.graph.relation import REVERSE_PREFIX, STATISTICS, Relation, RelationKey, is_reversed_copy
from ocgnn_scale.settings import Settings


class RelationSummary(NamedTuple):
    key: RelationKey
    num_edges: int
    weighted: bool


@dataclass(frozen=True)
class Signature:
    """What a model remembers of its training graph, in order to read other graphs in the same way."""

    num_features: int
    feature_names: Sequence[str] | None = None
    class_names: Sequence[str] | None = None
    encoding: dict[str, Any] | None = None
    weighted: bool = False
    structure: int | None = None  # a checksum of the edges, for a model that belongs to one graph
    num_nodes: int = 0
    classes: Sequence[int] = ()  # those that a classifier was trained on
    supervised: bool = False  # whether any node was known to be normal, or a confirmed case
    has_cases: bool = False
    node_type: str = Graph.node_type  # the one that is ranked
    other_types: dict[str, "Signature"] = field(default_factory=dict)
    relations: Sequence[RelationSummary] = ()  # of each relation and direction, in the graph's order
    edges: dict[str, Any] | None = None  # how edges become rows, where edges are ranked

    def __post_init__(self) -> None:
        """JSON gives dicts and lists in place of the nested records."""
        others = {
            name: Signature(**part) if isinstance(part, dict) else part
            for name, part in self.other_types.items()
        }
        relations = [
            RelationSummary((key[0], key[1], key[2]), edges, weighted)
            for key, edges, weighted in self.relations
        ]
        object.__setattr__(self, "other_types", others)
        object.__setattr__(self, "relations", relations)

    @classmethod
    def of(cls, graph: Graph, settings: Settings) -> "Signature":
        structure = (
            zlib.crc32(graph.indices.data, zlib.crc32(graph.indptr.data)) if settings.node_vectors else None
        )
        weighted = graph.weights is not None
        return cls(
            graph.num_features,
            graph.feature_names,
            graph.class_names,
            graph.encoding,
            weighted,
            structure,
            graph.num_nodes,
            node_type=graph.node_type,
            other_types={name: cls.of(part, settings) for name, part in graph.other_types.items()},
            relations=[
                RelationSummary(one.key, one.num_edges, one.weights is not None) for one in graph.relations
            ],
        )

    @property
    def is_typed(self) -> bool:
        return bool(self.other_types or self.relations)

    @property
    def entity_encoding(self) -> dict[str, Any]:
        return entity_encoding(self.encoding, self.node_type)

    @property
    def labels(self) -> list[str]:
        """What the features are called in explanations."""
        return list(self.feature_names or (f"feature {j}" for j in range(self.num_features)))

    def relation_labels(self, node_type: str) -> list[str]:
        """What a type's `Graph.relation_columns` are called in explanations."""
        keys = [relation.key for relation in self.relations]
        titles = [_without_edges(key, keys, 0).title for key in keys if key[2] == node_type]
        return [f"log {what} ({title})" for title in titles for what in STATISTICS]

    def conform(self, graph: Graph, settings: Settings, warn: Callable[[str], None]) -> Graph:
        """The graph with the model's entity, types and relations. One that the model cannot score is refused.

        A relation that the graph lacks counts as having no edges, and one that the model lacks is left out.
        """
        if graph.directed != settings.directed:
            _refuse_kind("the graph", "directed", graph.directed)
        if self.is_typed:
            graph = self._with_relations(graph, warn)
        elif any(part.num_features for part in graph.other_types.values()):
            raise InputError(
                f"the graph has the node types {', '.join(graph.types)}, but the model is for one type; "
                "load the graph with typed=False, or train on it"
            )
        else:
            graph = graph.entity_alone()
        self._check_entity(graph, settings)
        return graph

    def _with_relations(self, graph: Graph, warn: Callable[[str], None]) -> Graph:
        entity, wanted = self.node_type, [relation.key for relation in self.relations]
        if not graph.is_typed or entity not in graph.types:
            names = ", ".join(dict.fromkeys(name.removeprefix(REVERSE_PREFIX) for _, name, _ in wanted))
            raise InputError(
                f"the model ranks the type {entity!r} by the relations {names}, but the graph has "
                + (f"only the types {', '.join(graph.types)}" if graph.is_typed else "one type and relation")
                + "; give it the types and relations that the model was trained on, even if some are empty"
            )
        graph = graph.with_entity(entity)
        others = {}
        for name, part in self.other_types.items():
            width = part.num_features
            others[name] = graph.other_types.get(name) or Graph.from_edges([], np.zeros((1, width)))
            if (found := others[name].num_features) != width:
                raise InputError(f"the type {name!r} has {found} features, but the model takes {width}")
            others[name] = replace(others[name], node_type=name)

        given, relations = {relation.key: relation for relation in graph.relations}, []
        for key, _, weighted in self.relations:
            relation = given.pop(key, None)
            if relation is None:
                relation = _without_edges(key, wanted, others.get(key[2], graph).num_nodes)
                if not relation.reverse:
                    warn(f"The graph lacks the relation {key}, which counts as having no edges.")
            if not relation.num_edges:
                relation = replace(relation, weights=np.empty(0, np.float32) if weighted else None)
            if (relation.weights is not None) != weighted:
                _refuse_kind(f"the relation {key}", "weighted", not weighted)
            relations.append(relation)
        for key in (key for key, relation in given.items() if not relation.reverse):
            warn(f"The model was trained without the relation {key}, which is left out.")
        if not graph.num_edges:
            graph = replace(graph, weights=np.empty(0, np.float32) if self.weighted else None)
        return replace(graph, other_types=others, relations=tuple(relations))

    def _check_entity(self, graph: Graph, settings: Settings) -> None:
        found = Signature.of(graph, settings)
        if found.structure != self.structure:
            raise InputError(
                "the model learned a vector for each node of its training graph, and fits no other"
            )
        if found.num_features != self.num_features:
            raise InputError(
                f"the graph has {found.num_features} features, but the model takes {self.num_features}"
            )
        for have, want in zip(found.feature_names or (), self.feature_names or (), strict=False):
            if have != want:
                raise InputError(f"the graph has the feature {have!r} where the model takes {want!r}")
        if found.encoding is not None and self.encoding is not None and found.encoding != self.encoding:
            raise InputError(
                "the graph's tables were encoded on their own scale, not the model's; "
                "score the tables themselves, or load them with encoding=detector.encoding_"
            )
        if found.weighted != self.weighted:
            _refuse_kind("the graph", "weighted", found.weighted)


def _refuse_kind(subject: str, kind: str, is_so: bool) -> None:
    found, wanted = (kind, f"un{kind}") if is_so else (f"un{kind}", kind)
    raise InputError(f"{subject} is {found}, but the model is for {wanted} graphs")


def _without_edges(key: RelationKey, keys: list[RelationKey], num_targets: int) -> Relation:
    source, name, target = key
    forward, reverse = name.removeprefix(REVERSE_PREFIX), is_reversed_copy(key, keys)
    indptr, indices = np.zeros(num_targets + 1, np.int64), np.empty(0, np.int32)
    return Relation(forward if reverse else name, source, target, indptr, indices, reverse=reverse)
