"""What a `--dataset` stands for: a name, a file in one of the field's formats, a folder or a store."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from ocgnn_scale import files
from ocgnn_scale.datasets import generated
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph, open_store, save_store
from ocgnn_scale.graph.build import RawGraph, build_graph
from ocgnn_scale.graph.precision import dtype_named
from ocgnn_scale.graph.store import build_store, is_store

Location = str | os.PathLike[str]

# The ending of a file's name, and the module whose `read(path)` gives a RawGraph.
FORMATS = {".npz": "npz", ".mat": "mat", ".pt": "pygod", ".pt.zip": "pygod"}


class _Source(NamedTuple):
    read: Callable[[], RawGraph]
    cached_as: str | None = None
    """The name of its store in the data folder, for a graph that is slow to read."""


def load_dataset(
    name_or_path: Location,
    *,
    data_dir: Location | None = None,
    directed: bool = False,
    dtype: str | None = None,
) -> Graph:
    """Load a data set by name, or from a file, a folder or a store.

    Downloads, and the stores of large graphs, are kept in `data_dir`. Edges are mirrored unless `directed`.
    Features are held as `dtype`: fp32, fp16 or bf16. A store is opened as it was prepared.
    """
    if is_store(Path(name_or_path)):
        return _open(Path(name_or_path), directed)
    held = dtype or "fp32"
    dtype_named(held)
    folder = _data_folder(data_dir)
    source = _find(os.fspath(name_or_path), folder)
    if source.cached_as is None:
        return build_graph(source.read(), directed=directed, dtype=dtype)
    store = folder / "stores" / f"{source.cached_as}-{'directed' if directed else 'undirected'}-{held}"
    return build_store(source.read, store, directed=directed, dtype=dtype, reuse=True)


def prepare_dataset(
    name_or_path: Location,
    out: Location,
    *,
    data_dir: Location | None = None,
    directed: bool = False,
    dtype: str | None = None,
) -> Graph:
    """Convert a data set to a store at `out`, in bounded memory, and open that."""
    if is_store(Path(name_or_path)):
        save_store(_open(Path(name_or_path), directed), out, dtype=dtype)
        return open_store(out)
    source = _find(os.fspath(name_or_path), _data_folder(data_dir))
    return build_store(source.read, Path(out), directed=directed, dtype=dtype)


def _data_folder(chosen: Location | None) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return (cache / "ocgnn-scale" if chosen is None else Path(chosen)).expanduser()


def _open(store: Path, directed: bool) -> Graph:
    graph = open_store(store)
    if directed and not graph.directed:
        raise InputError(f"{store}: was prepared without directions; prepare it again with --directed")
    return graph


def _find(name: str, data_dir: Path) -> _Source:
    if name == "demo":
        return _Source(generated.demo)
    if name.startswith("synthetic:"):
        size = generated.parse_size(name)
        files.require_space(data_dir, 0)
        label = "-".join(map(str, size))
        return _Source(partial(generated.synthetic, size), f"synthetic-v{generated.VERSION}-{label}")
    path = Path(name)
    for ending, module in FORMATS.items():
        if path.name.lower().endswith(ending):
            return _Source(partial(import_module(f"ocgnn_scale.datasets.{module}").read, path))
    raise InputError(f"{name}: is not a data set")
