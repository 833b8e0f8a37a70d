"""A typed graph as an encoder reads it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.sampling.relations import RelationSampler, relation_fanouts
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.kernels import Neighbors


@dataclass(frozen=True)
class TypedInputs(Inputs):
    """`x` and `neighbors` are the entity's. The encoder reads `relations`, and not those merged edges."""

    entity: str
    other_types: dict[str, Tensor]  # prepared features
    relations: dict[RelationKey, Neighbors]  # normalised for the encoder
    precomputed: frozenset[RelationKey]  # the relations that `first_hops` covers
    first_hops: dict[str, Tensor]  # by target type, where they are held

    @property
    def tables(self) -> dict[str, Tensor]:
        return {self.entity: self.x} | self.other_types

    def sampler(self, fanout: Sequence[int], *, precomputed: bool = True) -> RelationSampler:
        fanouts = relation_fanouts(self.relations, self.entity, fanout)
        if precomputed:
            fanouts[-1] = {key: most for key, most in fanouts[-1].items() if key not in self.precomputed}
        first_hops = self.first_hops if precomputed else {}
        return RelationSampler(self.relations, self.tables, self.entity, fanouts, first_hops)

    def parts(self) -> Iterator[object]:
        yield from (*self.tables.values(), *self.first_hops.values())
        for rows in self.relations.values():
            yield from rows

    def to(self, device: torch.device) -> "TypedInputs":
        return replace(
            self,
            x=self.x.to(device),
            other_types={name: x.to(device) for name, x in self.other_types.items()},
            relations={key: rows.to(device) for key, rows in self.relations.items()},
            first_hops={name: table.to(device) for name, table in self.first_hops.items()},
        )
