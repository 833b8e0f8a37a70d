"""Sampling by relation and direction, on a graph with several relations or node types."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.gnn.sampling.subgraph import TREE_SHIFT, EdgeTable
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.kernels import Neighbors
from ocgnn_scale.kernels.neighbors import take
from ocgnn_scale.kernels.sampling import compacted
from ocgnn_scale.system.limits import MAX_DEPTH

FULL_FANOUTS = 4
"""Relations into one type that each take the whole fan-out. More of them share that many fan-outs, or
else a batch would grow as the number of relations to the power of the depth."""


def relation_fanouts(
    keys: Iterable[RelationKey], entity: str, fanout: Sequence[int]
) -> list[dict[RelationKey, int]]:
    """For each hop from the entity outward, the fan-out of every relation into a type met so far."""
    keys, met, hops = list(keys), {entity}, []
    incoming = Counter(target for _, _, target in keys)
    for most in fanout:
        shared = {key: min(most, max(most * FULL_FANOUTS // incoming[key[2]], 1)) for key in keys}
        hops.append({key: -1 if most < 0 else shared[key] for key in keys if most and key[2] in met})
        met |= {source for source, _, _ in hops[-1]}
    return hops


def random_stream(hop: int, place: int) -> int:
    """A stream of draws for each hop, and each relation or type. The three that follow it are for dropout."""
    return 4 * (2 * MAX_DEPTH * place + hop)  # a layer is at most two hops of a batch


class TypedBlock(NamedTuple):
    """What one layer reads. It computes a row for each of `nodes`, from the rows of the layer before."""

    nodes: dict[str, Tensor]  # by type; -1 is padding
    relations: dict[
        RelationKey, Neighbors
    ]  # a row for each node of the target type, pointing into the source type
    own: dict[str, Neighbors]  # by type: rows that gather the nodes themselves
    # The rest are filled in a temporal batch.
    trees: dict[str, Tensor] = {}  # like `nodes`: the seed whose tree each row is in  # noqa: RUF012
    edges: dict[RelationKey, Tensor] = {}  # like each relation's `indices`: edge numbers  # noqa: RUF012


class TypedBatch(NamedTuple):
    """As `Batch`, with a table for each node type. The first block points straight into `x`."""

    x: dict[str, Tensor]
    blocks: list[TypedBlock]
    key: Tensor  # int64 [1], for dropout
    sampled_edges: Tensor  # int64 scalar
    first_hop: dict[str, Tensor]  # like x: aggregates of the relations that the first block then lacks
    y: Tensor | None = None  # the labels of the seeds' type, where it has any
    seed_time: Tensor | None = None  # these three are set in a temporal batch
    input_id: Tensor | None = None
    edge_table: dict[RelationKey, EdgeTable] | None = None

    @property
    def seeds(self) -> Tensor:
        (seeds,) = self.blocks[-1].nodes.values()
        return seeds

    def to_pyg(self) -> Any:
        """The `torch_geometric.data.HeteroData` that PyG's `NeighborLoader` would yield, seeds first.

        Each block samples anew for every node met so far. PyG samples a node's neighbours once, at the hop
        that first meets it, so only those rows are kept.
        """
        from torch_geometric.data import HeteroData

        if self.first_hop:
            raise ValueError("a batch with a precomputed first hop lacks the edges of that hop")
        (entity,), data = self.blocks[-1].nodes, HeteroData()
        if self.edge_table is None:
            sources, first = renumber(self.blocks[0])
        else:
            sources, trees, first = renumber_trees(self.blocks[0])
        rows = torch.arange(len(self.seeds), device=self.seeds.device)  # a node has one row in all blocks
        met = {name: rows if name == entity else rows[:0] for name in self.x}
        nodes_by_hop = {name: [len(found)] for name, found in met.items()}
        edges: dict[RelationKey, list[Tensor]] = {key: [] for block in self.blocks for key in block.relations}
        weights: dict[RelationKey, list[Tensor]] = {}
        numbers: dict[RelationKey, list[Tensor]] = {key: [] for key in edges}
        for block in (*self.blocks[:0:-1], first):
            before = dict(met)
            for key, parts in edges.items():
                parts.append(rows.new_empty(2, 0))
                if key in block.relations:
                    begin = len(before[key[2]]) - nodes_by_hop[key[2]][-1]
                    frontier = block.relations[key].select(before[key[2]][begin:])
                    target, places = frontier.entries()
                    read = frontier.indices[places].long()
                    new, source = kernels.number_new(met[key[0]], read)
                    met[key[0]] = torch.cat([met[key[0]], read[new]])
                    parts[-1] = torch.stack([source, begin + target])
                    if block.edges:
                        numbers[key].append(block.edges[key][places].long())
                    elif frontier.weight is not None:
                        weights.setdefault(key, []).append(frontier.weight[places])
            for name, counts in nodes_by_hop.items():
                counts.append(len(met[name]) - len(before[name]))

        for name, x in self.x.items():
            n_id = sources.get(name, rows)[met[name]].long()
            data[name].n_id, data[name].num_sampled_nodes = n_id, nodes_by_hop[name]
            data[name].x = take(x, n_id).float() * (n_id >= 0)[:, None]
        data[entity].batch_size = len(rows)
        if self.y is not None:
            data[entity].y = take(self.y, data[entity].n_id).long()
        for key, parts in edges.items():
            data[key].edge_index = torch.cat(parts, 1)
            data[key].num_sampled_edges = [part.shape[1] for part in parts]
            if key in weights:
                data[key].edge_weight = torch.cat(weights[key])
        if self.edge_table is not None:
            data[entity].seed_time, data[entity].input_id = self.seed_time, self.input_id
            for name in self.x:
                data[name].batch = trees.get(name, rows)[met[name]]
            for key, parts in numbers.items():
                data[key].update(self.edge_table[key].at(torch.cat(parts)))
        return data


class RelationSampler:
    """Draws batches of the `entity`'s nodes. `fanouts` has the seeds' own hop first; see `relation_fanouts`.

    A node's sample follows from the key, the hop and the relation's place in `relations`.
    """

    def __init__(
        self,
        relations: Mapping[RelationKey, Neighbors],
        x: Mapping[str, Tensor],
        entity: str,
        fanouts: Sequence[Mapping[RelationKey, int]],
        first_hop: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.relations, self.x, self.entity, self.fanouts = relations, dict(x), entity, fanouts
        self.first_hop, self.device = dict(first_hop or {}), x[entity].device
        self.fanout = tuple(min(hop.values(), default=0) for hop in fanouts)  # -1 if any is taken whole
        self._places = {key: place for place, key in enumerate(relations)}
        self._slots = {
            name: table.new_full((len(table),), -1, dtype=torch.int32) for name, table in x.items()
        }

    def __call__(self, seeds: Tensor, key: Tensor) -> TypedBatch:
        """`seeds` are valid positions or -1, on the graph's device."""
        blocks, frontier = [], {self.entity: seeds.int()}
        counts = [seeds.new_zeros(1, dtype=torch.int32)]
        for hop, fanouts in enumerate(self.fanouts):
            own = {name: Neighbors.gathering(nodes, len(self.x[name])) for name, nodes in frontier.items()}
            block, sampled_hops = TypedBlock(frontier, {}, own), sum(map(bool, self.fanouts[:hop]))
            for relation, fanout in fanouts.items():
                if (nodes := frontier.get(relation[2])) is not None:
                    stream = random_stream(sampled_hops, self._places[relation])
                    sampled = kernels.sample_neighbors(self.relations[relation], nodes, fanout, key, stream)
                    block.relations[relation] = sampled
                    counts.append(sampled.count)
            if hop < len(self.fanouts) - 1:
                frontier, block = renumber(block, self._slots)
            blocks.append(block)
        return TypedBatch(self.x, blocks[::-1], key, torch.cat(counts).sum(), self.first_hop)

    def standalone(self, batch: TypedBatch, rows: Callable[[Tensor, Tensor], Tensor]) -> TypedBatch:
        """The batch with tables of only the rows that it reads. `rows(table, positions)` copies those."""
        sources, block = renumber(batch.blocks[0], self._slots)
        x, first_hop = (  # nothing points at a padding row, so any will do
            {name: rows(tables[name], nodes[name].clamp(min=0)) for name in nodes if name in tables}
            for tables, nodes in ((batch.x, sources), (batch.first_hop, block.nodes))
        )
        return batch._replace(x=x, blocks=[block, *batch.blocks[1:]], first_hop=first_hop)


