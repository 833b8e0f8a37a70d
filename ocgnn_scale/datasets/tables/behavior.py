"""Statistics that need a node's rows together: its partners, its medians and its busiest period.

They are the same for every relation and direction, and know nothing of any pattern of fraud. A node's values
depend on its own rows, on its partners' rows and on the date at which the export ends.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.graph.rows import entries
from ocgnn_scale.system import memory

PERIODS = 30
"""The busiest period is this many times shorter than the training export."""

_MEDIANS = 4  # columns of numbers that get one, since each takes a sort
_TICKS = 1 << 12  # to a period
_LOW_BITS = 0xFFFFFFFF

Statistics = dict[str, NDArray[np.float64]]


class Clock(NamedTuple):
    column: int
    """Among the fields of the rows."""
    end: float
    span: float


class _Group(NamedTuple):
    """The rows of some consecutive nodes, each of which has at least one."""

    nodes: NDArray[np.int64]
    owners: NDArray[np.int64]
    """For each row, its node's place in `nodes`. They rise."""
    rows: NDArray[np.int64]


def describe(
    rows: EdgeRows, counts: tuple[int, int], clock: Clock | None
) -> tuple[list[Statistics], list[NDArray[np.int64]]]:
    """For the sources and for the targets: their statistics, and each one's main partner, or -1.

    The first column of numbers is the amount. The main partner has most of it, or else most of the rows.
    """
    numbers = [at for at, field in enumerate(rows.fields) if field.kind == "number" and not field.part]
    degrees, sides, main_partners = _degrees(rows, counts), [], []
    for side, count in enumerate(counts):
        found: Statistics = defaultdict(partial(_undefined, count))
        main_partners.append(np.full(count, -1))
        for group in _groups(rows.ends[side], count):
            amounts = np.ones(len(group.rows))
            if numbers:
                amounts = np.abs(np.nan_to_num(rows.values[numbers[0], group.rows])).clip(max=1e100)
            partners = rows.ends[1 - side, group.rows]
            named, main_partners[side][group.nodes] = _partners(group, partners, amounts, degrees[1 - side])
            for at in numbers[:_MEDIANS]:
                named[f"median {rows.fields[at].name}"] = _medians(group, rows.values[at, group.rows])
            if clock:
                amount = rows.fields[numbers[0]].name if numbers else None
                named |= _busiest(group, rows.values[clock.column, group.rows], clock, amounts, amount)
            for name, values in named.items():
                found[name][group.nodes] = values
        sides.append({"number of partners": degrees[side], **found})
    return sides, main_partners


def _undefined(count: int) -> NDArray[np.float64]:
    values = memory.allocate(count, np.float64)
    values.fill(np.nan)
    return values


def _degrees(rows: EdgeRows, counts: tuple[int, int]) -> list[NDArray[np.float64]]:
    """How many different partners each source and each target has."""
    pairs = memory.allocate(len(rows), np.int64)
    for chunk in memory.row_chunks(len(rows), 8):
        pairs[chunk] = rows.ends[0, chunk].astype(np.int64) << 32 | rows.ends[1, chunk]
    pairs.sort()
    degrees = [memory.allocate(count, np.float64) for count in counts]
    for chunk in memory.row_chunks(len(rows), 8):
        before = pairs[chunk.start - 1] if chunk.start else -1
        distinct = pairs[chunk][np.diff(pairs[chunk], prepend=before) > 0]
        np.add.at(degrees[0], distinct >> 32, 1.0)
        np.add.at(degrees[1], distinct & _LOW_BITS, 1.0)
    return degrees


def _groups(ends: NDArray[np.int32], count: int) -> Iterator[_Group]:
    """At least one group, so that a relation without rows gives every statistic too."""
    keys, indptr = memory.allocate(len(ends), np.int64), memory.allocate(count + 1, np.int64)
    for chunk in memory.row_chunks(len(ends), 8):
        keys[chunk] = ends[chunk].astype(np.int64) << 32 | np.arange(chunk.start, chunk.stop)
        np.add.at(indptr[1:], ends[chunk], 1)
    keys.sort()
    nodes = np.flatnonzero(indptr[1:])
    for chunk, offsets, at in entries(np.cumsum(indptr, out=indptr), nodes):
        yield _Group(
            nodes[chunk], np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), keys[at] & _LOW_BITS
        )
    if not len(nodes):
        yield _Group(nodes, nodes, nodes)


