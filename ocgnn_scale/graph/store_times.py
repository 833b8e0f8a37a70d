"""What a store holds of time: a graph's events, and its records as Arrow files that never change."""

import os
import re
import uuid
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.graph.events import EventColumn, Events
from ocgnn_scale.graph.records import Records, Rows

if TYPE_CHECKING:
    import pyarrow as pa

PART = re.compile(r"part-[0-9a-f]{16}\.arrow")
"""The name of a file of records."""

_EVENT_ARRAYS = {"sources": np.int32, "targets": np.int32, "times": np.float64}
_EVENT_ARRAYS |= {"row_numbers": np.int64, "y": np.int32}


def write_batch(path: Path, batch: "pa.RecordBatch") -> None:
    import pyarrow as pa

    with path.open("wb") as sink, pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write(batch)


def map_batch(name: str, folder: int, trusted: bool) -> "pa.RecordBatch":
    """Unlike one of Python's, this mapping keeps no file open, and a store may have thousands."""
    import pyarrow as pa

    descriptor = os.open(name, os.O_RDONLY, dir_fd=folder)
    try:
        with pa.memory_map(f"/dev/fd/{descriptor}") as file:
            batch = pa.ipc.open_file(file.read_buffer()).get_batch(0)
        batch.validate(full=not trusted)
    except (pa.ArrowException, OSError):
        raise ValueError(f"{name} cannot be read") from None
    finally:
        os.close(descriptor)
    return batch


def event_arrays(events: Events) -> dict[str, Any]:
    arrays = {name: getattr(events, name) for name in _EVENT_ARRAYS}
    return arrays | {f"column-{number}": column.values for number, column in enumerate(events.columns)}


def event_entry(events: Events) -> dict[str, Any]:
    """All that `event_arrays` and the ids leave out."""
    entry = {name: getattr(events, name) for name in ("key", "in_steps", "class_names", "weight_name")}
    columns = [[column.name, column.kind, column.categories] for column in events.columns]
    return entry | {"columns": columns, "ids": events.ids is not None}


def read_events(
    entry: dict[str, Any], arrays: dict[str, NDArray[Any]], ids: Any, sizes: dict[str, int], trusted: bool
) -> Events:
    (source, name, target), count = entry["key"], len(arrays["times"])
    for part, array in arrays.items():
        if array.dtype != _EVENT_ARRAYS.get(part, np.float64) or array.shape != (count,):
            raise ValueError(f"the {part} of {name!r} have the wrong shape")
    if not trusted:
        _check_nodes(arrays["sources"], sizes[source])
        _check_nodes(arrays["targets"], sizes[target])
    columns = (
        EventColumn(title, kind, arrays.pop(f"column-{number}"), tuple(categories))
        for number, (title, kind, categories) in enumerate(entry["columns"])
    )
    own: dict[str, Any] = {"columns": tuple(columns), "in_steps": entry["in_steps"], "ids": ids}
    own |= {"class_names": entry["class_names"] and tuple(entry["class_names"])}
    own |= arrays
    return Events((source, name, target), weight_name=entry["weight_name"], **own)


def write_records(records: Records, folder: Path, held: dict[str, Any] | None = None) -> dict[str, Any]:
    """Write the parts that follow those which the entry `held` names, and return the entry of them all."""
    import pyarrow as pa

    held = held or {"ids": {}, "nodes": {}, "labels": {}, "edges": []}

    def files(batches: Any, earlier: list[str]) -> list[str]:
        names = [f"part-{uuid.uuid4().hex[-16:]}.arrow" for _ in batches[len(earlier) :]]
        for name, batch in zip(names, batches[len(earlier) :], strict=True):
            write_batch(folder / name, batch)
        return [*earlier, *names]

    def table(rows: Rows, earlier: dict[str, Any] | None) -> dict[str, Any]:
        entry = {one.name: getattr(rows, one.name) for one in fields(rows)}
        return entry | {"parts": files(rows.parts, earlier["parts"] if earlier else [])}

    edges = {tuple(key): entry for key, entry in held["edges"]}
    return {
        "ids": {
            name: files([pa.record_batch({"id": part}) for part in ids], held["ids"].get(name, []))
            for name, ids in records.ids.items()
        },
        "nodes": {name: table(rows, held["nodes"].get(name)) for name, rows in records.nodes.items()},
        "labels": {name: table(rows, held["labels"].get(name)) for name, rows in records.labels.items()},
        "edges": [[key, table(rows, edges.get(key))] for key, rows in records.edges.items()],
    } | {name: getattr(records, name) for name in ("directed", "roles", "notes")}


def record_files(entry: dict[str, Any]) -> list[str]:
    tables = [*entry["nodes"].values(), *entry["labels"].values(), *(rows for _, rows in entry["edges"])]
    return [name for names in (*entry["ids"].values(), *(rows["parts"] for rows in tables)) for name in names]


def read_records(entry: dict[str, Any], folder: int, trusted: bool) -> Records:
    if not all(map(PART.fullmatch, record_files(entry))):
        raise ValueError("it names a file that is no part of a store")
    ids = {
        name: tuple(map_batch(file, folder, trusted)["id"] for file in files)
        for name, files in entry["ids"].items()
    }

    def table(rows: dict[str, Any], **types: str) -> Rows:
        parts = tuple(map_batch(name, folder, trusted) for name in rows["parts"])
        for column, name in () if trusted else types.items():
            for part in parts:
                _check_nodes(part[column].to_numpy(), sum(map(len, ids[name])))
        return replace(Rows(**rows), parts=parts)

    return Records(
        ids,
        {name: table(rows, node=name) for name, rows in entry["nodes"].items()},
        {(key[0], key[1], key[2]): table(rows, source=key[0], target=key[2]) for key, rows in entry["edges"]},
        entry["directed"],
        entry["roles"],
        tuple(entry["notes"]),
        {name: table(rows, node=name) for name, rows in entry["labels"].items()},
    )


def _check_nodes(nodes: NDArray[Any], count: int) -> None:
    if nodes.dtype != np.int32 or nodes.view(np.uint32).max(initial=0) >= count:
        raise ValueError("a row names a node that does not exist")
