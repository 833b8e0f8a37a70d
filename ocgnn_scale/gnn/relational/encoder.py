"""The network g on a typed graph. Each layer computes only the types that the entity's embedding needs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ocgnn_scale import kernels
from ocgnn_scale.engine import Executor, passes
from ocgnn_scale.features.other_types import OtherType, RelationHops
from ocgnn_scale.gnn.encoder import BaseEncoder, Encoder
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.relational.inputs import TypedInputs
from ocgnn_scale.gnn.relational.level import Level
from ocgnn_scale.gnn.sampling.blocks import in_place
from ocgnn_scale.gnn.sampling.relations import (
    TypedBatch,
    TypedBlock,
    random_stream,
    relation_fanouts,
    renumber,
)
from ocgnn_scale.gnn.stages import Stage
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.kernels import Masks, Neighbors, Term
from ocgnn_scale.settings import Settings

_LEAST_DEGREE = 2
"""The mean degree from which a relation's first hop is computed beforehand, unless it is projected. So the
memory for first hops follows the edges, and not the number of relations."""


class RelationalEncoder(BaseEncoder):
    """The plain encoder's stages, each as a `Level`. `inputs` is the width of the entity's features.

    A relation that has no edges in training gets no weights, since nothing could train them.
    """

    def __init__(self, settings: Settings, signature: Signature, inputs: int, outputs: int) -> None:
        super().__init__()
        plain, self.entity = Encoder(settings, inputs, outputs), signature.node_type
        self.width, self.fanout, self.dropout = outputs, plain.fanout, plain.dropout
        self.normalization, self.first_reduce = plain.normalization, plain.first_reduce
        self.reach = plain.reach
        self._layer_starts = plain.layer_starts

        sizes = {
            name: part.num_nodes for name, part in ({self.entity: signature} | signature.other_types).items()
        }
        self._dense = {key for key, edges, _ in signature.relations if edges >= _LEAST_DEGREE * sizes[key[2]]}
        keys = (relation.key for relation in signature.relations if relation.num_edges)
        self._fanouts, types = relation_fanouts(keys, self.entity, self.fanout), [[self.entity]]
        for hop in self._fanouts:
            types.append(list(dict.fromkeys([*types[-1], *(source for source, _, _ in hop)])))
        self.other_types = [OtherType(signature, name, settings) for name in types[-1][1:]]
        self.first_hops: list[RelationHops] = []
        self.operators = nn.ModuleList(self.other_types)

        self.levels: list[Level] = []
        widths = {self.entity: inputs} | {other.node_type: other.width for other in self.other_types}
        generator = torch.Generator().manual_seed(settings.seed)
        for stage, hop, targets in zip(plain.stages, self._fanouts[::-1], types[-2::-1], strict=True):
            is_first = stage is plain.stages[0]  # whose dropout masks follow the layout of its terms
            may_project = is_first and len(settings.fanout) > 1
            level = Level(stage, widths, list(hop), targets, generator, may_project, joins=not is_first)
            self.add_module(f"level{len(self.levels)}", level)
            self.levels.append(level)
            widths = dict.fromkeys(targets, level.width)

    def precompute(self, source: str) -> tuple[str, ...]:
        """Add and name the operators for the first hops worth holding. `source` is the entity's column."""
        if self.first_reduce is None:
            return ()
        columns = {self.entity: source} | {other.node_type: other.name for other in self.other_types}
        first = self.levels[0]
        for target in first.targets:
            keys = [key for key in first.keys_into(target) if key in self._dense or key in first.projections]
            if sources := {key: columns[key[0]] for key in keys}:
                hops = RelationHops(sources, source, self.normalization, self.first_reduce, first.projections)
                self.first_hops.append(hops)
                self.operators.append(hops)
        return tuple(hops.name for hops in self.first_hops)

    def inputs(self, run: Executor, x: Tensor) -> TypedInputs:
        """The graph as it reads it, with those first hops that are held. `x` is the entity's table."""
        held = [hops for hops in self.first_hops if hops.name in run.columns]
        return TypedInputs(
            x,
            run.adjacency(None),
            None,
            run.ranks,
            self.entity,
            {other.node_type: run[other.name] for other in self.other_types},
            {key: run.relation(key, self.normalization) for level in self.levels for key in level.keys},
            frozenset(key for hops in held for key in hops.keys),
            {hops.target: run[hops.name] for hops in held},
        )

    def forward(self, batch: Any) -> Tensor:
        """[seeds, outputs] embeddings of a `TypedBatch`."""
        masks = self._masks(batch, len(self.levels) - 1, self.entity)
        return kernels.aggregate_relations(self._last_terms(batch), masks=masks)

    def distance(self, batch: Any, center: Tensor) -> Tensor:
        if self._masks(batch, len(self.levels) - 1, self.entity):  # a single layer, with dropout
            return super().distance(batch, center)
        return kernels.aggregate_relations_distance(self._last_terms(batch), center)

    def infer(self, inputs: Inputs, center: Tensor | None = None) -> Tensor:
        assert isinstance(inputs, TypedInputs)
        x, precomputed = inputs.tables, {hops.target: hops for hops in self.first_hops}
        for level in self.levels:
            tables, around = level.tables(x), center if level is self.levels[-1] else None
            x = {
                name: _all_rows(level, name, x, tables, precomputed.get(name), inputs, around)
                for name in level.targets
            }
            precomputed = {}
        return x[self.entity]

    def typed_gradient(self, batch: TypedBatch, center: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """`input_gradient` for each type, of a batch with no precomputed hop."""
        read, first = renumber(batch.blocks[0])
        x = {name: batch.x[name][rows.clamp(min=0)].float().requires_grad_() for name, rows in read.items()}
        distances = self.distance(batch._replace(x=x, blocks=[first, *batch.blocks[1:]]), center)
        gradients = torch.autograd.grad(distances.sum(), list(x.values()), materialize_grads=True)
        return {name: (read[name], gradient) for name, gradient in zip(x, gradients, strict=True)}

    def stages_by_depth(self) -> list[list[Stage]]:
        return [level.stages for level in self.levels]

    def batch_bytes(self, seeds: int, graph: Graph, inputs: int) -> int:
        size, rows = 0, {self.entity: seeds}
        edges = {relation.key: len(relation.indices) for relation in graph.relations}
        for level, hop in zip(self.levels[::-1], self._fanouts, strict=True):
            size += sum(8 * count * (level.width + level.joined_width(name)) for name, count in rows.items())
            met = dict(rows)
            for key, fanout in hop.items():
                entries = rows[key[2]] * fanout if fanout >= 0 else edges[key]
                most = seeds + graph.types[key[0]].num_nodes
                size, met[key[0]] = size + 8 * entries, min(met.get(key[0], 0) + entries, most)
            rows = met
        return size

    def _last_terms(self, batch: TypedBatch) -> list[Term]:
        """Run every level but the last, and return what that one adds up for the seeds."""
        x = batch.x
        for index, level in enumerate(self.levels[:-1]):
            x = {
                name: kernels.aggregate_relations(
                    terms, relu=level.relu, masks=self._masks(batch, index, name)
                )
                for name, terms in self._terms(batch, index, x).items()
            }
        return self._terms(batch, len(self.levels) - 1, x)[self.entity]

    def _terms(self, batch: TypedBatch, index: int, x: Mapping[str, Tensor]) -> dict[str, list[Term]]:
        level, block = self.levels[index], batch.blocks[index]
        tables, first_hops = level.tables(x), {}
        for name, table in batch.first_hop.items() if index == 0 else ():
            first_hops[name] = table, block.own[name]._replace(num_sources=len(table))
        return {name: level.terms(name, x, tables, block, first_hops.get(name)) for name in level.targets}

    def _masks(self, batch: TypedBatch, index: int, target: str) -> Masks | None:
        """A level's dropout: on the aggregated features, and on its output where a layer ends."""
        stream = random_stream(index, self.levels[index].targets.index(target))
        input_stream = stream + 1 if index == 0 else None
        output_stream = stream + 3 if index + 1 in self._layer_starts else None
        if not (self.training and self.dropout) or input_stream is output_stream is None:
            return None
        return Masks(batch.blocks[index].nodes[target], self.dropout, batch.key, input_stream, output_stream)


def _all_rows(
    level: Level,
    target: str,
    x: Mapping[str, Tensor],
    tables: Mapping[RelationKey, Tensor],
    hops: RelationHops | None,
    inputs: TypedInputs,
    center: Tensor | None,
) -> Tensor:
    """A level's output for all nodes of one type, or their distances from a centre, a chunk at a time."""
    size, device = len(x[target]), inputs.x.device
    shape = (size, level.width) if center is None else (size,)
    out = passes.allocate(inputs.ranks, shape, torch.float32, device)

    def compute(rows: slice) -> list[Tensor]:
        nodes = torch.arange(rows.start, rows.stop, dtype=torch.int32, device=device)
        own = Neighbors.gathering(nodes, size)
        first_hops, covered = None, [] if hops is None else hops.keys
        if hops is not None and target in inputs.first_hops:
            first_hops = inputs.first_hops[target], own
        elif hops is not None:  # the same values, so that a loaded model gives the scores of the fit
            parts = [tables[key] for key in covered], [inputs.relations[key] for key in covered]
            first_hops = hops.at(*parts, inputs.x.dtype, rows), in_place(nodes)
        keys = (key for key in level.keys_into(target) if key not in covered)
        relations = {key: inputs.relations[key].select(rows) for key in keys}
        terms = level.terms(
            target, x, tables, TypedBlock({target: nodes}, relations, {target: own}), first_hops
        )
        if center is None:
            return [kernels.aggregate_relations(terms, relu=level.relu, out=out[rows])]
        return [kernels.aggregate_relations_distance(terms, center)]

    passes.fill(
        inputs.ranks, "Layers" if center is None else "Scoring", [out], compute, level.joined_width(target)
    )
    return out
