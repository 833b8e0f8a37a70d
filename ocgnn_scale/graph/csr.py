"""Edge lists to CSR by an external sample sort, in bounded memory.

An edge is one 63-bit key, `target << 32 | source << 1 | mirrored`, so sorted keys are CSR order. Edges are
sorted a run at a time. Samples of the runs then cut the key space into ranges of about one run's size, and
each range is gathered from all runs and sorted again. Every pass reads and writes in order, so a spill to
disk costs little, and the work is NumPy's vectorised sort, which needs no compiling.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale import progress
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import memory
from ocgnn_scale.system.threads import in_threads

EdgeChunk = tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]
"""Sources, targets and optional weights of some edges. Either all chunks of a graph have weights, or none."""

RUN_EDGES = 1 << 19
_SAMPLES_PER_RUN = 4096
_MAX_SLAB = 1 << 26  # runs share slabs, because every spilled array holds a file descriptor


class Csr(NamedTuple):
    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    weights: NDArray[np.float32] | None


class _Run(NamedTuple):
    keys: NDArray[np.int64]
    weights: NDArray[np.float32] | None


def build_csr(
    chunks: Iterable[EdgeChunk],
    num_nodes: int,
    *,
    directed: bool,
    origin: str,
    num_sources: int | None = None,
) -> Csr:
    """Check the edges, drop self loops, merge repeats, mirror unless `directed`, and sort each row.

    Weights of repeats in one direction add up. Mirroring takes the larger of the two directions, so that
    building a built graph again changes nothing.

    `num_sources` says that the sources are nodes of another type. Such edges are directed and have no loops.
    """
    sort = partial(
        _sorted_run, num_nodes=num_nodes, num_sources=num_sources, directed=directed, origin=origin
    )
    runs = list(_stored(in_threads(sort, _pieces(chunks))))
    most = sum(len(run.keys) for run in runs)
    indptr = memory.allocate(num_nodes + 1, np.int64)
    indices = memory.allocate(most, np.int32)
    weights = memory.allocate(most, np.float32) if runs and runs[0].weights is not None else None
    done = 0
    with progress.bar("Sorting edges", most) as advance:
        for rows, lengths, sources, strengths in in_threads(_merged, _ranges(runs)):
            indptr[rows + 1] += lengths  # a hub's row may span several ranges
            indices[done : done + len(sources)] = sources
            if weights is not None and strengths is not None:
                if strengths.max() == np.inf:
                    raise InputError(
                        f"{origin}: the weights of a repeated edge add up past 3e38; rescale them"
                    )
                weights[done : done + len(sources)] = strengths
            done += len(sources)
            advance(len(sources))
    np.cumsum(indptr, out=indptr)
    return Csr(indptr, indices[:done], None if weights is None else weights[:done])


def _pieces(chunks: Iterable[EdgeChunk]) -> Iterator[tuple[int, EdgeChunk]]:
    """Chunks of at most `RUN_EDGES`, each with the number of its first edge."""
    first = 0
    for source, target, weights in chunks:
        for low in range(0, len(source), RUN_EDGES):
            piece = slice(low, low + RUN_EDGES)
            yield first + low, (source[piece], target[piece], None if weights is None else weights[piece])
        first += len(source)


def _sorted_run(
    piece: tuple[int, EdgeChunk], num_nodes: int, num_sources: int | None, directed: bool, origin: str
) -> _Run:
    first, (source, target, weights) = piece
    source = checked_nodes(source, num_sources or num_nodes, origin, first)
    target = checked_nodes(target, num_nodes, origin, first)
    weights = None if weights is None else _checked_weights(weights, origin, first)
    if num_sources is None and not (proper := source != target).all():
        source, target, weights = source[proper], target[proper], None if weights is None else weights[proper]
    keys = target << 32 | source << 1
    if not directed:
        keys = np.concatenate([keys, source << 32 | target << 1 | int(weights is not None)])
        weights = None if weights is None else np.tile(weights, 2)
    return _without_repeats(keys, weights)


def checked_nodes(ends: NDArray[Any], num_nodes: int, origin: str, first: int) -> NDArray[np.int64]:
    """One end of some edges, as int64. `first` is the number of the first edge, for the error."""
    whole = ends.dtype.kind in "iu" or (ends == np.floor(ends)).all()
    if not (whole and ends.min().item() >= 0 and ends.max().item() < num_nodes):
        at = np.argmin((ends >= 0) & (ends < np.float64(num_nodes)) & (ends == np.floor(ends)))
        raise InputError(
            f"{origin}: edge {first + at} names node {ends[at]}, which does not exist; "
            f"the {num_nodes:,} nodes are numbered from 0 to {num_nodes - 1}"
        )
    return ends.astype(np.int64, copy=False)


def _checked_weights(weights: NDArray[Any], origin: str, first: int) -> NDArray[np.float32]:
    with np.errstate(over="ignore", invalid="ignore"):
        single = weights.astype(np.float32)
    if not (usable := (single > 0) & (single < np.inf)).all():
        at = np.argmin(usable)
        raise InputError(
            f"{origin}: edge {first + at} has weight {weights[at]}; "
            "weights must be positive and finite in float32, so drop the edge or rescale"
        )
    return single


def _without_repeats(keys: NDArray[np.int64], weights: NDArray[np.float32] | None) -> _Run:
    """Sort `keys`, which may be overwritten, and add up the weights of equal ones."""
    if weights is None:
        keys.sort()
        fresh = _changes(keys)
        return _Run(keys if fresh.all() else keys[fresh], None)
    order = keys.argsort()
    keys = keys[order]
    starts = np.flatnonzero(_changes(keys))
    with np.errstate(over="ignore"):  # in float64, so that the order of the terms does not show
        return _Run(
            keys[starts], np.add.reduceat(weights[order], starts, dtype=np.float64).astype(np.float32)
        )


def _changes(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Which values differ from the one before."""
    fresh = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=fresh[1:])
    return fresh


