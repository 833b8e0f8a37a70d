"""The node data sets of the Open Graph Benchmark, streamed from OGB's own folders."""

import csv
import gzip
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.damage import DamagedError, reading
from ocgnn_scale.datasets.formats import numeric_csv
from ocgnn_scale.datasets.formats.named import SPLITS
from ocgnn_scale.datasets.formats.npz import Archive
from ocgnn_scale.datasets.timed_arrays import with_times
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.arrays import as_labels, from_arrays
from ocgnn_scale.graph.build import RawGraph, RawRelation
from ocgnn_scale.graph.csr import EdgeChunk, checked_nodes
from ocgnn_scale.graph.nodes import locate
from ocgnn_scale.graph.store import locked

_REMEDY = "delete the data set's folder, and download or unpack it again"


def catalog() -> dict[str, dict[str, str]]:
    """ogb's table of addresses, versions and flags, by name. Importing ogb would go on the network."""
    spec = find_spec("ogb")
    if spec is None or spec.origin is None:
        raise InputError("the OGB data sets need the ogb package; run `pip install ogb`")
    with (Path(spec.origin).parent / "nodeproppred" / "master.csv").open() as file:
        (_, *keys), *columns = zip(*csv.reader(file), strict=True)
    return {name: dict(zip(keys, values, strict=True)) for name, *values in columns}


def read_named(name: str, data_dir: Path) -> RawGraph:
    """Read the folder that ogb would use under `data_dir`, after downloading it if it is not there."""
    entry = catalog()[name]
    folder = data_dir / name.replace("-", "_")
    if not _is_filled(folder):
        with locked(folder):
            if not _is_filled(folder):
                _fetch(entry["url"], folder)
    if not (folder / f"RELEASE_v{entry['version']}.txt").exists():
        raise InputError(
            f"{folder}: has no RELEASE_v{entry['version']}.txt, so it is outdated or incomplete; "
            "delete it to download it again, or give its path as the data set to use it as it is"
        )
    return read(folder)


def read(folder: Path) -> RawGraph:
    """Read a folder in any of OGB's three layouts: CSV, binary, or that of ogbn-mag."""
    is_binary = (folder / "raw" / "data.npz").exists()
    if not is_binary and (folder / "raw" / "triplet-type-list.csv.gz").exists():
        return _typed(folder)
    raw = (_binary if is_binary else _text)(folder / "raw")
    raw.fields["splits"] = _splits(folder, raw.num_nodes)
    for name, entry in catalog().items():
        if folder.resolve().name in (name, name.replace("-", "_"), entry["download_name"]):
            raw.undirected = entry["add_inverse_edge"] == "True"
    return raw


