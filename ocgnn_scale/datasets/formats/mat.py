"""MATLAB files of versions 5 to 7, in which most graphs for anomaly detection are passed around.

Only numeric and sparse matrices are read. `scipy.io.loadmat` is not used because one damaged byte can make
it crash the process, as SciPy 1.17 does for about one such file in a hundred.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.archives import check_loadable
from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.datasets.formats.named import NAMES, checked_csr, from_named, matrix_edges
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.arrays import EdgeArrays
from ocgnn_scale.graph.build import RawGraph, RawRelation
from ocgnn_scale.graph.invariants import check_counts

_HEADER = 128
_BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}  # by the header's last four bytes
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_COMPRESSED = 15
_SPARSE, _DENSE = 5, range(6, 16)  # classes of arrays
_LOGICAL, _COMPLEX = 0x200, 0x800  # their flags

_Element = tuple[int, memoryview]


def read(path: Path) -> RawGraph:
    with reading(path):
        variables = dict(_variables(path))
    relations = _relations(variables)
    if len(relations) < 2:
        return from_named(variables, str(path))
    merged = {name.lower() for name in variables} & {*NAMES["edges"], *NAMES["adjacency"]}
    raw = from_named(variables | ({} if merged else {"adj": next(iter(relations.values()))}), str(path))
    return replace(raw, edges=raw.edges if merged else None, relations=_edges(relations, raw), split=None)


def _relations(variables: dict[str, Any]) -> dict[str, Any]:
    """The adjacency matrices that have no other role, such as `net_upu` beside `homo` in the Amazon graph."""
    taken = {name for names in NAMES.values() for name in names}
    sizes = {max(value.shape) for name, value in variables.items() if name.lower() in NAMES["y"]}
    sizes = {
        value.shape[0] for name, value in variables.items() if name.lower() in NAMES["adjacency"]
    } or sizes
    found = {}
    for name, matrix in variables.items():
        size = matrix.shape[0]
        if name.lower() not in taken and matrix.shape == (size, size) and size > 1 and sizes <= {size}:
            values = matrix if isinstance(matrix, np.ndarray) else matrix.data
            if ((values >= 0) & (values < np.inf)).all():
                found[name] = matrix
    return found if len({matrix.shape for matrix in found.values()}) == 1 else {}


def _edges(matrices: dict[str, Any], raw: RawGraph) -> list[RawRelation]:
    check_counts(1, len(matrices), raw.origin)
    relations = []
    for name, matrix in matrices.items():
        origin = f"{raw.origin}, relation {name!r}"
        edge_index, weights, _ = matrix_edges(matrix, origin)
        edges = EdgeArrays(edge_index, weights, origin)
        relations.append(RawRelation((raw.node_type, name, raw.node_type), edges, origin))
    return relations


def _variables(path: Path) -> Iterator[tuple[str, Any]]:
    data = memoryview(path.read_bytes())
    order = _BYTE_ORDERS.get(bytes(data[_HEADER - 4 : _HEADER]))
    if order is None:
        raise InputError(f"{path}: is not a MATLAB file of version 5 to 7; save a 7.3 file again with '-v7'")
    for kind, body in _elements(data[_HEADER:], order):
        if kind == _COMPRESSED:
            _, size = struct.unpack(f"{order}II", zlib.decompressobj().decompress(body, 8))
            check_loadable(path, size)
            inflater = zlib.decompressobj()
            inflated = inflater.decompress(body, 16 + size)  # its tag, its padding and room to reach the end
            if not inflater.eof:
                raise EOFError("a variable does not have the length that it declares")
            _, body = next(_elements(memoryview(inflated), order))
        parts = _elements(body, order)
        flags = int(_numbers(next(parts), order)[0])
        if flags & _COMPLEX or flags & 0xFF not in (_SPARSE, *_DENSE):
            continue
        shape, name = _numbers(next(parts), order).tolist(), bytes(next(parts)[1]).decode("latin1")
        if flags & 0xFF != _SPARSE:
            yield name, _numbers(next(parts), order).reshape(shape, order="F")
            continue
        rows, offsets = _numbers(next(parts), order), _numbers(next(parts), order)
        count = offsets[-1]  # the arrays may be longer
        # MATLAB tags logical values with a wrong type, and they are all true anyway.
        values = np.ones(len(rows), bool) if flags & _LOGICAL else _numbers(next(parts), order)
        yield name, checked_csr(values[:count], rows[:count], offsets, shape[::-1]).T


def _elements(data: memoryview, order: str) -> Iterator[_Element]:
    """Each is a type, a length and that many bytes. Up to four bytes may share the eight with their tag."""
    while data:
        kind, size = struct.unpack_from(f"{order}II", data)
        start, end = 8, 8 + size + (0 if kind == _COMPRESSED else -size % 8)
        if kind >> 16:
            kind, size, start, end = kind & 0xFFFF, kind >> 16, 4, 8
        if start + size > len(data):
            raise EOFError("a variable ends early")
        yield kind, data[start : start + size]
        data = data[end:]


def _numbers(element: _Element, order: str) -> NDArray[Any]:
    kind, body = element
    return np.frombuffer(body, order + _NUMBERS[kind]).astype(_NUMBERS[kind], copy=False)
