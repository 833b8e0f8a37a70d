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
    """

    def __init__(
        self,
        graph: Any,
        seeds: Any = None,
        fanout: Sequence[int] | Mapping[RelationKey, Sequence[int]] = (15, 10),
        batch_size: int = 1024,
        *,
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
        self._sampler: Sampler
        if not graph.relations:
            neighbors, x = (
                adjacency(graph, normalization, self_loops).to(device),
                as_tensor(graph.x).to(device),
            )
            self._sampler = BlockSampler(neighbors, x, checked("fanout", fanout, FANOUT))
        elif self_loops:
            raise InputError(
                "relations take no self loops; each block's `own` rows gather the nodes themselves"
            )
        else:
            self._sampler = _relation_sampler(graph, fanout, normalization, device)
        self._seeds = ShuffledSeeds(nodes, batch_size, seed if shuffle else None)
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
        seeds = torch.from_numpy(self._seeds.at(step)).to(self._device)
        return self._sampler(seeds, key)._replace(y=self._y)


def _relation_sampler(graph: Graph, fanout: Any, normalization: str, device: torch.device | str) -> Sampler:
    keys = [relation.key for relation in graph.relations]
    if isinstance(fanout, Mapping):
        keys += [key for key in fanout if key not in keys]  # which `relation_adjacency` refuses
        depths = {len(hops) for hops in fanout.values()}
        if len(depths) != 1 or not 1 <= max(depths) <= MAX_DEPTH:
            raise InputError(f"every relation's fanout must have the same length, from 1 to {MAX_DEPTH}")
        fanouts: list[dict[RelationKey, int]] = [{} for _ in range(max(depths))]
        for key, hops in fanout.items():
            for hop, most in zip(fanouts, hops, strict=True):
                if most:
                    (hop[key],) = checked(f"a fanout of {key}", [most], FANOUT)
    else:
        fanouts = relation_fanouts(keys, graph.node_type, checked("fanout", fanout, FANOUT))
    rows = {key: relation_adjacency(graph, key, normalization).to(device) for key in keys}
    x = {name: as_tensor(nodes.x).to(device) for name, nodes in graph.types.items()}
    return RelationSampler(rows, x, graph.node_type, fanouts)
