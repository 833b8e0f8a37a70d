"""Temporal sampling, ours and pyg-lib's, on an undirected graph whose edges and seeds get random times.

pyg-lib takes the edges at or before a time, and we those before it, so its seeds' times are a step earlier.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, cycle, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.speed.work import CHECKED_SEEDS, Task, Work

STEPS = 1 << 16


def our_task(work: Work, merged: bool) -> Task:
    """The loader. `merged` goes on to one disjoint graph with each edge's number, which pyg-lib returns."""
    from ocgnn_scale import NeighborLoader
    from ocgnn_scale.graph import open_store
    from ocgnn_scale.graph.events import Events

    sources, targets, times = _events(work)
    events = Events(("node", "edges", "node"), sources, targets, times.astype(np.float64), in_steps=True)
    graph = replace(open_store(work.graph), events=(events,))
    seeds, moments = _seeds(graph.num_nodes)
    options: dict[str, Any] = {"temporal_strategy": work.strategy, "shuffle": False}
    loader = NeighborLoader(graph, seeds, work.fanout, work.batch, times=moments, **options)
    batches = chain.from_iterable(repeat(loader))

    def outputs() -> list[Tensor]:
        found = next(iter(loader)).subgraph()
        return [_checked(found.batch[found.edge_index[1]], found.edge_number)]

    return Task((lambda: next(batches).subgraph()) if merged else (lambda: next(batches)), outputs)


def task(work: Work, form: str) -> Task:
    """pyg-lib's sampler called directly, on rows that were sorted beforehand. `form` is the ids' type."""
    import pyg_lib

    index = getattr(torch, form)
    sources, targets, times = _events(work)
    seeds, moments = _seeds(len(np.load(Path(work.graph, "indptr.npy"), mmap_mode="r")) - 1)
    ends = np.column_stack([sources, targets]).ravel()  # each edge stands at both of its ends
    order = torch.from_numpy(ends).argsort(stable=True).numpy()
    # NumPy asks for huge pages, so that pyg-lib's reads have them as ours do.
    kind = torch.empty(0, dtype=index).numpy().dtype
    indptr = torch.from_numpy(np.r_[0, np.bincount(ends, minlength=len(seeds)).cumsum()].astype(kind))
    column, edge_time = (
        torch.from_numpy(part) for part in (ends[order ^ 1].astype(kind), times[order >> 1].astype(np.int64))
    )
    parts = torch.from_numpy(seeds).to(index), torch.from_numpy(moments) - 1
    batches: Iterator[Any] = cycle(zip(*(part.split(work.batch) for part in parts), strict=True))

    def run() -> Any:
        nodes, seed_time = next(batches)
        return pyg_lib.sampler.neighbor_sample(
            *(indptr, column, nodes, list(work.fanout)),
            edge_time=edge_time,
            seed_time=seed_time,
            disjoint=True,
            temporal_strategy=work.strategy,
        )

    def outputs() -> list[Tensor]:
        row, _, nodes, places, *_ = run()
        return [_checked(nodes[row, 0], torch.from_numpy(order[places.numpy()] >> 1))]

    return Task(run, outputs)


def _events(work: Work) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.uint16]]:
    """The sources, targets and times of the edges, each pair once, in order of time."""
    indptr, indices = (np.load(Path(work.graph, f"{name}.npy")) for name in ("indptr", "indices"))
    rows = np.arange(len(indptr) - 1, dtype=np.int32).repeat(np.diff(indptr))
    once = indices < rows
    times = np.random.default_rng(0).integers(STEPS, size=int(once.sum()), dtype=np.uint16)
    order = times.argsort(kind="stable")
    return indices[once][order], rows[once][order], times[order]


def _seeds(nodes: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    rng = np.random.default_rng(1)
    return rng.permutation(nodes), rng.integers(STEPS, size=nodes)


def _checked(trees: Tensor, edges: Tensor) -> Tensor:
    """[checked seeds, edges] how often each edge stands in each seed's tree."""
    kept = trees < CHECKED_SEEDS
    counts = torch.zeros(CHECKED_SEEDS, int(edges.max()) + 1)
    return counts.index_put_((trees[kept].long(), edges[kept].long()), torch.ones(()), accumulate=True)