def _is_filled(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _fetch(url: str, folder: Path) -> None:
    from ocgnn_scale.datasets.download import download, unpack

    archive = folder.with_name(url.rpartition("/")[2])
    if archive.exists():  # the user's copy, which stays
        unpack(archive, folder, "put a whole copy in its place, or delete it to download it again")
        return
    download(url, archive)
    try:
        unpack(archive, folder, "try again, or fetch it another way and put it there")
    except DamagedError:
        archive.unlink()
        raise
    archive.unlink()


def _text(raw: Path) -> RawGraph:
    num_nodes = _count(raw / "num-node-list.csv.gz")
    fields = _labels(raw / "node-label.csv.gz", num_nodes)
    if (raw / "edge-feat.csv.gz").exists() and not (raw / "node-feat.csv.gz").exists():
        features = _mean_edge_features(raw, num_nodes)
        fields["notes"] = ("A node's features are the mean of the features of its edges.",)
    else:
        features = _rows(raw / "node-feat.csv.gz", np.float32, num_nodes)
    whole = RawGraph(str(raw), num_nodes, _edges(raw), features, fields)
    return with_times(whole, {whole.node_type: _years(raw, num_nodes)}, {})


def _years(folder: Path, count: int) -> dict[str, Any]:
    path = folder / "node_year.csv.gz"
    return {"node_year": np.concatenate([*_rows(path, np.float32, count)])} if path.exists() else {}


def _typed(folder: Path) -> RawGraph:
    raw, types = folder / "raw", []
    with reading(path := raw / "num-node-dict.csv.gz", _REMEDY), gzip.open(path, "rt") as file:
        counts = {name: int(count) for name, count in next(csv.DictReader(file)).items()}
    with reading(path := raw / "triplet-type-list.csv.gz", _REMEDY), gzip.open(path, "rt") as file:
        keys = [(source, name, target) for source, name, target in csv.reader(file)]
    for name, count in counts.items():
        labels, x = (
            raw / "node-label" / name / "node-label.csv.gz",
            raw / "node-feat" / name / "node-feat.csv.gz",
        )
        fields = _labels(labels, count) if labels.parent.exists() else {}
        fields["splits"] = _splits(folder, count, name)
        features = _rows(x, np.float32, count) if x.parent.exists() else None
        types.append(RawGraph(str(raw), count, None, features, fields, node_type=name))
    folders = {key: raw / "relations" / "___".join(key) for key in keys}
    relations = [RawRelation(key, _edges(path), str(path)) for key, path in folders.items()]
    years = {name: _years(raw / "node-feat" / name, count) for name, count in counts.items()}
    return with_times(RawGraph.typed(str(raw), types, relations), years, {})


def _binary(raw: Path) -> RawGraph:
    data, labels = raw / "data.npz", raw / "node-label.npz"
    with reading(labels, _REMEDY):
        y = Archive(labels)["node_label"]
    with reading(data, _REMEDY):
        arrays = Archive(data)
        edges, num_edges = arrays["edge_index"], arrays["num_edges_list"].item()
        if edges.shape != (2, num_edges):
            raise ValueError(f"{num_edges:,} edges are declared, and their shape is {list(edges.shape)}")
        x, num_nodes = arrays["node_feat"], arrays["num_nodes_list"].item()
        whole = from_arrays(str(data), edges, x, y=y, num_nodes=num_nodes)
        return with_times(
            whole, {whole.node_type: {name: arrays[name] for name in arrays if name == "node_year"}}, {}
        )


def _count(path: Path) -> int:
    counts = numeric_csv.whole(path, np.int64, _REMEDY)
    if counts.size != 1:
        raise InputError(f"{path}: holds {counts.size:,} counts; only data sets of one graph can be read")
    return int(counts.item())


def _rows(path: Path, dtype: type, count: int, width: int | None = None) -> Iterator[NDArray[Any]]:
    """The rows of a file. The archives have no checksums, so their declared counts stand in."""
    seen = 0
    for chunk in numeric_csv.stream(path, dtype, _REMEDY, width):
        seen += len(chunk)
        if seen <= count:
            yield chunk
    if seen != count:
        raise InputError(f"{path}: has {seen:,} rows where the data set declares {count:,}; {_REMEDY}")


def _edges(folder: Path) -> Iterator[EdgeChunk]:
    for pairs in _rows(folder / "edge.csv.gz", np.int64, _count(folder / "num-edge-list.csv.gz"), width=2):
        yield pairs[:, 0], pairs[:, 1], None


def _labels(path: Path, num_nodes: int) -> dict[str, Any]:
    labels = np.concatenate([*_rows(path, np.float32, num_nodes)] or [np.empty(0)])
    return {"y": as_labels(labels, str(path))[0]}


def _mean_edge_features(raw: Path, num_nodes: int) -> Iterator[NDArray[Any]]:
    """Each edge is stored once, and counts for both of its ends."""
    values = _rows(raw / "edge-feat.csv.gz", np.float32, _count(raw / "num-edge-list.csv.gz"))
    waiting = next(values, np.empty((0, 0), np.float32))  # rows read ahead of their edges
    sums, degrees, done = np.zeros((waiting.shape[1], num_nodes)), np.zeros(num_nodes), 0
    for source, target, _ in _edges(raw):
        parts = [waiting]
        while sum(map(len, parts)) < len(source):
            parts.append(next(values))
        rows, waiting = np.split(np.concatenate(parts), [len(source)])
        columns = np.ascontiguousarray(rows.T, np.float64)
        for ends in (source, target):
            ends = np.ascontiguousarray(checked_nodes(ends, num_nodes, str(raw), done))
            degrees += np.bincount(ends, minlength=num_nodes)
            for total, column in zip(sums, columns, strict=True):
                total += np.bincount(ends, column, num_nodes)
        done += len(source)
    next(values, None)  # reaches the file's end, where its length and checksum are checked
    yield (sums / np.maximum(degrees, 1)).T


def _splits(folder: Path, num_nodes: int, node_type: str = "") -> dict[str, NDArray[np.int64]]:
    found = sorted(
        path for split in folder.glob("split/*") if (path := split / node_type / "train.csv.gz").exists()
    )
    splits = {}
    for name in SPLITS if found else ():
        nodes = numeric_csv.whole(path := found[0].with_name(f"{name}.csv.gz"), np.int64, _REMEDY)
        try:
            splits[name] = locate(nodes, num_nodes, None)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return splits
