"""Whether passes over the whole graph run on the GPU or on the host.

A pass only adds up the rows that it gathers, so where they do not fit on the GPU the host is done with them
before they could be sent.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from ocgnn_scale import kernels, progress
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.relation import Relation
from ocgnn_scale.kernels import backends
from ocgnn_scale.ranks import CPU, Ranks
from ocgnn_scale.settings import Settings

_USABLE = 0.75  # of the GPU's free memory; the rest is for a chunk's or a batch's rows


def place_passes(graph: Graph, settings: Settings, ranks: Ranks) -> tuple[torch.device, str]:
    """The device and the back end for whole-graph passes."""
    device = ranks.device(settings.device)
    backend = kernels.resolve_backend(settings.backend, device)
    if device == CPU:
        return CPU, settings.backend
    size = sum(_node_bytes(nodes, settings) for nodes in graph.types.values())
    size += _edge_bytes(graph) + sum(map(_edge_bytes, graph.relations))
    for relation in graph.relations:  # the first hops of sparse relations are not held, or are narrow
        rows = min(len(relation.indptr) - 1, len(relation.indices) // 2)
        size += 4 * rows * graph.types[relation.source].num_features
    if fits(size, device, ranks):
        progress.say(f"Whole-graph passes run on {device} with the {backend} back end ({_mib(size)})")
        return device, settings.backend
    progress.say(f"Whole-graph passes run on the host: their {_mib(size)} do not fit on {device}")
    return CPU, host_backend(settings)


def fits(size: int, device: torch.device, ranks: Ranks) -> bool:
    """On every rank: they must all choose alike, or their exchanges would not pair up."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    room = _USABLE * (torch.cuda.mem_get_info(device)[0] + cached)
    return not ranks.sum(torch.tensor([int(size > room)]))


def host_backend(settings: Settings) -> str:
    """The GPU's kernels cannot do the host's part."""
    return "auto" if settings.backend in backends.PREFERRED["cuda"] else settings.backend


def total_bytes(parts: Iterable[object]) -> int:
    return sum(part.nbytes for part in parts if isinstance(part, Tensor))


def _node_bytes(nodes: Graph, settings: Settings) -> int:
    """The raw features, the prepared ones and their first hop; and a layer's input, messages and output."""
    return 4 * nodes.num_nodes * (3 * nodes.num_features + 3 * max(settings.hidden, settings.embedding_dim))


def _edge_bytes(rows: Graph | Relation) -> int:
    return rows.indptr.nbytes + rows.indices.nbytes * (1 + (rows.weights is not None))


def _mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"
