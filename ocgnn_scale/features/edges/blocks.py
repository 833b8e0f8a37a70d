"""The columns of many edges, a block at a time."""

from collections.abc import Callable, Generator, Iterator

import numpy as np
import torch

from ocgnn_scale.engine import Nodes
from ocgnn_scale.features.edges.history import History, by_column
from ocgnn_scale.features.edges.layout import Layout
from ocgnn_scale.features.edges.windows import Array
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.system.threads import in_threads

ROWS = 8_000
"""Edges in a block: few enough for the cache. At a power of two, its columns would evict each other."""

_MOST_THREADS = 3  # one thread that reads the history keeps no more busy

Block = tuple[Nodes | slice, Array]


def blocks(layout: Layout, graph: EdgeGraph, positions: Nodes | None) -> Iterator[Block]:
    """In order of time: where some edges are among the `positions`, and their values `by_column`."""
    _keep_freed_memory()
    history = History(layout, graph)
    wanted = None if positions is None else graph.places(positions)
    order = None if wanted is None else np.argsort(wanted, kind="stable")
    count = graph.num_nodes if wanted is None else len(wanted)
    for first in range(0, count, ROWS):
        part = slice(first, min(first + ROWS, count))
        if wanted is None or order is None:
            places = np.arange(part.start, part.stop)
            rows: Nodes | slice = part if graph.order is None else graph.positions(places)
        else:
            rows, places = order[part], wanted[order[part]]
        yield rows, by_column(history.columns(places), len(places))


def side_by_side[Result](work: Callable[[Block], Result], given: Iterator[Block]) -> Generator[Result]:
    """`map(work, given)`. A block is too small to divide among torch's threads, so each takes whole ones."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield from map(work, given)
        return
    torch.set_num_threads(1)
    try:
        yield from in_threads(work, given, min(threads, _MOST_THREADS))
    finally:
        torch.set_num_threads(threads)


def _keep_freed_memory() -> None:
    """glibc keeps twice as much as the largest array that it has freed, up to 32 MiB (see mallopt). With
    less, it would hand a block's arrays back to the system, and the next block would fault them in again."""
    np.empty(24 << 20, np.uint8)
