"""Temporal sampling: each seed has a tree of its own, with only edges from before the seed's time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.datasets.lists import has_times
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.sampling.blocks import Batch
from ocgnn_scale.gnn.sampling.relations import TypedBatch, TypedBlock, random_stream, renumber_trees
from ocgnn_scale.gnn.sampling.timed_rows import relations_of, timed_relation
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.nodes import as_numpy
from ocgnn_scale.graph.normalization import NORMALIZATIONS, as_tensor
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.times import parse_moment
from ocgnn_scale.kernels import Neighbors, TimedSample
from ocgnn_scale.kernels.neighbors import take


def seed_times(graph: Graph, times: Any, count: int) -> NDArray[np.float64]:
    """[count] moments, from one for each seed or one for all. Numbers are in the graph's own unit."""
    if not has_times(graph):
        raise InputError(
            "times are given, but the graph has none; give its edges or its nodes a column of times"
        )
    given = as_numpy(times, "times")
    if given.shape not in ((), (count,)):
        raise InputError(f"times has the shape {list(given.shape)}; give one for each of the {count:,} seeds")
    if given.dtype.kind in "iuf":
        moments = given.astype(np.float64)
    else:
        in_steps = graph.in_steps
        if given.dtype.kind == "M" and not in_steps:
            moments = (given - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        else:
            moments = np.array([parse_moment(time, in_steps, "a seed's time") for time in given.flat])
    if np.isnan(moments).any():
        raise InputError("a seed's time is missing; give inf for a seed that may see every edge")
    return np.broadcast_to(moments, count)


class TemporalSampler:
    """Draws batches for seeds with times, as `RelationSampler` does. A plain graph gives a `Batch`.

    The blocks are normalised by the degrees as they were at the seed's time, and not by the graph's.
    """

    def __init__(
        self,
        graph: Graph,
        seeds: NDArray[np.int64],
        times: NDArray[np.float64],
        fanouts: Sequence[Mapping[RelationKey, int]],
        latest: bool,
        normalization: str,
        self_loops: bool,
        device: torch.device | str,
    ) -> None:
        self.entity, self.is_plain = graph.node_type, not graph.relations
        self.x = {name: as_tensor(nodes.x).to(device) for name, nodes in graph.types.items()}
        if normalization not in NORMALIZATIONS:
            raise InputError(
                f"there is no normalization {normalization!r}; choose from {', '.join(NORMALIZATIONS)}"
            )
        self.fanouts, self.latest = fanouts, latest
        self.powers, self.self_loops = NORMALIZATIONS[normalization], self_loops
        relations = {relation.key: relation for relation in relations_of(graph)}
        self._places = {name: place for place, name in enumerate(relations)}
        self.opposites = {name: graph.opposite(relation).key for name, relation in relations.items()}
        needed = [name for hop in fanouts for name in hop]
        if self.powers[1]:  # a source's degree is that of its row in the other direction
            needed += [self.opposites[name] for name in needed]
        self.seeds, self.times = (
            torch.tensor(part, device=device) for part in (seeds.astype(np.int32), times)
        )
        self.relations, self.cutoffs = {}, {}
        distinct, places = np.unique(times, return_inverse=True)  # in order, they are found much faster
        for name in dict.fromkeys(needed):
            timed = timed_relation(graph, relations[name])
            self.relations[name] = timed.to(device)
            self.cutoffs[name] = timed.cutoffs(distinct)[places].to(device)

    def __call__(self, chosen: Tensor, key: Tensor) -> Batch | TypedBatch:
        """`chosen` are places among the seeds, on the graph's device."""
        seeds, times = self.seeds.index_select(0, chosen), self.times.index_select(0, chosen)
        cutoffs = {name: found.index_select(0, chosen) for name, found in self.cutoffs.items()}
        blocks, frontier = [], {self.entity: seeds}
        trees = {self.entity: torch.arange(len(seeds), device=seeds.device)}
        sampled_edges = seeds.new_zeros((), dtype=torch.int64)
        for hop, fanouts in enumerate(self.fanouts):
            own = {name: Neighbors.gathering(nodes, len(self.x[name])) for name, nodes in frontier.items()}
            relations, edges = {}, {}
            for name, fanout in fanouts.items():
                if (nodes := frontier.get(name[2])) is not None:
                    relation, stream = self.relations[name], random_stream(hop, self._places[name])
                    before = cutoffs[name].index_select(0, trees[name[2]])
                    latest = self.latest and relation.table.time is not None
                    sample = kernels.sample_before(
                        relation.rows, nodes, before, fanout, key, stream, latest=latest
                    )
                    relations[name] = self._normalized(name, sample, trees[name[2]], cutoffs)
                    edges[name], sampled_edges = sample.edges, sampled_edges + sample.neighbors.count.sum()
            block = TypedBlock(frontier, relations, own, trees, edges)
            if hop < len(self.fanouts) - 1:
                frontier, trees, block = renumber_trees(block)
            blocks.append(block)
        tables = {name: relation.table for name, relation in self.relations.items()}
        batch = TypedBatch(self.x, blocks[::-1], key, sampled_edges, {}, None, times, chosen, tables)
        return self._plain(batch) if self.is_plain else batch

    def _plain(self, batch: TypedBatch) -> Batch:
        ((name, relation),), entity = self.relations.items(), self.entity
        return Batch(
            self.x[entity],
            [block.relations[name] for block in batch.blocks],
            [block.nodes[entity] for block in batch.blocks],
            batch.key,
            batch.sampled_edges,
            seed_time=batch.seed_time,
            input_id=batch.input_id,
            edge_table=relation.table,
            trees=[block.trees[entity] for block in batch.blocks],
            edges=[block.edges[name] for block in batch.blocks],
        )

    def _normalized(
        self, name: RelationKey, sample: TimedSample, trees: Tensor, cutoffs: Mapping[RelationKey, Tensor]
    ) -> Neighbors:
        """As `normalization.adjacency`. A source's degree differs between trees, so it joins the weights."""
        relation, rows, (left_power, right_power) = self.relations[name], sample.neighbors, self.powers
        weights = relation.table.weight
        if self.powers == NORMALIZATIONS["random-walk"] and weights is None and not self.self_loops:
            return rows
        weight = None
        if weights is not None and len(weights):
            weight = take(weights, sample.edges) * (sample.edges >= 0)
        if right_power:
            opposite = self.relations[self.opposites[name]]
            before = cutoffs[self.opposites[name]][trees]
            before = before.repeat_interleave(rows.count if rows.fanout is None else rows.fanout)
            eligible = kernels.sample_before(opposite.rows, rows.indices, before, 0, 0).eligible
            right = self._power(opposite.strengths(rows.indices, eligible), right_power) * (rows.indices >= 0)
            weight = right if weight is None else weight * right
        strengths = relation.strengths(rows.own, sample.eligible)
        left = self._power(strengths, left_power)
        loop = left * self._power(strengths, right_power) if self.self_loops else None
        return rows._replace(weight=weight, row_scale=left * sample.eligible, loop=loop)

    def _power(self, strengths: Tensor, power: float) -> Tensor:
        """A negative power of a zero degree is taken as zero."""
        strengths = strengths + self.self_loops
        return torch.where((strengths > 0) | (power == 0), strengths**power, 0)
