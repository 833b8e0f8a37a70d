"""Gzipped CSV files of bare numbers, as OGB writes them. One thread inflates while others parse."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from isal import igzip
from numpy.typing import DTypeLike, NDArray
from pyarrow import csv

from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.graph.workers import in_threads
from ocgnn_scale.limits import MAX_FEATURES

_BLOCK = 4 << 20  # bytes of text, so that a block is still in the cache when it is parsed
_LONGEST_LINE = 32 * MAX_FEATURES


def stream(path: Path, dtype: DTypeLike, remedy: str, width: int | None = None) -> Iterator[NDArray[Any]]:
    """Chunks of rows, each [rows, width]. By default the first line sets the width."""
    with reading(path, remedy), igzip.open(path) as file:
        first = file.readline(_LONGEST_LINE)
        names = [str(column) for column in range(width or min(first.count(b","), MAX_FEATURES) + 1)]
        types = dict.fromkeys(names, pa.from_numpy_dtype(dtype))
        options = {
            "read_options": csv.ReadOptions(column_names=names, use_threads=False, block_size=4 * _BLOCK),
            "parse_options": csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
            "convert_options": csv.ConvertOptions(column_types=types, null_values=[""]),
        }

        def blocks(start: bytes) -> Iterator[bytes]:
            while block := b"".join([start, file.read(_BLOCK), file.readline(_LONGEST_LINE)]):
                start = b""
                yield block

        def parse(block: bytes) -> NDArray[Any]:
            (batch,) = csv.read_csv(pa.py_buffer(block), **options).combine_chunks().to_batches()
            gaps = any(column.null_count for column in batch.columns)  # pandas writes NaN as an empty cell
            if gaps and np.dtype(dtype).kind != "f":
                raise ValueError("a cell is empty")
            return np.asarray(batch.to_tensor(null_to_nan=gaps))

        yield from in_threads(parse, blocks(first))


def whole(path: Path, dtype: DTypeLike, remedy: str) -> NDArray[Any]:
    """All rows of a small file, [rows, width]."""
    return np.concatenate(list(stream(path, dtype, remedy)) or [np.empty((0, 1), dtype)])
