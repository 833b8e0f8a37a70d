"""Kernels over a direct-address table: relabelling nodes, and counting values in buckets for a quantile."""

import math

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.cpu.arrays import Array
from ocgnn_scale.kernels.cpu.compilation import compiled_leaf, leaf
from ocgnn_scale.kernels.cpu.intrinsics import (
    peek,
    prefetch,
)

_AHEAD = 32  # entries between a prefetch and its use
_OCTAVE = 128  # buckets
_LARGEST = float(np.finfo(np.float32).max)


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


def running_quantile(counts: Tensor, added: Tensor, q: float, horizon: float) -> Tensor:
    value = np.empty((), np.float32)
    value[()] = _quantile(counts.numpy(), added.numpy(), q, horizon)
    return torch.from_numpy(value)


@compiled_leaf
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


@compiled_leaf
def _count(bits: Array, counts: Array) -> None:
    for value in bits:
        if value >> 16 < len(counts):
            counts[value >> 16] += 1


@compiled_leaf
def _quantile(counts: Array, added: Array, q: float, horizon: float) -> float:
    new, total = 0, 0.0
    for bucket in range(len(counts)):
        new += added[bucket]
    fade = math.exp(-new / horizon)
    for bucket in range(len(counts)):
        counts[bucket] = counts[bucket] * fade + added[bucket]
        total += counts[bucket]
    if total < 0.5:
        return math.nan
    rank = (total - 1) * q
    whole = np.floor(rank)
    low, high = (
        _value_at(counts, min(whole + 0.5, total - 0.5)),
        _value_at(counts, min(whole + 1.5, total - 0.5)),
    )
    return float(low + (high - low) * (rank - whole))


@leaf
def _value_at(counts: Array, place: float) -> float:
    """The value with so much weight below it. It passes over whole octaves first, whose sums vectorise."""
    bucket = 0
    while bucket + _OCTAVE < len(counts):
        weight = 0.0
        for step in range(_OCTAVE):
            weight += peek(counts, bucket + step)
        if weight >= place:
            break
        bucket, place = bucket + _OCTAVE, place - weight
    while bucket + 1 < len(counts) and peek(counts, bucket) < place:
        bucket, place = bucket + 1, place - peek(counts, bucket)
    low = np.float64(np.int32(bucket << 16).view(np.float32))
    high = min(np.float64(np.int32((bucket + 1) << 16).view(np.float32)), _LARGEST)
    return float(low + (high - low) * place / peek(counts, bucket))
