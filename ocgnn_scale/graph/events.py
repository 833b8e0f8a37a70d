"""The edges of a timed relation, one by one: a repeated edge keeps its own time, id and columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.system import memory

if TYPE_CHECKING:
    import pyarrow as pa


class EventColumn(NamedTuple):
    """One column of the edges, in the user's own units."""

    name: str
    kind: str
    """One of "number", "date" and "category"."""
    values: NDArray[np.float64]
    """[edges] numbers, seconds or places in `categories`. One past the last is any other; a gap is NaN."""
    categories: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Edges in order of time. Those of one moment are in the order in which they were given."""

    key: RelationKey
    """The one relation of a plain graph is ("node", "edges", "node")."""
    sources: NDArray[np.int32]
    """[edges] positions among the nodes of the source type."""
    targets: NDArray[np.int32]
    times: NDArray[np.float64]
    """[edges] seconds since 1970 in UTC, or step numbers."""
    in_steps: bool = False
    columns: tuple[EventColumn, ...] = ()
    """All but the time. A column of weights is among them."""
    row_numbers: NDArray[np.int64] | None = None
    """[edges] each one's row in its table, from 0. None stands for 0, 1, 2 and so on."""
    ids: "pa.Array | None" = None
    """[edges] the table's own ids, as text."""
    y: NDArray[np.int32] | None = None
    """[edges] labels; -1 is no label."""
    class_names: tuple[str, ...] | None = None
    weight_name: str | None = None
    """Which of the `columns` weighs the edges."""

    def __len__(self) -> int:
        return len(self.times)

    @property
    def amount(self) -> EventColumn | None:
        """The first column of numbers."""
        return next((column for column in self.columns if column.kind == "number"), None)

    @property
    def weights(self) -> NDArray[np.float64] | None:
        return next((column.values for column in self.columns if column.name == self.weight_name), None)

    def between(self, start: float, end: float) -> "Events":
        """Those at or after `start`, and before `end`. The arrays are views."""
        return self.at(slice(*self.times.searchsorted([start, end]).tolist()))

    def at(self, part: slice | NDArray[np.int64]) -> "Events":
        """Those at some positions, which keep their row numbers."""
        numbers = np.arange(*part.indices(len(self))) if isinstance(part, slice) else part
        ids = self.ids
        return replace(
            self,
            sources=self.sources[part],
            targets=self.targets[part],
            times=self.times[part],
            columns=tuple(column._replace(values=column.values[part]) for column in self.columns),
            row_numbers=numbers if self.row_numbers is None else self.row_numbers[part],
            ids=None if ids is None else ids[part] if isinstance(part, slice) else ids.take(part),
            y=None if self.y is None else self.y[part],
        )


class LazyEvents(Sequence[Events]):
    """The events of some relations, each made when it is first asked for. Many runs never ask."""

    def __init__(self, makers: Iterable[Callable[[], Events]]) -> None:
        self._makers = [cache(make) for make in makers]

    def __len__(self) -> int:
        return len(self._makers)

    def __getitem__(self, at: Any) -> Any:
        return tuple(make() for make in self._makers[at]) if isinstance(at, slice) else self._makers[at]()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def time_order(times: NDArray[np.float64], *, keep_undated: bool = False) -> NDArray[np.int64] | None:
    """The rows that have a time, in a stable order of time. None if that is all of them, as they are.

    With `keep_undated`, the others follow.
    """
    later = (times[1:][rows] >= times[rows] for rows in memory.row_chunks(len(times) - 1, 8))
    if all(rising.all() for rising in later) and not np.isnan(times[:1]).any():
        return None
    order = _rough_order(times)
    dated = order[: np.count_nonzero(~np.isnan(times))]
    pairs = (times[dated[rows.start : rows.stop + 1]] for rows in memory.row_chunks(len(dated), 64))
    if any((ordered[1:] < ordered[:-1]).any() for ordered in pairs):
        dated[:] = dated[times[dated].argsort(kind="stable")]  # which is quick on what is nearly sorted
    return order if keep_undated else dated


def _rough_order(times: NDArray[np.float64]) -> NDArray[np.int64]:
    """By rounded times, with NaN last. Keys that hold the row sort several times as fast as `argsort`."""
    row_bits = len(times).bit_length()
    levels = 1 << min(62 - row_bits, 52)
    low, high = np.fmin.reduce(times, initial=1e300), np.fmax.reduce(times, initial=-1e300)
    low, high = np.clip([low, high], -1e300, 1e300)
    keys = memory.allocate(len(times), np.int64)
    for rows in memory.row_chunks(len(times), 64):
        shares = (times[rows].clip(low, high) - low) / max(high - low, 1e-300)
        rounded = np.where(np.isnan(shares), levels + 1, shares * levels).astype(np.int64)
        keys[rows] = rounded << row_bits | np.arange(rows.start, rows.stop)
    keys.sort()
    keys &= (1 << row_bits) - 1
    return keys
