"""A graph on disk: a folder of `.npy` files, which are mapped and never loaded, and a JSON manifest."""

import json
import math
import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale import progress
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import integrity, store_times
from ocgnn_scale.graph.build import RawGraph, row_slices
from ocgnn_scale.graph.graph import Graph, build_graph
from ocgnn_scale.graph.precision import dtype_named, name_of, narrow
from ocgnn_scale.graph.records import Records
from ocgnn_scale.graph.relation import Relation
from ocgnn_scale.system import files, memory

FORMAT = "ocgnn-scale store"
VERSION = 3
"""Of a store with times. Without them it is written as version 2, or if it is plain as version 1, so that
earlier releases read it."""
MANIFEST = "store.json"

_RELATION_ARRAYS = ("indptr", "indices", "weights", "full_degrees", "full_strengths")
_ARRAYS = (
    "indptr",
    "indices",
    "x",
    "weights",
    "y",
    "full_degrees",
    "full_strengths",
    "full_outgoing",
    "full_relation_columns",
    "row_counts",
    "unseen",
    "node_times",
)
_TEXTS = ("feature_names", "class_names", "notes")
_OF_TIME = ("in_steps", "until", "window")
_IDS = "ids.arrow"


def is_store(path: Path) -> bool:
    return (files.current_folder(path) / MANIFEST).is_file()


