"""What a `--dataset` stands for: a name, a file in one of the field's formats, a folder or a store."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ocgnn_scale.datasets import demo_bank, generated
from ocgnn_scale.datasets.moments import as_of
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph, open_store, save_store
from ocgnn_scale.graph.build import RawGraph
from ocgnn_scale.graph.graph import build_graph
from ocgnn_scale.graph.precision import dtype_named
from ocgnn_scale.graph.store import build_store, is_store, read_store
from ocgnn_scale.graph.times import Duration, Moment
from ocgnn_scale.system import files

Location = str | os.PathLike[str]

# The ending of a file's name, and the module whose `read(path)` gives a RawGraph.
FORMATS = {".npz": "npz", ".mat": "mat", ".pt": "pygod", ".pt.zip": "pygod", ".graph": "planetoid"}
FORMATS |= dict.fromkeys((".graphml", ".gml", ".gexf", ".mtx"), "exports")
_WITH_ATTRIBUTES = ("pygod", "exports")  # their `read` also takes the encoding of a model
PLANETOID = ("cora", "citeseer", "pubmed")
OGB = ("ogbn-arxiv", "ogbn-products", "ogbn-papers100M", "ogbn-proteins", "ogbn-mag")
_OGB_WITH_YEARS = ("ogbn-arxiv", "ogbn-papers100M", "ogbn-mag")
_TYPED_OGB_MARKER = "num-node-dict.csv.gz"
_OGB_MARKERS = ("num-node-list.csv.gz", _TYPED_OGB_MARKER, "data.npz")
_ALL_TYPES = "-typed"  # ends the name of such a cached store, since release 0.1.0 cached the papers alone


class _Source(NamedTuple):
    read: Callable[[], RawGraph]
    cached_as: str | None = None
    """The name of its store in the data folder, for a graph that is slow to read."""
    may_have_years: bool = False


def load_dataset(
    name_or_path: Location,
    *,
    data_dir: Location | None = None,
    directed: bool = False,
    dtype: str | None = None,
    encoding: dict[str, Any] | None = None,
    entity: str | None = None,
    until: Moment | None = None,
    window: Duration | None = None,
    typed: bool = True,
    text_encoding: str | None = None,
) -> Graph:
    """Load a data set by name, or from a file, a schema of tables, a folder or a store.

    Downloads, and the stores of large graphs, are kept in `data_dir`. Edges are mirrored unless `directed`.
    Features are held as `dtype`: fp32, fp16 or bf16. A store is opened as it was prepared. To score a schema,
    or a file whose attributes become features, pass the model's `encoding`.

    Of several node types, `entity` is the one to rank: by default the one with labels, else the first.
    Without `typed`, a file's `node_type` and `edge_type` are not read.

    Nothing at or after `until` is read, and only the edges of the last `window`: see docs/time.md.
    """
    if is_store(path := _path(name_or_path, data_dir)):
        found, manifest = read_store(path)
        if directed and not found.directed:
            raise InputError(f"{path}: was prepared without directions; prepare it again with --directed")
        if isinstance(found, Graph):
            return as_of(found, until, window, encoding, entity=entity)
        from ocgnn_scale.datasets.tables.assembly import View, graph_of

        return graph_of(found, encoding, View(until, window, entity), manifest["precision"])
    held = dtype or "fp32"
    dtype_named(held)
    if is_schema(path):
        from ocgnn_scale.datasets.tables import from_schema
        from ocgnn_scale.datasets.tables.assembly import View, graph_of, saved_encodings

        records = from_schema.read(path, saved_encodings(encoding), text_encoding, directed, until)
        with from_schema.blaming(path):
            return graph_of(records, encoding, View(until, window, entity, is_fresh=True), dtype)
    folder = _data_folder(data_dir)
    source = _find(os.fspath(name_or_path), folder, encoding)
    if source.cached_as is None:
        graph = build_graph(source.read().with_types(typed), directed=directed, dtype=dtype)
    else:
        store = folder / "stores" / f"{source.cached_as}-{'directed' if directed else 'undirected'}-{held}"
        graph = build_store(source.read, store, directed=directed, dtype=dtype, reuse=True)
        if until is not None and source.may_have_years and not graph.in_steps:  # an earlier release made it
            graph = build_store(source.read, store, directed=directed, dtype=dtype)
    return as_of(graph, until, window, encoding, entity=entity)


def prepare_dataset(
    name_or_path: Location,
    out: Location,
    *,
    data_dir: Location | None = None,
    directed: bool = False,
    dtype: str | None = None,
) -> Graph:
    """Convert a data set to a store at `out`, in bounded memory, and open that."""
    if is_store(path := _path(name_or_path, data_dir)) or is_schema(path):
        save_store(load_dataset(path, directed=directed), out, dtype=dtype)
        return open_store(out)
    source = _find(os.fspath(name_or_path), _data_folder(data_dir))
    return build_store(lambda: source.read().with_types(), Path(out), directed=directed, dtype=dtype)


def is_schema(path: Path) -> bool:
    return path.suffix.lower() == ".toml" and path.is_file()


def _path(name_or_path: Location, data_dir: Location | None) -> Path:
    """The demo bank is read from its schema, as a user's tables are."""
    if demo_bank.is_named(name_or_path):
        return demo_bank.cached_folder(_data_folder(data_dir)) / demo_bank.SCHEMA
    return Path(name_or_path).expanduser()


