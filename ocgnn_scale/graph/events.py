"""The edges of a timed relation, one by one: a repeated edge keeps its own time, id and columns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.graph.relation import RelationKey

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

    def __len__(self) -> int:
        return len(self.times)

    @property
    def amount(self) -> EventColumn | None:
        """The first column of numbers."""
        return next((column for column in self.columns if column.kind == "number"), None)

    def between(self, start: float, end: float) -> "Events":
        """Those at or after `start`, and before `end`. The arrays are views."""
        part = slice(*self.times.searchsorted([start, end]).tolist())
        numbers = np.arange(part.start, part.stop) if self.row_numbers is None else self.row_numbers[part]
        return replace(
            self,
            sources=self.sources[part],
            targets=self.targets[part],
            times=self.times[part],
            columns=tuple(column._replace(values=column.values[part]) for column in self.columns),
            row_numbers=numbers,
            ids=None if self.ids is None else self.ids[part],
            y=None if self.y is None else self.y[part],
        )
