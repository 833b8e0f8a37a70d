"""GraphSAGE on a typed graph, as fast as we know how to write it on a library's sampler and sparse product.

Each layer computes only the types and the rows that the next one reads. A type has one own term, where
`HeteroConv` would compute one for each relation, and the terms are added up in place.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from bench.speed.contenders.blocks import Block
from bench.speed.contenders.peer import descent, distances, seed_batches, with_gradients
from bench.speed.work import CHECKED_SEEDS, EMBEDDING, Task, Work, centered

Key = tuple[str, str, str]

_RELATION_COLUMNS = 3  # for each relation into a type; the peers get stand-ins for them


class TypedCsr(NamedTuple):
    """Row v of a relation lists the nodes that v receives from."""

    entity: str
    indptr: dict[Key, Tensor]  # int64
    indices: dict[Key, Tensor]  # int64
    x: dict[str, Tensor]

    def hops(self, depth: int) -> list[list[Key]]:
        """The relations that each hop needs, the seeds' own first."""
        met, hops = {self.entity}, []
        for _ in range(depth):
            hops.append([key for key in self.indptr if key[2] in met])
            met |= {key[0] for key in hops[-1]}
        return hops


class TypedLibrary(Protocol):
    fused_update: bool

    def sample(self, seeds: Tensor) -> tuple[dict[str, Tensor], Sequence[dict[Key, Block]]]:
        """The source nodes of each type, seeds first, and each layer's blocks, the outermost first."""


@lru_cache(maxsize=2)  # the graph of the checks, and the one being timed
def read_typed_store(store: str) -> TypedCsr:
    facts = json.loads(Path(store, "store.json").read_bytes())
    graph = TypedCsr(facts["node_type"], {}, {}, {})
    for place, relation in enumerate(facts["relations"]):
        key = relation["source"], "rev_" * relation["reverse"] + relation["name"], relation["target"]
        for name, arrays in (("indptr", graph.indptr), ("indices", graph.indices)):
            arrays[key] = torch.from_numpy(
                np.load(Path(store, f"relation-{place}-{name}.npy")).astype(np.int64)
            )
    for place, part in enumerate([facts, *facts["other_types"]]):
        x = centered(np.load(Path(store, f"type-{place}-x.npy" if place else "x.npy")))
        width = _RELATION_COLUMNS * sum(key[2] == part["node_type"] for key in graph.indptr)
        stand_ins = np.random.default_rng(place).standard_normal((len(x), width), np.float32)
        graph.x[part["node_type"]] = torch.from_numpy(np.concatenate([x, stand_ins], 1))
    return graph


def initial_weights(work: Work, graph: TypedCsr) -> dict[tuple[int, Key | str], Tensor]:
    """By layer and by relation, or by type for the own term. They are the same for every contender."""
    weights, depth = {}, len(work.fanout)
    for layer, keys in enumerate(graph.hops(depth)[::-1]):
        for name, source in ({key: key[0] for key in keys} | {key[2]: key[2] for key in keys}).items():
            inputs = work.hidden if layer else graph.x[source].shape[1]
            rng = np.random.default_rng([layer, zlib.crc32(str(name).encode())])
            values = rng.uniform(-1, 1, (inputs, work.hidden if layer < depth - 1 else EMBEDDING))
            weights[layer, name] = torch.from_numpy(values / inputs**0.5).float().requires_grad_()
    return weights


def typed_task(work: Work, library_for: Callable[[Work, TypedCsr], TypedLibrary]) -> Task:
    graph = read_typed_store(work.graph)
    library, weights = library_for(work, graph), initial_weights(work, graph)

    def embed(seeds: Tensor) -> Tensor:
        nodes, layers = library.sample(seeds)
        h = {name: graph.x[name].index_select(0, rows) for name, rows in nodes.items()}
        for layer, blocks in enumerate(layers):
            z = {}
            for key, block in blocks.items():
                source, _, target = key
                if target not in z:
                    z[target] = h[target][: block.rows] @ weights[layer, target]
                z[target].addmm_(block.reduce(h[source], "mean"), weights[layer, key])
            h = z if blocks is layers[-1] else {name: rows.relu_() for name, rows in z.items()}
        return h[graph.entity]

    batches, trained = seed_batches(len(graph.x[graph.entity]), work.batch), list(weights.values())
    descend = descent(trained, library.fused_update)
    return Task(
        lambda: descend(distances(embed(next(batches)))),
        lambda: with_gradients(embed(torch.arange(CHECKED_SEEDS)), trained),
    )
