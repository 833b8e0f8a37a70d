"""How tightly knit a node's surroundings are, in time linear in the edges."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.kernels.cpu.intrinsics import prefetch
from ocgnn_scale.kernels.cpu.launch import Array, compiled
from ocgnn_scale.system.threads import in_threads
from ocgnn_scale.views.passes import Passes

HUB_DEGREE = 256
"""Neighbours with more links than this are passed over, so an edge costs at most this many look-ups."""

_ROWS_A_JOB = 2048
_AHEAD = 4  # neighbours between the prefetch of a row and its use


def shared_neighbors(passes: Passes) -> Tensor:
    """[N] the mean of |N(v) ∩ N(u)| over those neighbours u of v that are not hubs.

    It is k − 2 in a clique of k nodes. Nothing is sampled, so it does not depend on how nodes are numbered.
    """
    graph = passes.graph
    arrays = [array.view() for array in (graph.indptr, graph.indices, graph.degrees <= HUB_DEGREE)]
    for array in arrays:
        array.flags.writeable = False  # a store's arrays are read-only, and each kind would be compiled anew
    indptr, indices, ordinary = arrays

    def chunk(rows: slice) -> Tensor:
        shared = np.empty(rows.stop - rows.start, np.float32)

        def job(low: int) -> None:
            marks = np.zeros(graph.num_nodes // 64 + 1, np.uint64)
            _count(indptr, indices, ordinary, marks, rows.start + low, shared[low : low + _ROWS_A_JOB])

        list(in_threads(job, range(0, len(shared), _ROWS_A_JOB), torch.get_num_threads()))
        return torch.from_numpy(shared)

    return passes.ranks.map_rows("Counting triangles", (graph.num_nodes,), chunk)


@compiled
def _count(indptr: Array, indices: Array, ordinary: Array, marks: Array, low: int, out: Array) -> None:
    """`marks` has a bit for each node, set for the neighbours of the node in hand. It stays in cache."""
    one, word, bit = np.uint64(1), np.uint64(6), np.uint64(63)
    last = len(indices) - 1
    for i in range(len(out)):
        start, end = indptr[low + i], indptr[low + i + 1]
        for e in range(start, end):
            u = np.uint64(indices[e])
            marks[u >> word] |= one << (u & bit)
        found, visited = np.uint64(0), 0
        for e in range(start, end):
            prefetch(indptr, np.int64(indices[min(e + 2 * _AHEAD, last)]))
            upcoming = indptr[indices[min(e + _AHEAD, last)]]
            for line in range(0, 64, 16):
                prefetch(indices, upcoming + line)
            neighbor = indices[e]
            if ordinary[neighbor]:
                visited += 1
                for f in range(indptr[neighbor], indptr[neighbor + 1]):
                    w = np.uint64(indices[np.uint64(f)])
                    found += marks[w >> word] >> (w & bit) & one
        for e in range(start, end):
            marks[indices[e] >> 6] = 0
        out[i] = found / max(visited, 1)
