"""MATLAB files, in which most graphs for anomaly detection are passed around."""

from pathlib import Path

from scipy import io, sparse

from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.datasets.named import checked_csr, from_named
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.build import RawGraph


def read(path: Path) -> RawGraph:
    with reading(path), path.open("rb") as file:
        if io.matlab.matfile_version(file)[0] == 2:
            raise InputError(f"{path}: is in MATLAB's 7.3 format; save it again with save(..., '-v7')")
        arrays = {name: value for name, value in io.loadmat(file).items() if not name.startswith("__")}
        for name, value in arrays.items():
            if sparse.issparse(value) and value.format == "csc":
                arrays[name] = checked_csr(value.data, value.indices, value.indptr, value.shape[::-1]).T
    return from_named(arrays, str(path))
