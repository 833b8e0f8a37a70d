"""One stage of an encoder, for every node type that the entity's embedding needs at that depth."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ocgnn_scale import kernels
from ocgnn_scale.gnn.sampling.blocks import in_place
from ocgnn_scale.gnn.sampling.relations import TypedBlock
from ocgnn_scale.gnn.stages import Attention, Convolution, Linear, Stage
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.kernels import Term


class Level(nn.Module):
    """z = Σ over the relations into a type of `aggregate(x of the source type) @ W[relation]`, plus
    `x @ W[type]`. It aggregates as the plain `stage` does, and attention has vectors for each relation."""

    def __init__(
        self, stage: Stage, widths: Mapping[str, int], keys: Sequence[RelationKey], targets: Sequence[str]
    ) -> None:
        """`widths` are those of its inputs, by type."""
        super().__init__()
        self.keys, self.targets, self.width, self.relu = list(keys), list(targets), stage.width, stage.relu
        self.reduce = stage.reduce if isinstance(stage, Convolution) else "mean"
        self.relations = {key: Convolution(widths[key[0]], self.width) for key in keys}
        self.own = {name: Linear(widths[name], self.width) for name in targets}
        self.attentions = {}
        if isinstance(stage, Attention):
            self.attentions = {key: Attention(self.width, len(stage.source)) for key in keys}
        self.parts = nn.ModuleList(self.stages)

    @property
    def stages(self) -> list[Stage]:
        return [*self.relations.values(), *self.own.values(), *self.attentions.values()]

    def initialize(self, generator: torch.Generator) -> None:
        """As in `torch.nn.Linear`. A type's relations share the variance that one relation would have."""
        for weight in self.parameters():
            bound = len(weight) ** -0.5
            nn.init.uniform_(weight, -bound, bound, generator)
        for key, stage in self.relations.items():
            stage.weight.data *= len(self.keys_into(key[2])) ** -0.5

    def keys_into(self, target: str) -> list[RelationKey]:
        return [key for key in self.keys if key[2] == target]

    def joined_width(self, target: str) -> int:
        """Of all the aggregates that a node's row is computed from."""
        stages = [self.own[target], *(self.relations[key] for key in self.keys_into(target))]
        return sum(len(stage.weight) for stage in stages)

    def tables(self, x: Mapping[str, Tensor]) -> dict[RelationKey, Tensor]:
        """What each relation gathers from. Attention reads the node too, so the target's rows follow."""
        pairs = {(source, target) for source, _, target in self.attentions if source != target}
        both = {pair: torch.cat([x[name] for name in pair]) for pair in sorted(pairs)}
        return {key: both.get((key[0], key[2]), x[key[0]]) for key in self.keys}

    def terms(
        self, target: str, x: Mapping[str, Tensor], tables: Mapping[RelationKey, Tensor], block: TypedBlock
    ) -> list[Term]:
        """The terms of z at the block's nodes of one type."""
        terms = []
        for key in self.keys_into(target):
            table, rows = tables[key], block.relations[key]
            if key in self.attentions:
                own = torch.where(rows.own < 0, -1, rows.own + (len(table) - len(x[target])))
                rows, vectors = rows._replace(own=own, num_sources=len(table)), self.attentions[key]
                table = kernels.attend(table, rows, vectors.source, vectors.target)
                rows = in_place(own)
            terms.append(Term(table, rows, self.relations[key].weight, self.reduce))
        return [*terms, Term(x[target], block.own[target], self.own[target].weight)]
