"""The loader, for those who write their own loop."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ocgnn_scale.datasets import as_graph
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.sampling.blocks import BlockSampler, Sampler
from ocgnn_scale.gnn.sampling.relations import RelationSampler, relation_fanouts
from ocgnn_scale.gnn.sampling.seeds import ShuffledSeeds
from ocgnn_scale.gnn.sampling.temporal import TemporalSampler, seed_times
from ocgnn_scale.gnn.sampling.timed_rows import relations_of
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.normalization import adjacency, as_tensor, relation_adjacency
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.kernels import random_key
from ocgnn_scale.settings import FANOUT, Settings, checked
from ocgnn_scale.system.limits import MAX_DEPTH


class NeighborLoader:
    """Yields a `Batch` for every `batch_size` of the seeds. Each pass is a new epoch, with new samples.

    `seeds` are ids or a mask, and default to every node. `fanout` has the seeds' own hop first. The blocks
    carry the normalisation, so `kernels.aggregate(h, block)` estimates the normalised adjacency times h.

    A graph with several relations gives a `TypedBatch`, whose seeds are of the type that is ranked. There
    `fanout` may also give each of some relations its own list, by PyG's key. A 0 skips it at that hop.

    With `times`, one for each seed or one for all, every hop draws only edges from before the seed's time:
    uniformly, or the latest if `temporal_strategy` is "last". Each seed then has a tree of its own, and may
    be given several times. An edge's time is its own, or that of its source node, or the later of the two.
    """

    def __init__(
        self,
        graph: Any,
        seeds: Any = None,
        fanout: Sequence[int] | Mapping[RelationKey, Sequence[int]] = (15, 10),
        batch_size: int = 1024,
        *,
        times: Any = None,
        temporal_strategy: str = "uniform",
        shuffle: bool = True,
        seed: int = 0,
        normalization: str = "random-walk",
        self_loops: bool = False,
        device: torch.device | str = "cpu",
    ) -> None:
        Settings(batch_size=batch_size, seed=seed)  # which checks them
        graph = as_graph(graph)
        nodes = np.arange(graph.num_nodes) if seeds is None else graph.locate(seeds)
        if not len(nodes):
            raise InputError("there are no seeds; give at least one node")
        if graph.relations and self_loops:
            raise InputError(
                "relations take no self loops; each block's `own` rows gather the nodes themselves"
            )
        if temporal_strategy not in ("uniform", "last"):
            raise InputError(f"temporal_strategy is {temporal_strategy!r}, but must be uniform or last")
        self._sampler: Sampler | TemporalSampler
        keys, fanouts = _fanouts(graph, fanout)
        if times is not None:
            moments, latest = seed_times(graph, times, len(nodes)), temporal_strategy == "last"
            self._sampler = TemporalSampler(
                graph, nodes, moments, fanouts, latest, normalization, self_loops, device
            )
        elif temporal_strategy != "uniform":
            raise InputError("the last edges are those before a seed's time; give `times` too")
        elif graph.relations:
            rows = {key: relation_adjacency(graph, key, normalization).to(device) for key in keys}
            x = {name: as_tensor(part.x).to(device) for name, part in graph.types.items()}
            self._sampler = RelationSampler(rows, x, graph.node_type, fanouts)
        else:
            neighbors = adjacency(graph, normalization, self_loops).to(device)
            hops = [hop[keys[0]] for hop in fanouts]
            self._sampler = BlockSampler(neighbors, as_tensor(graph.x).to(device), hops)
        self._nodes = nodes
        self._seeds = ShuffledSeeds(np.arange(len(nodes)), batch_size, seed if shuffle else None)
        self._y = None if graph.y is None else as_tensor(graph.y).to(device)
        self._seed, self._device = seed, device
        self.epoch = 0

    def __len__(self) -> int:
        return self._seeds.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        self.epoch += 1
        return map(self._batch, range((self.epoch - 1) * len(self), self.epoch * len(self)))

    def _batch(self, step: int) -> Any:
        key = torch.tensor([random_key(self._seed, step)], device=self._device)
        chosen = self._seeds.at(step)
        seeds = chosen if isinstance(self._sampler, TemporalSampler) else self._nodes[chosen]
        return self._sampler(torch.from_numpy(seeds).to(self._device), key)._replace(y=self._y)


def _fanouts(graph: Graph, fanout: Any) -> tuple[list[RelationKey], list[dict[RelationKey, int]]]:
    """The graph's relations, and for each hop the fan-outs of those that it samples."""
    keys = [relation.key for relation in relations_of(graph)]
    if not (graph.relations and isinstance(fanout, Mapping)):
        return keys, relation_fanouts(keys, graph.node_type, checked("fanout", fanout, FANOUT))
    if unknown := [key for key in fanout if key not in keys]:
        raise InputError(f"the graph has no relation {unknown[0]}; it has {', '.join(map(str, keys))}")
    depths = {len(hops) for hops in fanout.values()}
    if len(depths) != 1 or not 1 <= max(depths) <= MAX_DEPTH:
        raise InputError(f"every relation's fanout must have the same length, from 1 to {MAX_DEPTH}")
    fanouts: list[dict[RelationKey, int]] = [{} for _ in range(max(depths))]
    for key, hops in fanout.items():
        for hop, most in zip(fanouts, hops, strict=True):
            if most:
                (hop[key],) = checked(f"a fanout of {key}", [most], FANOUT)
    return keys, fanouts
