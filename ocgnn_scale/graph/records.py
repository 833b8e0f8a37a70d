"""The rows of a graph's tables as typed columns, from which the graph as of any moment can be built.

A table is a sequence of parts, one for each export, and a part is an Arrow batch that never changes. Numbers
and dates are float64 with NaN for a gap, and text is dictionary-encoded, just as it was written.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.graph.relation import RelationKey

if TYPE_CHECKING:
    import pyarrow as pa


def cells_of(name: str) -> str:
    """What a part calls a column of the user's. Its other columns are named in `Rows`."""
    return f":{name}"


@dataclass(frozen=True, eq=False)
class Rows:
    """One table.

    Edges have a "source" and a "target", which are places in `Records.ids`, and may have a "weight", an "id",
    a "label" and their "row" in the file. A part has them in order of time, and no "row" if the file did too.
    Nodes have a "node", the time "since" which the row holds, and may have a "label". Of several rows for
    one node, the last holds.
    """

    origin: str
    """What messages call the table."""
    layout: dict[str, Any] = field(default_factory=dict)
    """Its roles and fields, as the JSON of an encoding that has no encoders."""
    parts: tuple["pa.RecordBatch", ...] = ()
    columns: list[str] = field(default_factory=list)
    """In the table's order, the columns that are fields, and those of text that may yet become one."""
    demanded: list[str] = field(default_factory=list)
    """Those that the user wants as features, whatever they look like."""
    time: str | None = None
    """The field that dates each row."""
    in_steps: bool = False
    """Whether that counts steps, each of which is held as a day's seconds."""
    both_ways: bool = False
    """Whether the file says that its edges have no direction."""

    def __len__(self) -> int:
        return sum(map(len, self.parts))


@dataclass(frozen=True, eq=False)
class Records:
    ids: dict[str, tuple["pa.Array", ...]]
    """For each node type, the ids that each export brought. Those of one export are in the graph's order."""
    nodes: dict[str, Rows]
    edges: dict[RelationKey, Rows]
    directed: bool = False
    roles: dict[str, str] = field(default_factory=dict)
    """Those of the two tables, where they were split into types and relations."""
    notes: tuple[str, ...] = ()
    labels: dict[str, Rows] = field(default_factory=dict)
    """Labels that came from elsewhere, and take the place of those in the tables of nodes."""
    built_labels: dict[str, NDArray[np.int32] | None] = field(default_factory=dict)
    """Each type's `y` in the graph that was built from these rows. It tells whether that was replaced."""

    @property
    def is_timed(self) -> bool:
        return any(rows.time for rows in (*self.edges.values(), *self.nodes.values()))

    def with_labels(
        self, node_type: str, ids: "pa.Array", y: NDArray[np.int32] | None, names: tuple[str, ...] | None
    ) -> "Records":
        """With these labels for the nodes of `ids`, where -1 takes a label away."""
        import pyarrow as pa
        import pyarrow.compute as pc

        y = np.full(len(ids), -1, np.int32) if y is None else y.reshape(len(ids), -1)[:, 0]
        classes = pa.array(y, mask=y < 0).dictionary_encode()
        texts = [names[one] if names else str(one) for one in classes.dictionary.to_pylist()]
        part = {
            "node": pc.index_in(ids, value_set=self.all_ids[node_type]),
            "since": np.full(len(ids), -np.inf),
            "label": pa.DictionaryArray.from_arrays(classes.indices, pa.array(texts, pa.string())),
        }
        earlier = self.labels.get(node_type, Rows("the labels"))
        rows = replace(earlier, parts=(*earlier.parts, pa.record_batch(part)))
        return replace(self, labels=self.labels | {node_type: rows})

    @cached_property
    def all_ids(self) -> dict[str, "pa.Array"]:
        import pyarrow as pa

        return {name: pa.concat_arrays(ids) if len(ids) > 1 else ids[0] for name, ids in self.ids.items()}


def joined(parts: Iterable["pa.RecordBatch"]) -> "pa.Table":
    """The parts as one table, without a copy. Where a part lacks a column, its cells are null."""
    import pyarrow as pa

    return pa.concat_tables([pa.Table.from_batches([part]) for part in parts], promote_options="default")
