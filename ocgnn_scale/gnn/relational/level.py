"""One stage of an encoder, for every node type that the entity's embedding needs at that depth."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from ocgnn_scale import kernels
from ocgnn_scale.features.other_types import RandomProjection
from ocgnn_scale.gnn.sampling.blocks import in_place
from ocgnn_scale.gnn.sampling.relations import TypedBlock
from ocgnn_scale.gnn.stages import Attention, Convolution, Linear, Stage
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.kernels import Neighbors, Term
from ocgnn_scale.kernels.sampling import table_starts

WHOLE_AGGREGATES, SHARED_WIDTH = 8, 512
"""Where more relations than that lead into a type, their aggregated features are projected on that many
columns in all. The features grow with the relations too, so the first layer would grow as their square.
A neighbour's own features still reach the next layer whole."""


class Level(nn.Module):
    """z = Σ over the relations into a type of `aggregate(x of the source type) @ W[relation]`, plus
    `x @ W[type]`. It aggregates as the plain `stage` does, and attention has vectors for each relation."""

    def __init__(
        self,
        stage: Stage,
        widths: Mapping[str, int],
        keys: Sequence[RelationKey],
        targets: Sequence[str],
        generator: torch.Generator,
        may_project: bool,
        joins: bool,
    ) -> None:
        """`widths` are those of its inputs, by type. `joins` lets one call aggregate several relations."""
        super().__init__()
        self.keys, self.targets, self.width, self.relu = list(keys), list(targets), stage.width, stage.relu
        self.reduce = stage.reduce if isinstance(stage, Convolution) else "mean"
        self.relations, self.projections, self.joins = {}, {}, joins
        for key in keys:
            inputs, count = widths[key[0]], len(self.keys_into(key[2]))
            if may_project and count > WHOLE_AGGREGATES and inputs > (share := SHARED_WIDTH // count):
                self.projections[key], inputs = RandomProjection(inputs, share, generator), share
            self.relations[key] = Convolution(inputs, self.width)
        self.own = {name: Linear(widths[name], self.width) for name in targets}
        self.attentions = {}
        if isinstance(stage, Attention):
            self.attentions = {key: Attention(self.width, len(stage.source)) for key in keys}
        self.parts = nn.ModuleList([*self.stages, *self.projections.values()])
        self._initialize(generator)

    @property
    def stages(self) -> list[Stage]:
        return [*self.relations.values(), *self.own.values(), *self.attentions.values()]

    def _initialize(self, generator: torch.Generator) -> None:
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
        self,
        target: str,
        x: Mapping[str, Tensor],
        tables: Mapping[RelationKey, Tensor],
        block: TypedBlock,
        first_hops: tuple[Tensor, Neighbors] | None = None,
    ) -> list[Term]:
        """The terms of z at the block's nodes of one type.

        `first_hops` are the aggregates, side by side, of the relations that the block lacks, and their rows.
        """
        terms, keys = [], self.keys_into(target)
        if first_hops is not None:
            weights: list[Tensor] = [self.relations[key].weight for key in keys if key not in block.relations]
            terms.append(Term(*first_hops, torch.cat(weights)))
        for key in filter(block.relations.__contains__, keys):
            table, rows = tables[key], block.relations[key]
            if key in self.attentions:
                own = torch.where(rows.own < 0, -1, rows.own + (len(table) - len(x[target])))
                rows, vectors = rows._replace(own=own, num_sources=len(table)), self.attentions[key]
                table = kernels.attend(table, rows, vectors.source, vectors.target)
                rows = in_place(own)
            elif key in self.projections:
                table = kernels.aggregate(table, rows, self.projections[key].matrix, reduce=self.reduce)
                rows = in_place(rows.own)
            terms.append(Term(table, rows, self.relations[key].weight, self.reduce))
        if self.joins:
            terms = [joined for _, alike in groupby(terms, _kind) for joined in _joined(list(alike))]
        return [*terms, Term(x[target], block.own[target], self.own[target].weight)]


def _kind(term: Term) -> object:
    """Terms of one kind are sampled tables of one shape, on one table of sources."""
    rows = term.neighbors
    if not rows.fanout or rows.column_scale is not None:
        return object()
    return id(term.x), rows.fanout, term.reduce, rows.weight is None, rows.row_scale is None


def _joined(terms: list[Term]) -> list[Term]:
    """Terms of one kind as one, so that a step costs no call and no gradient of x for each relation.

    Their rows are interleaved, so one aggregation leaves a node's aggregates side by side.
    """
    if len(terms) < 2:
        return terms
    (x, first, _, reduce), count = terms[0], len(terms)

    def interleaved(field: str, width: int = 1) -> Any:
        if getattr(first, field) is None:
            return None
        return torch.cat([getattr(term.neighbors, field).view(-1, width) for term in terms], 1).view(-1)

    assert first.fanout
    sizes = interleaved("count")
    rows = first._replace(
        start=table_starts(sizes, first.fanout),
        count=sizes,
        indices=interleaved("indices", first.fanout),
        own=first.own[:, None].expand(-1, count).reshape(-1),
        weight=interleaved("weight", first.fanout),
        row_scale=interleaved("row_scale"),
    )
    table = kernels.aggregate(x, rows, reduce=reduce).view(first.num_rows, count * x.shape[1])
    return [Term(table, in_place(first.own), torch.cat([term.weight for term in terms]))]
