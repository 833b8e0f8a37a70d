"""Cora, Citeseer and Pubmed as Yang et al. (2016) published them: pickles, read without running them."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.datasets.formats.named import checked_csr
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.arrays import from_arrays
from ocgnn_scale.graph.build import RawGraph
from ocgnn_scale.graph.store import locked

_ADDRESS = "https://github.com/kimiyoung/planetoid/raw/master/data"
_PARTS = ("allx", "ally", "tx", "ty", "y", "graph", "test.index")
_VALIDATION_NODES = 500


def read_named(name: str, data_dir: Path) -> RawGraph:
    """Read `data_dir/name`, after downloading the files that it lacks."""
    paths = [data_dir / name / f"ind.{name}.{part}" for part in _PARTS]
    if not all(path.exists() for path in paths):
        from ocgnn_scale.datasets.download import download

        with locked(data_dir / name):
            (data_dir / name).mkdir(exist_ok=True)
            for path in (path for path in paths if not path.exists()):
                try:
                    download(f"{_ADDRESS}/{path.name}", path)
                except InputError as error:
                    others = "".join(f", and {one.name}" for one in paths if one != path and not one.exists())
                    raise InputError(f"{error}{others}") from None
    return read(data_dir / name / f"ind.{name}.graph")


def read(graph_file: Path) -> RawGraph:
    """Read `ind.NAME.graph` and the files beside it, with the standard split."""
    from scipy import sparse

    allx, ally, tx, ty, y, neighbors, test = (_load(graph_file.with_suffix(f".{part}")) for part in _PARTS)
    with reading(graph_file.with_suffix(".*"), "delete these files and download them again"):
        # Rows come as the training nodes, then the test nodes. Citeseer has 15 nodes with no row at all.
        rows = np.concatenate([np.arange(len(ally)), test])
        num_nodes = max(len(neighbors), len(rows))
        classes = np.concatenate([ally, ty])
        labels = np.full(num_nodes, -1)
        labels[rows] = np.where(classes.any(axis=1), classes.argmax(axis=1), -1)
        known = sparse.vstack([allx, tx], format="coo")
        x = sparse.coo_array((known.data, (rows[known.row], known.col)), shape=(num_nodes, known.shape[1]))
        pairs = np.array([(node, other) for node, others in neighbors.items() for other in others])
        valid = np.arange(len(y), min(len(y) + _VALIDATION_NODES, len(ally)))
        splits = {"train": np.arange(len(y)), "valid": valid, "test": np.sort(test)}
        return from_arrays(str(graph_file), pairs.T, x, y=labels, splits=splits)


class _Record:
    """Stands in for a NumPy or SciPy object, and only remembers how it was to be made."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle._Unpickler):  # the one in C lets five bad bytes allocate gigabytes
    def find_class(self, module: str, name: str) -> Any:
        if name in ("_reconstruct", "ndarray", "dtype", "csr_matrix"):
            return type(name, (_Record,), {})
        if name in ("defaultdict", "list"):
            return lambda *_: {}
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in the old protocol
            return lambda text, _: text
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not data")


def _load(path: Path) -> Any:
    with reading(path, "delete it and download it again"), path.open("rb") as file:
        if path.suffix == ".index":
            return np.array(file.read().split(), np.int64)
        found = _Unpickler(file, encoding="latin1").load()
        if isinstance(found, dict):
            return found
        if not isinstance(found.state, dict):
            return _array(found)
        data, indices, indptr = (_array(found.state[part]) for part in ("data", "indices", "indptr"))
        return checked_csr(data, indices, indptr, found.state["_shape"])


def _array(record: _Record) -> NDArray[Any]:
    _, shape, kind, fortran_order, data = record.state
    dtype = np.dtype(kind.arguments[0]).newbyteorder(kind.state[1])
    data = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
