"""The ops of temporal sampling. In a row that is sorted by time, "before t" is only a smaller count."""

from typing import NamedTuple

import torch
from torch import Tensor

from ocgnn_scale.kernels.backends import kernel
from ocgnn_scale.kernels.neighbors import Neighbors, TimedRows
from ocgnn_scale.kernels.sampling import checked_nodes, key_tensor, table_starts


class TimedSample(NamedTuple):
    neighbors: Neighbors
    edges: Tensor  # like `neighbors.indices`: which edge each entry is; unused places hold -1
    eligible: Tensor  # [R] int32: how many entries each row had before its time


def sample_before(
    rows: TimedRows,
    nodes: Tensor,
    before: Tensor,
    fanout: int,
    key: int | Tensor,
    stream: int = 0,
    *,
    latest: bool = False,
) -> TimedSample:
    """For each of `nodes`, up to `fanout` distinct entries of its row with edge numbers below `before`.

    They are chosen uniformly, or are the `latest` ones in order of time. A fan-out of -1 takes them all, and
    node -1 is padding. The draws follow a node's place in `nodes`, so a repeated node gets a sample of its
    own. No weight or scale is carried over, since those of a whole row would tell of its later entries.
    """
    graph = rows.neighbors
    nodes = checked_nodes(graph, nodes, fanout)
    if before.shape != nodes.shape or before.dtype != torch.int64 or before.device != nodes.device:
        raise ValueError(
            f"before must be int64 [{len(nodes)}] on {nodes.device}, an edge's number for each node"
        )
    if rows.edges.shape != graph.indices.shape or not rows.edges.is_contiguous():
        raise ValueError("the rows need an edge's number for each of their indices, in one contiguous vector")
    sample, width = kernel("sample_before", nodes), max(fanout, 0)
    eligible, table, edges = sample(
        rows, nodes, before.contiguous(), width, latest, key_tensor(key, nodes), stream
    )
    if fanout >= 0:
        count = eligible.clamp(max=fanout)
        found = Neighbors(table_starts(count, fanout), count, table, nodes, graph.num_sources, fanout)
        return TimedSample(found, edges, eligible)
    _, places = graph.select(nodes)._replace(count=eligible).entries()
    start = eligible.cumsum(0) - eligible
    found = Neighbors(start, eligible, graph.indices[places], nodes, graph.num_sources)
    return TimedSample(found, rows.edges[places], eligible)


def number_new(known: Tensor, met: Tensor) -> tuple[Tensor, Tensor]:
    """Number the distinct values of `met` that are not `known`, in the order met, after the `known` ones.

    Returns the place in `met` at which each new value first stands, and the number of each of `met`. A known
    value has its first place in `known` as its number, and -1 is padding, whose number is -1. Unlike
    `relabel`, it needs no slot for each possible value, so a value can stand for a node in one seed's tree.
    """
    if not known.ndim == met.ndim == 1 or not known.dtype == met.dtype == torch.int64:
        raise ValueError("known and met must be vectors of int64")
    if known.device != met.device:
        raise ValueError(f"known is on {known.device}, but met is on {met.device}")
    found: tuple[Tensor, Tensor] = kernel("number_new", met)(known.contiguous(), met.contiguous())
    return found
