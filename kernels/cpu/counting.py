"""Kernels over a direct-address table: relabelling nodes and counting values in buckets."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.cpu.intrinsics import peek, prefetch
from ocgnn_scale.kernels.cpu.launch import Array, compiled

_AHEAD = 32  # entries between a prefetch and its use


def relabel(nodes: Tensor, indices: Tensor, slots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    given, entries = nodes.contiguous().numpy(), indices.numpy()
    sources = np.empty(len(given) + len(entries) + 1, given.dtype)
    own, places = np.empty_like(given), np.empty_like(entries)
    size = _relabel(given, entries, slots.numpy(), sources, own, places)
    return torch.from_numpy(sources[:size]), torch.from_numpy(own), torch.from_numpy(places)


def histogram(values: Tensor, buckets: int) -> Tensor:
    counts = np.zeros(buckets, np.int64)
    _count(values.numpy().view(np.uint32), counts)
    return torch.from_numpy(counts)


@compiled
def _relabel(nodes: Array, indices: Array, slots: Array, sources: Array, own: Array, places: Array) -> int:
    """New sources are numbered as they are met. One thread does it: the table's latency is all the cost."""
    for i in range(len(nodes)):
        sources[i], own[i] = nodes[i], i if nodes[i] >= 0 else -1
        if nodes[i] >= 0:
            slots[nodes[i]] = i
    size = len(nodes)
    for e in range(len(indices)):
        prefetch(slots, peek(indices, min(e + _AHEAD, len(indices) - 1)))
        node, place = indices[e], -1
        if node >= 0:  # whether a node is new cannot be predicted, so nothing branches on it
            known = peek(slots, node)
            place = size if known < 0 else known
            slots[np.uint64(node)], sources[np.uint64(size)] = place, node
            size += known < 0
        places[e] = place
    for i in range(size):
        if sources[i] >= 0:
            slots[np.uint64(sources[i])] = -1
    return size


@compiled
def _count(bits: Array, counts: Array) -> None:
    for value in bits:
        if value >> 16 < len(counts):
            counts[value >> 16] += 1
