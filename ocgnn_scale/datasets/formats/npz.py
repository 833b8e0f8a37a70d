"""NumPy's `.npz` archives, in the dialects of the field. Large arrays are streamed, never loaded."""

import copy
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.datasets.formats.named import checked_csr, from_named
from ocgnn_scale.graph.arrays import StreamedArray
from ocgnn_scale.graph.build import RawGraph
from ocgnn_scale.graph.store import read_header
from ocgnn_scale.system import memory


def read(path: Path) -> RawGraph:
    arrays = Archive(path)
    raw = from_named(arrays, str(path))
    if "edge_attr" in list(arrays):
        raw.fields["notes"] += (
            f"{path}: edge_attr is not used; give it in a PyG Data, or as a table's columns",
        )
    return raw


class Archive(Mapping[str, Any]):
    """The arrays of a `.npz` file by name. The parts of a CSR matrix appear as one SciPy matrix."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with reading(path):
            self._zip = zipfile.ZipFile(path)
        self._names = [name.removesuffix(".npy") for name in self._zip.namelist()]
        self._matrices = [name.removesuffix("_indptr") for name in self._names if name.endswith("_indptr")]

    def __iter__(self) -> Iterator[str]:
        return iter(self._matrices + self._names)

    def __len__(self) -> int:
        return len(self._matrices) + len(self._names)

    def __getitem__(self, name: str) -> Any:
        with reading(self._path):
            if name not in self._matrices:
                member = Member(self._zip, f"{name}.npy")
                return member if member.streams else np.asarray(member)
            parts = ("data", "indices", "indptr", "shape")
            return checked_csr(*(np.asarray(self[f"{name}_{part}"]) for part in parts))


class Member(StreamedArray):
    """One array of an archive."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._zip, self._name = archive, name
        self._file: IO[bytes] | None = None
        with archive.open(name) as file:
            self.shape, self._fortran, self.dtype = read_header(file)
            self._start = file.tell()
        size = math.prod(self.shape) * self.dtype.itemsize
        if self._start + size != archive.getinfo(name).file_size:
            raise ValueError(f"{name} does not have the length that its shape needs")
        self.streams = size > memory.CHUNK_BYTES and not self._fortran

    def __getitem__(self, rows: int | slice) -> Any:
        """A slice of rows as an array, or one row as a stream of its own."""
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if isinstance(rows, int):
            row = copy.copy(self)
            row.shape, row._start, row._file = self.shape[1:], self._start + rows * row_bytes, None
            return row
        low, high, _ = rows.indices(self.shape[0])
        data = self._read(low * row_bytes, (high - low) * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(high - low, *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """The whole array, which spills to disk past the memory budget."""
        whole = memory.allocate(math.prod(self.shape), self.dtype)
        for part in memory.row_chunks(len(whole), whole.itemsize):
            whole[part] = np.frombuffer(
                self._read(part.start * whole.itemsize, whole[part].nbytes), self.dtype
            )
        return whole.reshape(self.shape, order="F" if self._fortran else "C")

    def _read(self, offset: int, size: int) -> bytes:
        with reading(str(self._zip.filename)):
            self._file = self._file or self._zip.open(self._name)
            self._file.seek(self._start + offset)
            if len(data := self._file.read(size)) < size:
                raise EOFError(f"{self._name} ends early")
            return data