def was_appended_to(path: Path) -> bool:
    """Whether `path` is a store that holds several exports. A damaged one is not."""
    try:
        records = json.loads((files.current_folder(path) / MANIFEST).read_bytes())["records"]
        return any(len(rows["parts"]) > 1 for _, rows in records["edges"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def save_store(graph: Graph, path: str | os.PathLike[str], *, dtype: str | None = None) -> None:
    """Write `graph` at `path`, whole or not at all, with its features as fp32, fp16 or bf16.

    An earlier store there is replaced. Anything else is left alone, and is an error.
    """
    held = graph.x.dtype if dtype is None else dtype_named(dtype)
    with locked(Path(path)), _replacing(Path(path)) as folder:
        others = sum(array.nbytes for name, array in _arrays(graph).items() if name != "x")
        others += _record_bytes(graph.records)
        files.require_space(Path(path), others + graph.x.size * held.itemsize)
        if dtype is not None and held != graph.x.dtype:
            rows = (narrow(graph.rows(chunk), dtype, str(path), chunk.start) for chunk in row_slices(graph.x))
            _write_array(folder / "x.npy", rows, graph.x.shape, held)
        _write_graph(graph, folder)


def build_store(
    read: Callable[[], RawGraph], path: Path, *, directed: bool, dtype: str | None, reuse: bool = False
) -> Graph:
    """Build a reader's graph as a store, and open it. The features stream straight into their file.

    With `reuse`, a store that is there is opened instead, so that of several processes one does the work.
    """
    if not (reuse and is_store(path)):
        with locked(path):
            if not (reuse and is_store(path)):
                with _replacing(path) as folder:
                    collect = partial(_collect, folder / "x.npy", path)
                    graph = build_graph(read(), directed=directed, dtype=dtype, collect=collect)
                    others = (array.nbytes for name, array in _arrays(graph).items() if name != "x")
                    files.require_space(path, sum(others))
                    _write_graph(graph, folder)
    return open_store(path)


def open_store(path: str | os.PathLike[str]) -> Graph:
    """Map a store, read-only, or refuse a damaged one. Processes that open one store share its memory."""
    found, _ = read_store(Path(path))
    if not isinstance(found, Graph):
        raise InputError(
            f"{path}: exports were appended to this store, so it holds rows and no finished graph; "
            "open it with load_dataset"
        )
    return found


def read_store(path: Path) -> tuple[Graph | Records, dict[str, Any]]:
    """The graph, or only the records once an export has been appended, and the manifest."""
    if not is_store(path):
        raise InputError(f"{path}: is not a store, as it has no {MANIFEST}; make one with `prepare`")
    text = None
    try:
        # All files come from this folder, even if it is being replaced.
        with _opened(files.current_folder(path)) as folder:
            manifest = json.loads(text := _map(MANIFEST, folder).read())
            if manifest["format"] != FORMAT:
                raise ValueError(f"{MANIFEST} belongs to another program")
            if manifest["version"] <= VERSION:
                read: Callable[..., Graph | Records] = _read_graph if "arrays" in manifest else _read_records
                names = _data_files(manifest)
                found = integrity.verify(manifest, names, folder, partial(read, manifest, folder))
                if isinstance(found, Graph):
                    object.__setattr__(found, "store", path.resolve())
                return found, manifest
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError) as error:
        if (
            isinstance(error, FileNotFoundError)
            and text != (files.current_folder(path) / MANIFEST).read_bytes()
        ):
            return read_store(path)  # a writer has just finished, and cleared the old files away
        raise InputError(
            f"{path}: the store is damaged ({error}); copy it again, or delete it and prepare it again"
        ) from None
    raise InputError(
        f"{path}: the store has format version {manifest['version']}, and this ocgnn-scale reads up to "
        f"{VERSION}; upgrade ocgnn-scale, or prepare the store again"
    )


def extend_store(path: Path, extend: Callable[[Records], Records]) -> None:
    """Give a store the further parts that `extend` adds to its records, all of them or none.

    They are written beside the others under new names, and one rename of the manifest makes them count.
    The finished graph is then out of date, and is deleted.
    """
    with locked(path):
        found, manifest = read_store(path)
        stored = found.records if isinstance(found, Graph) else found
        if stored is None:
            raise InputError(
                f"{path}: holds no rows with times, so nothing can be appended; prepare it again from tables "
                "whose edges have a column of times"
            )
        _remove_unused(path, manifest)
        if (records := extend(stored)) is stored:
            return
        files.require_space(path, _record_bytes(records) - _record_bytes(stored))
        try:
            entry = store_times.write_records(records, path, manifest["records"])
            kept, held = store_times.record_files(entry), _data_files(manifest)
            files.flush(*(path / name for name in kept if name not in held), path)
            extended = {name: manifest[name] for name in ("format", "version", "precision")}
            extended |= {"records": entry, "retired": [name for name in held if name not in kept]}
            with _opened(path) as folder:
                extended = integrity.seal(extended, kept, folder, manifest["checksums"])
            files.write_json(path / MANIFEST, extended)
            files.flush(path)
        finally:
            _remove_unused(path, json.loads((path / MANIFEST).read_bytes()))


def _remove_unused(path: Path, manifest: dict[str, Any]) -> None:
    """The graph that an export outdated, and the parts of a writer that did not finish."""
    files.remove_partials(path / MANIFEST)
    for name in _our_files(path) - {MANIFEST, *_data_files(manifest)}:
        if (path / name).is_file():
            (path / name).unlink()


def _record_bytes(records: Records | None) -> int:
    tables = [*records.nodes.values(), *records.edges.values()] if records else []
    return sum(part.nbytes for rows in tables for part in rows.parts)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only process that writes `path`, waiting as long as it takes. A killed holder frees the lock."""
    from filelock import FileLock, Timeout

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress.say(f"Waiting for another process that is writing {path}")
        lock.acquire()
    try:
        files.restore_folder(path)
        files.remove_partials(path)
        yield
    finally:
        lock.release()


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """An empty folder that becomes `path`. The caller holds the lock."""
    path = path.resolve()
    if path.exists() and not (path.is_dir() and {file.name for file in path.iterdir()} <= _our_files(path)):
        raise InputError(f"{path}: exists and holds something other than a store; choose another name")
    with files.atomic(path, replace_folder=True) as folder:
        folder.mkdir()
        yield folder


def _our_files(path: Path) -> set[str]:
    """Those in the folder that belong to a store, or are left over from appending to one."""
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        named = {MANIFEST, *_data_files(manifest), *manifest.get("retired", ())}
        return {
            name
            for name in (file.name for file in path.iterdir() if manifest["format"] == FORMAT)
            if name in named or store_times.PART.fullmatch(name) or files.is_partial(name, MANIFEST)
        }
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _data_files(manifest: dict[str, Any]) -> list[str]:
    records = store_times.record_files(manifest["records"]) if "records" in manifest else []
    if "arrays" not in manifest and records:
        return records
    entries = _type_entries(manifest) | _event_entries(manifest.get("events", ()))
    ids = [prefix + _IDS for prefix, entry in entries.items() if entry["ids"]]
    return [f"{name}.npy" for name in manifest["arrays"]] + ids + records


def _event_entries[Type](events: Iterable[Type]) -> dict[str, Type]:
    return {f"events-{number}-": one for number, one in enumerate(events)}


def _type_entries(manifest: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return _by_prefix([manifest, *manifest.get("other_types", ())])


def _by_prefix[Type](types: Iterable[Type]) -> dict[str, Type]:
    """By how the names of a type's files begin. The entity comes first, and its files have no prefix."""
    return {f"type-{number}-" if number else "": part for number, part in enumerate(types)}


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _arrays(graph: Graph) -> dict[str, NDArray[Any]]:
    arrays: dict[str, Any] = {}
    for prefix, part in _by_prefix(graph.types.values()).items():
        arrays |= {prefix + name: getattr(part, name) for name in _ARRAYS}
        arrays |= {f"{prefix}split-{number}": nodes for number, nodes in enumerate(part.splits.values())}
    for number, relation in enumerate(graph.relations):
        arrays |= {f"relation-{number}-{name}": getattr(relation, name) for name in _RELATION_ARRAYS}
    for prefix, events in _event_entries(graph.events).items():
        arrays |= {prefix + name: array for name, array in store_times.event_arrays(events).items()}
    return {name: array for name, array in arrays.items() if array is not None}


def _write_graph(graph: Graph, folder: Path) -> None:
    """Write whatever of `graph` is not yet in `folder`."""
    arrays = _arrays(graph)
    for name, array in arrays.items():
        if not (file := folder / f"{name}.npy").exists():
            chunks = (array[rows] for rows in memory.row_chunks(len(array), array[:1].nbytes))
            _write_array(file, chunks, array.shape, array.dtype)
    entity, *others = (
        _write_type(part, folder, prefix) for prefix, part in _by_prefix(graph.types.values()).items()
    )
    manifest = {
        "format": FORMAT,
        "version": 2 if graph.is_typed else 1,
        "arrays": list(arrays),
    } | entity
    manifest |= {"directed": bool(graph.directed), "encoding": graph.encoding}
    if graph.is_typed:
        manifest["other_types"] = others
        manifest["relations"] = [
            {name: getattr(relation, name) for name in ("name", "source", "target", "reverse")}
            for relation in graph.relations
        ]
    if graph.events or graph.records or any(part.node_times is not None for part in graph.types.values()):
        manifest |= {"version": VERSION} | _write_times(graph, folder)
    with _opened(folder) as descriptor:
        manifest = integrity.seal(manifest, _data_files(manifest), descriptor)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _write_times(graph: Graph, folder: Path) -> dict[str, Any]:
    """Write the records and the edges' ids, and return what a timed graph adds to the manifest."""
    for prefix, events in _event_entries(graph.events).items():
        _write_ids(events.ids, folder / (prefix + _IDS))
    entries = {name: getattr(graph, name) for name in _OF_TIME}
    entries["events"] = list(map(store_times.event_entry, graph.events))
    if graph.records:
        entries["records"] = store_times.write_records(graph.current_records(), folder)
        entries["precision"] = name_of(_map_array(str(folder / "x.npy"), None).dtype)
    return entries


def _write_ids(ids: Any, path: Path) -> None:
    if ids is not None:
        import pyarrow as pa

        store_times.write_batch(path, pa.record_batch({"id": ids}))


def _write_type(part: Graph, folder: Path, prefix: str) -> dict[str, Any]:
    """Write the ids of one node type, and return its entry in the manifest."""
    _write_ids(part.ids, folder / (prefix + _IDS))
    entry = {"splits": list(part.splits), "ids": part.ids is not None}
    entry |= {} if part.node_type == Graph.node_type else {"node_type": part.node_type}
    return entry | {name: getattr(part, name) for name in (*_TEXTS, "new_categories")}


def _write_array(
    path: Path, chunks: Iterable[NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> None:
    # Plain writes, because on a full disk they raise, where a write to a mapping kills the process.
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
        np.lib.format.write_array_header_1_0(file, header)  # padded, so that the data is 64-byte aligned
        for chunk in chunks:
            file.write(chunk.reshape(-1).data)


def _collect(
    file: Path, store: Path, chunks: Iterable[NDArray[Any]], shape: tuple[int, int], dtype: np.dtype[Any]
) -> NDArray[Any]:
    files.require_space(store, math.prod(shape) * dtype.itemsize)
    _write_array(file, chunks, shape, dtype)
    return _map_array(str(file), None)


def _read_graph(manifest: dict[str, Any], folder: int, trusted: bool) -> Graph:
    """A trusted store was checked when it was written, so its edges and ids are not read again."""

    def arrays(prefix: str, names: Iterable[str]) -> dict[str, Any]:
        held = (name for name in names if prefix + name in manifest["arrays"])
        return {name: _map_array(f"{prefix}{name}.npy", folder) for name in held}

    types = []
    for prefix, entry in _type_entries(manifest).items():
        fields = arrays(prefix, _ARRAYS) | {"directed": manifest["directed"]}
        fields |= {name: None if entry[name] is None else tuple(entry[name]) for name in _TEXTS}
        fields["new_categories"] = dict(entry.get("new_categories", {}))
        fields["node_type"] = entry.get("node_type", Graph.node_type)
        fields["ids"] = _read_ids(prefix + _IDS, folder, trusted) if entry["ids"] else None
        fields["splits"] = {
            name: _map_array(f"{prefix}split-{number}.npy", folder)
            for number, name in enumerate(entry["splits"])
        }
        if trusted:
            fields["_checked"] = (fields["indptr"], fields["indices"])
        types.append(fields)
    relations = tuple(
        Relation(**entry, **arrays(f"relation-{number}-", _RELATION_ARRAYS))
        for number, entry in enumerate(manifest.get("relations", ()))
    )
    sizes = {fields["node_type"]: len(fields["x"]) for fields in types}
    for relation in relations if trusted else ():
        vars(relation)["extent"] = sizes[relation.source]

    whole = {name: manifest[name] for name in ("encoding", *_OF_TIME) if name in manifest}
    events = []
    for prefix, entry in _event_entries(manifest.get("events", ())).items():
        held = arrays(prefix, [name.removeprefix(prefix) for name in manifest["arrays"]])
        ids = _read_ids(prefix + _IDS, folder, trusted) if entry["ids"] else None
        events.append(store_times.read_events(entry, held, ids, sizes, trusted))
    if "records" in manifest:
        labels = {fields["node_type"]: fields.get("y") for fields in types}
        whole["records"] = replace(_read_records(manifest, folder, trusted), built_labels=labels)
    others = {fields["node_type"]: Graph(**fields) for fields in types[1:]}
    return Graph(**types[0], **whole, other_types=others, relations=relations, events=tuple(events))


def _read_records(manifest: dict[str, Any], folder: int, trusted: bool) -> Records:
    return store_times.read_records(manifest["records"], folder, trusted)


def _read_ids(name: str, folder: int, trusted: bool) -> Any:
    return store_times.map_batch(name, folder, trusted)["id"]


def _map(name: str, folder: int | None) -> mmap.mmap:
    with open(name, "rb", opener=partial(os.open, dir_fd=folder)) as file:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # A miss on a huge page reads megabytes for one row, which pays only if the file then stays in memory.
    if len(pages) < memory.physical() * 3 // 4:
        memory.prefer_huge_pages(pages)
    return pages


def _map_array(name: str, folder: int | None) -> NDArray[Any]:
    pages = _map(name, folder)
    shape, fortran_order, dtype = read_header(pages)
    if fortran_order or len(pages) != pages.tell() + math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{name} has the wrong length")
    return np.ndarray(shape, dtype, buffer=pages, offset=pages.tell())


def read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, Fortran order and type of the `.npy` data that follows. A bad header is a ValueError."""
    try:
        major, _ = np.lib.format.read_magic(file)
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read(file)
    except (SyntaxError, TokenError, TypeError):  # NumPy parses the header as a Python literal
        raise ValueError("an array's header cannot be parsed") from None
    if dtype.hasobject or min(shape, default=0) < 0:
        raise ValueError("an array holds pickled objects, which could run code, or has a negative size")
    return shape, fortran_order, dtype