def _stored(runs: Iterable[_Run]) -> Iterator[_Run]:
    """The same runs, moved to slabs that spill to disk past the memory budget."""
    keys, weights, total = np.empty(0, np.int64), np.empty(0, np.float32), 0
    with progress.bar("Reading edges", None) as advance:
        for run in runs:
            size = len(run.keys)
            if size > len(keys):
                keys = memory.allocate(max(size, min(total // 2, _MAX_SLAB)), np.int64)
                weights = memory.allocate(0 if run.weights is None else len(keys), np.float32)
            keys[:size] = run.keys
            if run.weights is not None:
                weights[:size] = run.weights
            yield _Run(keys[:size], None if run.weights is None else weights[:size])
            keys, weights, total = keys[size:], weights[size:], total + size
            advance(size)


def _ranges(runs: list[_Run]) -> Iterator[list[_Run]]:
    """For consecutive ranges of keys, each run's share. Both directions of an edge fall in one range."""
    if not runs:
        return
    stride = max(1, 2 * RUN_EDGES // _SAMPLES_PER_RUN)
    samples = np.sort(np.concatenate([run.keys[::stride] for run in runs]))
    cuts = np.append(samples[::_SAMPLES_PER_RUN] & ~1, np.iinfo(np.int64).max)
    bounds = np.stack([run.keys.searchsorted(cuts) for run in runs], axis=1)  # [cuts, runs]
    for lows, highs in pairwise(bounds):
        shares = [
            _Run(keys[low:high], None if weights is None else weights[low:high])
            for (keys, weights), low, high in zip(runs, lows.tolist(), highs.tolist(), strict=True)
            if high > low
        ]
        if shares:
            yield shares


def _merged(
    shares: list[_Run],
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int32], NDArray[np.float32] | None]:
    """One range as its rows, their lengths, and their sources and weights."""
    weighted = [share.weights for share in shares if share.weights is not None]
    keys, weights = _without_repeats(
        np.concatenate([share.keys for share in shares]), np.concatenate(weighted) if weighted else None
    )
    if weights is not None:
        starts = np.flatnonzero(_changes(keys >> 1))
        keys, weights = keys[starts], np.maximum.reduceat(weights, starts)
    sources = (keys.astype(np.uint32) >> 1).view(np.int32)
    keys >>= 32
    starts = np.flatnonzero(_changes(keys))
    return keys[starts], np.diff(starts, append=len(keys)), sources, weights