def _starts(rising: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.diff(rising, prepend=-1))


def _partners(
    group: _Group, partners: NDArray[np.int32], amounts: NDArray[np.float64], degrees: NDArray[np.float64]
) -> tuple[Statistics, NDArray[np.int64]]:
    keys = group.owners << 32 | partners
    order = keys.argsort()
    pairs = _starts(keys := keys[order])
    owners, distinct = keys[pairs] >> 32, keys[pairs] & _LOW_BITS
    firsts, theirs = _starts(owners), degrees[distinct]
    named = {
        "partners' mean degree": np.add.reduceat(theirs, firsts) / np.diff(firsts, append=len(owners)),
        "partners' largest degree": np.maximum.reduceat(theirs, firsts),
    }
    totals = np.add.reduceat(_shares(group, amounts)[0][order], pairs)
    is_main = totals == np.maximum.reduceat(totals, firsts)[owners]
    return named, distinct[is_main][_starts(owners[is_main])]


def _shares(group: _Group, amounts: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Amounts as multiples of a unit for each node, whose sums are exact in any order, and the units."""
    units = np.maximum.reduceat(amounts, _starts(group.owners)).clip(min=1e-100) / 2**30
    return np.rint(amounts / units[group.owners]).astype(np.int64), units


def _medians(group: _Group, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """In float32, whose bits fit beside the node in one key. Empty cells sort last, and are left out."""

    def flipped(bits: NDArray[Any]) -> NDArray[np.int32]:
        """Negative floats fall as their bits rise. This puts them in order, and back."""
        ordered: NDArray[np.int32] = bits ^ (bits >> 31 & 0x7FFFFFFF)
        return ordered

    filled, firsts = np.isfinite(values), _starts(group.owners)
    single = np.where(filled, values.clip(-1e38, 1e38), np.inf).astype(np.float32)
    keys = np.sort((group.owners << 32) + flipped(single.view(np.int32)))
    counts = np.add.reduceat(filled, firsts, dtype=np.int64)
    middle = keys[firsts + np.stack([(counts - 1).clip(min=0) // 2, counts // 2])]
    medians = flipped(middle.astype(np.int32)).view(np.float32).mean(axis=0, dtype=np.float64)
    return np.where(counts > 0, medians, np.nan)


def _busiest(
    group: _Group, times: NDArray[np.float64], clock: Clock, amounts: NDArray[np.float64], amount: str | None
) -> Statistics:
    """The most rows, and the most of the amount, that any period holds, wherever it begins."""
    dated, firsts = np.isfinite(times), _starts(group.owners)
    ticks = np.nan_to_num((clock.end - times) * (PERIODS * _TICKS / clock.span)).clip(0, 2**31)
    keys = group.owners << 32 | ticks.astype(np.int64)
    order = keys.argsort()
    ends = (keys := keys[order]).searchsorted(keys + _TICKS)

    def most(values: NDArray[Any]) -> NDArray[np.int64]:
        sums = np.concatenate([[0], np.cumsum((values * dated)[order])])
        return np.maximum.reduceat(sums[ends] - sums[:-1], firsts)

    peak, usual = most(np.ones(len(keys), np.int64)), np.add.reduceat(dated, firsts, dtype=np.int64) / PERIODS
    # The second is in standard deviations of a Poisson count, with a floor for nodes that have few rows.
    named: Statistics = {
        "most edges in a period": peak.astype(np.float64),
        "burst of edges": (peak - usual) / np.sqrt(usual + 0.3),
    }
    if amount:
        shares, units = _shares(group, amounts)
        largest, typical = most(shares), _medians(group, amounts)
        named[f"most {amount} in a period"] = largest * units
        named[f"share of {amount} in its busiest period"] = largest / np.add.reduceat(shares, firsts).clip(
            min=1
        )
        named[f"most {amount} in a period, over its median"] = (
            largest * units / np.where(typical > 0, typical, np.nan)
        )
    return named