def _data_folder(chosen: Location | None) -> Path:
    return files.cache_folder() if chosen is None else Path(chosen).expanduser()


def _find(name: str, data_dir: Path, encoding: dict[str, Any] | None = None) -> _Source:
    """Readers are imported here, one at a time, since each brings its own libraries."""
    path, key = Path(name).expanduser(), name.lower()
    if key == "demo":
        return _Source(generated.demo)
    if key in generated.TYPED_PRESETS:
        label = key.replace(":", f"-v{generated.VERSION}-")
        return _Source(partial(generated.synthetic_typed, generated.TYPED_PRESETS[key]), label)
    if key.startswith("synthetic:"):
        size = generated.parse_size(key)
        label = "-".join(map(str, (f"synthetic-v{generated.VERSION}", *size)))
        return _Source(partial(_synthetic, size, data_dir), label)
    if (graph_file := _planetoid_file(path)) is not None:
        return _Source(partial(_reader("planetoid").read, graph_file))
    if any((path / "raw" / marker).exists() for marker in _OGB_MARKERS):
        return _Source(
            lambda: _reader("ogb").read(path),
            f"{path.resolve().name}-{_fingerprint(path)}"
            + _ALL_TYPES * (path / "raw" / _TYPED_OGB_MARKER).exists(),
            any(path.glob("raw/**/node_year.csv.gz")) or (path / "raw" / "data.npz").exists(),
        )
    if key in PLANETOID:
        return _Source(partial(_reader("planetoid").read_named, key, data_dir))
    if known := {known.lower(): known for known in OGB}.get(key):
        return _Source(
            lambda: _reader("ogb").read_named(known, data_dir),
            known + _ALL_TYPES * (known == "ogbn-mag"),
            known in _OGB_WITH_YEARS,
        )
    for ending, module in FORMATS.items():
        if key.endswith(ending) and path.is_file():
            return _Source(partial(_reader(module).read, path, *[encoding] * (module in _WITH_ATTRIBUTES)))
    if path.is_dir():
        raise InputError(f"{name}: is not a store, an OGB folder or a folder of Planetoid's files")
    if path.exists():
        raise InputError(
            f"{name}: is not a {', '.join(FORMATS)} or .toml file; give a table of edges with --edges"
        )
    names = ", ".join(["demo", demo_bank.NAME, *PLANETOID, *OGB, "synthetic:NODES,EDGES,FEATURES"])
    raise InputError(f"{name}: there is no such file or data set; give a path, or one of {names}")


def _reader(module: str) -> ModuleType:
    return import_module(f"ocgnn_scale.datasets.formats.{module}")


def _synthetic(size: generated.Size, folder: Path) -> RawGraph:
    files.require_space(folder, 8 * size.edges + size.nodes * (12 + 2 * size.features))  # at the least
    return generated.synthetic(size)


def _planetoid_file(folder: Path) -> Path | None:
    found = sorted([*folder.glob("ind.*.graph"), *folder.glob("raw/ind.*.graph")])  # PyG keeps them in raw/
    if len(found) > 1:
        raise InputError(f"{folder}: holds several of Planetoid's graphs; name one, such as {found[0]}")
    return found[0] if found else None


def _fingerprint(folder: Path) -> str:
    """Changes whenever a file of an OGB folder does, so that a stale store is never used."""
    found = sorted(path for part in ("raw", "split") for path in (folder.resolve() / part).rglob("*.*"))
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in found]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:12]
