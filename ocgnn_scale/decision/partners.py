"""A node's partners in every relation, as an explanation names them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.decision.links import POPULAR
from ocgnn_scale.decision.wording import noun
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.relation import STATISTICS, Relation, RelationKey

Names = Callable[[Any], NDArray[Any]]
"""From positions to the user's own ids."""

_UNUSUAL = 2.0  # deviations from the usual largest degree of a node's partners


class Shared(NamedTuple):
    """A partner that a node has in common with others."""

    text: str
    side: str
    """The title of its relation."""
    is_popular: bool


class Partners:
    """One list: the node's neighbours of its own type, and then its row in each relation to another type."""

    def __init__(self, graph: Graph, node: int, names: Names) -> None:
        self.graph, self.node, self.names = graph, node, names
        self.own = torch.tensor(graph.neighbors(node), dtype=torch.int64)
        incoming = graph.incoming(graph.node_type)
        self.within = [relation for relation in incoming if relation.source == relation.target]
        self.across = [relation for relation in incoming if relation.source != relation.target]
        self.ends = np.cumsum([len(self.own), *(len(relation.neighbors(node)) for relation in self.across)])

    def __len__(self) -> int:
        return int(self.ends[-1])

    def effects(self, own: Tensor | None, related: Mapping[RelationKey, Tensor] | None) -> Tensor:
        """[partners] from a detector's `Drivers`."""
        effects = torch.zeros(len(self))
        given = [own, *((related or {}).get(relation.key) for relation in self.across)]
        for part, values in zip(effects.tensor_split(self.ends[:-1].tolist()), given, strict=True):
            if values is not None:
                part.copy_(values.detach())
        return effects

    def entry(self, place: int) -> dict[str, Any]:
        """The partner's "node", and on a typed graph its "type" and the "relation" that links the two."""
        if group := int(self.ends.searchsorted(place, "right")):
            relation = self.across[group - 1]
            name = self._name(relation, relation.neighbors(self.node)[place - self.ends[group - 1]])
            return {"node": name, "type": relation.source, "relation": relation.name}
        position = int(self.own[place])
        entry = {"node": self.names([position]).tolist()[0]}
        if self.graph.is_typed:
            links = dict.fromkeys(one.name for one in self.within if position in one.neighbors(self.node))
            entry |= {"type": self.graph.node_type, "relation": ", ".join(links)}
        return entry

    def shared(self, deviations: Mapping[str, float]) -> list[Shared]:
        """One for each relation in which the node's most widely shared partner is unusually so.

        `deviations` are those of the node's features, by name.
        """
        found = []
        for relation in self.across:
            column = f"{STATISTICS[-1]} ({relation.title})"
            deviation = deviations.get(column, deviations.get(f"log {column}", 0.0))
            partners = relation.neighbors(self.node)
            if deviation < _UNUSUAL or not len(partners):
                continue
            others = self.graph.opposite(relation).degrees_of(partners) - 1
            if count := int(others.max()):
                partner = f"{relation.source} {self._name(relation, partners[others.argmax()])}"
                peers = f"{count:,} other {noun(self.graph.node_type, count)}"
                found.append(
                    (
                        deviation,
                        Shared(
                            f"It shares {partner} with {peers} ({relation.name})",
                            relation.title,
                            count >= POPULAR,
                        ),
                    )
                )
        return [shared for _, shared in sorted(found, reverse=True)]

    def _name(self, relation: Relation, position: int) -> str:
        return str(self.graph.other_types[relation.source].names([position])[0])


def mention(entry: Mapping[str, Any]) -> str:
    """One of `Explanation.neighbors` in words, such as "device 4711 by login"."""
    if "type" not in entry:
        return str(entry["node"])
    return f"{entry['type']} {entry['node']}" + (f" by {entry['relation']}" if entry["relation"] else "")
