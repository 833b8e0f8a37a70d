"""Each kernel on this graph's own operands, beside a loop that only reads the same memory."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.benchmark.bandwidth import fastest_reader
from ocgnn_scale.benchmark.clock import median_seconds
from ocgnn_scale.kernels import Neighbors
from ocgnn_scale.settings import Settings
from ocgnn_scale.system import memory

_NODES = 16_384  # in a call: a batch's outer hop, or a chunk of exact scoring
_BATCHES = 8  # taken in turn, so that a call does not find the last one's rows in the cache


class Probe(NamedTuple):
    op: str
    run: Callable[[], object]
    table: Tensor
    rows: Tensor
    """The op must read `table[rows]`. What else it moves is far smaller, or is its own output."""


def kernel_rates(x: Tensor, graph: Neighbors, settings: Settings, seconds: float) -> list[dict[str, Any]]:
    """For each op's forward pass, its time, the GB/s that it reads, and the GB/s of that reading alone."""
    generator = torch.Generator().manual_seed(settings.seed)
    narrow = torch.from_numpy(memory.allocate((len(x), settings.embedding_dim), "float32"))
    narrow = narrow.uniform_(generator=generator).to(x.device)  # stands for a layer's projected rows
    batches = [list(_probes(x, narrow, graph, settings, generator)) for _ in range(_BATCHES)]
    return [_rate(probes, seconds) for probes in zip(*batches, strict=True)]


def _rate(probes: tuple[Probe, ...], seconds: float) -> dict[str, Any]:
    op, _, table, _ = probes[0]
    size = sum(len(probe.rows) for probe in probes) / len(probes) * table.shape[1] * table.itemsize
    taken = median_seconds(lambda i: probes[i % len(probes)].run(), table.device, seconds)
    least, _ = fastest_reader([(probe.table, probe.rows) for probe in probes], seconds)
    return {"op": op, "seconds": taken, "gb_per_second": size / taken / 1e9, "ceiling": size / least / 1e9}


def _probes(
    x: Tensor, narrow: Tensor, graph: Neighbors, settings: Settings, generator: torch.Generator
) -> Iterator[Probe]:
    size, fanout, key = (
        min(_NODES, len(x)),
        settings.fanout[-1],
        int(torch.randint(2**31, (), generator=generator)),
    )
    nodes = torch.randint(len(x), (size,), generator=generator).to(x.device)
    first = int(torch.randint(len(x) - size + 1, (), generator=generator))
    block, whole = (
        kernels.sample_neighbors(graph, nodes, fanout, key),
        graph.select(slice(first, first + size)),
    )
    sampled, exact = (rows.indices[rows.entries()[1]].long() for rows in (block, whole))
    weight = torch.rand(x.shape[1], settings.hidden, generator=generator).to(x.device)
    center, slots = narrow[0].clone(), torch.full_like(graph.count, -1)
    hidden = torch.rand(size, settings.hidden, generator=generator).to(x.device)
    in_order = torch.arange(size, device=x.device)

    if fanout > 0:
        row = nodes[block.entries()[0]]
        offsets = torch.randint(2**31, row.shape, generator=generator).to(x.device) % graph.count[row]
        places = graph.start[row] + offsets  # as many as the sampler reads, in the same rows
        yield Probe(
            "sample_neighbors",
            lambda: kernels.sample_neighbors(graph, nodes, fanout, key),
            graph.indices[:, None],
            places,
        )
    yield Probe("relabel", lambda: kernels.relabel(block, slots), slots[:, None], sampled)
    yield Probe("aggregate", lambda: kernels.aggregate(x, block), x, sampled)
    yield Probe("aggregate, projected", lambda: kernels.aggregate(x, block, weight), x, sampled)
    yield Probe(
        "aggregate_distance", lambda: kernels.aggregate_distance(narrow, whole, center), narrow, exact
    )
    if settings.encoder == "gat":
        yield Probe(
            "attend", lambda: kernels.attend(narrow, block, center[None], center[None]), narrow, sampled
        )
    yield Probe("dropout", lambda: kernels.dropout(hidden, block.own, 0.2, key), hidden, in_order)
    yield Probe("histogram", lambda: kernels.histogram(hidden.view(-1)), hidden, in_order)
