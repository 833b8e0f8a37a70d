"""Noticing that a store is damaged, without reading an unchanged one.

A store's manifest holds a checksum of each file, and a fingerprint of what the file system says about the
files: their sizes, inodes and times of change. No program can write to a file, or copy it, and keep those.
While the fingerprint is the same, the store is trusted. Otherwise it is read once, and if it is whole, its
new fingerprint is kept in the user's cache. Opening a store never writes to it.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ocgnn_scale import progress
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.system import files, memory

_ALWAYS_READ_BYTES = 32 << 20  # reading this much takes milliseconds
_BLOCK_BYTES = 1 << 20
_VERIFIED = "verified-stores"
_NO_CACHE = (OSError, RuntimeError)  # the second is for a user who has no home folder
_SEAL = ("checksum", "fingerprint")


def seal(
    manifest: dict[str, Any], names: list[str], folder: int, known: dict[str, int] | None = None
) -> dict[str, Any]:
    """The manifest of the files in `folder`, with what `verify` needs. Some checksums may be `known`."""
    known = known or {}
    checksums = {name: known[name] if name in known else _file_checksum(name, folder) for name in names}
    sealed = manifest | {"checksums": checksums}
    sealed["checksum"] = _manifest_checksum(sealed)
    return sealed | {"fingerprint": _fingerprint(sealed, _stamps(names, folder))}


def verify[Content](
    manifest: dict[str, Any], names: list[str], folder: int, read: Callable[[bool], Content]
) -> Content:
    """Return `read(trusted)`, or raise a ValueError that says what is damaged."""
    has_checksums = any(key in manifest for key in ("checksums", *_SEAL))
    if has_checksums and manifest["checksum"] != _manifest_checksum(manifest):
        raise ValueError("store.json has changed since it was written")
    stamps = _stamps(names, folder)
    size, fingerprint = sum(stamp[0] for stamp in stamps), _fingerprint(manifest, stamps)
    is_large = size > _ALWAYS_READ_BYTES
    if is_large and (fingerprint == manifest.get("fingerprint") or _was_verified(fingerprint)):
        return read(True)

    graph = read(False)
    if has_checksums:
        with progress.bar("Checking the store", size) as advance:
            for name in names:
                if _file_checksum(name, folder, advance) != manifest["checksums"][name]:
                    raise ValueError(f"{name} has changed since it was written")
    elif isinstance(graph, Graph):
        _check_values(graph)
    if is_large:
        _remember_verified(fingerprint)
    return graph


def _was_verified(fingerprint: str) -> bool:
    with suppress(*_NO_CACHE):
        return (files.cache_folder() / _VERIFIED / fingerprint).exists()
    return False


def _remember_verified(fingerprint: str) -> None:
    with suppress(*_NO_CACHE):  # the store is then read again next time
        records = files.cache_folder() / _VERIFIED
        records.mkdir(parents=True, exist_ok=True)
        (records / fingerprint).touch()


def _check_values(graph: Graph) -> None:
    """Stores of the first release have no checksums, so this looks for values that no graph holds."""
    with progress.bar("Checking the store", graph.x.nbytes + graph.indices.nbytes) as advance:
        for rows in memory.row_chunks(graph.num_nodes, 4 * graph.num_features):
            if not np.isfinite(graph.rows(rows)).all():
                raise ValueError("x.npy holds a feature that is not a finite number")
            advance(graph.x[rows].nbytes)
        for edges in memory.row_chunks(graph.num_edges, 16):
            if graph.weights is not None and not (graph.weights[edges] > 0).all():
                raise ValueError("weights.npy holds a weight that is not positive")
            neighbors = graph.indices[edges.start : edges.stop + 1]
            falls = np.flatnonzero(neighbors[1:] <= neighbors[:-1]) + (edges.start + 1)
            if (graph.indptr[np.searchsorted(graph.indptr, falls)] != falls).any():  # only a new row may
                raise ValueError("indices.npy lists a node's neighbours out of order, or one of them twice")
            advance(graph.indices[edges].nbytes)


def _file_checksum(name: str, folder: int, advance: Callable[[int], None] = lambda size: None) -> int:
    checksum = 0
    with open(name, "rb", buffering=0, opener=partial(os.open, dir_fd=folder)) as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
            advance(len(block))
    return checksum


def _manifest_checksum(manifest: dict[str, Any]) -> str:
    return _hash({key: value for key, value in manifest.items() if key not in _SEAL})


def _stamps(names: Iterable[str], folder: int) -> list[tuple[int, ...]]:
    found = (os.stat(name, dir_fd=folder) for name in names)
    return [(file.st_size, file.st_ino, file.st_mtime_ns, file.st_ctime_ns) for file in found]


def _fingerprint(manifest: dict[str, Any], stamps: list[tuple[int, ...]]) -> str:
    return _hash([_manifest_checksum(manifest), stamps])


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