def renumber(
    block: TypedBlock, slots: Mapping[str, Tensor] | None = None
) -> tuple[dict[str, Tensor], TypedBlock]:
    """The nodes of each type that a block reads, and the block pointing into those lists.

    Each list begins with the block's own nodes of that type, as in `kernels.relabel`.
    """
    sources, renumbered = dict(block.nodes), {key: compacted(rows) for key, rows in block.relations.items()}
    for name in dict.fromkeys(source for source, _, _ in renumbered):  # all relations of a type in one pass
        group = {key: rows for key, rows in renumbered.items() if key[0] == name}
        first, parts = next(iter(group.values())), [rows.indices for rows in group.values()]
        indices = torch.cat(parts) if len(parts) > 1 else first.indices
        read = first._replace(
            indices=indices, own=sources.get(name, first.own[:0]), fanout=1, column_scale=None
        )
        # Relabelling reads only `own` and `indices`, and takes those of a table as they stand.
        sources[name], read = kernels.relabel(read, slots[name] if slots else None)
        for key, places in zip(group, read.indices.split([len(part) for part in parts]), strict=True):
            renumbered[key] = group[key]._replace(indices=places)
    return sources, _pointing_into(sources, block, renumbered)


def renumber_trees(block: TypedBlock) -> tuple[dict[str, Tensor], dict[str, Tensor], TypedBlock]:
    """`renumber` for a temporal block: a node is listed once in each tree. It gives those trees too."""
    shifted = {name: trees << TREE_SHIFT for name, trees in block.trees.items()}
    listed, renumbered = {name: shifted[name] | nodes for name, nodes in block.nodes.items()}, {}
    for key, rows in block.relations.items():
        if rows.fanout is None:
            met = shifted[key[2]].repeat_interleave(rows.count) | rows.indices
        else:  # padding has every bit set, and so stays -1
            met = (shifted[key[2]][:, None] | rows.indices.view(rows.num_rows, rows.fanout)).view(-1)
        known = listed.get(key[0], met[:0])
        new, places = kernels.number_new(known, met)
        listed[key[0]] = torch.cat([known, met.index_select(0, new)])
        renumbered[key] = rows._replace(indices=places.int())
    sources = {name: values.int() for name, values in listed.items()}  # which keeps the low bits
    trees = {name: values >> TREE_SHIFT for name, values in listed.items()}
    return sources, trees, _pointing_into(sources, block, renumbered)


def _pointing_into(
    sources: Mapping[str, Tensor], block: TypedBlock, renumbered: dict[RelationKey, Neighbors]
) -> TypedBlock:
    """The block with its `renumbered` relations, and with all else pointing into `sources` too."""
    own = {}
    for name, nodes in block.nodes.items():
        places = torch.arange(len(nodes), dtype=nodes.dtype, device=nodes.device).masked_fill_(nodes < 0, -1)
        own[name] = Neighbors.gathering(places, len(sources[name]))
    for key, rows in renumbered.items():
        read, scale = sources[key[0]], block.relations[key].column_scale
        scale = None if scale is None else take(scale, read)
        renumbered[key] = rows._replace(own=own[key[2]].own, num_sources=len(read), column_scale=scale)
    return block._replace(relations=renumbered, own=own)
