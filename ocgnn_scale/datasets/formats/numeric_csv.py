"""Gzipped CSV files of bare numbers, as OGB writes them. One thread inflates while others parse.

With no quotes, text or dialects to allow for, the parser here is several times as fast as a general one.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from isal import igzip
from numpy.typing import DTypeLike, NDArray

from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.system.limits import MAX_FEATURES
from ocgnn_scale.system.threads import in_threads

_BLOCK = 2 << 20  # bytes of text, so that a block is still in the cache when it is parsed
_LONGEST_LINE = 32 * MAX_FEATURES
_POWERS = np.array([float(f"1e{power}") for power in range(309)])
_COMMA, _NEWLINE, _RETURN, _MINUS, _PLUS, _POINT, _ZERO, _E, _N, _A = b",\n\r-+.0ena"
_LOWER_CASE = 0x20


def stream(path: Path, dtype: DTypeLike, remedy: str, width: int | None = None) -> Iterator[NDArray[Any]]:
    """Chunks of rows, each [rows, width]. By default the first line sets the width."""
    with reading(path, remedy), igzip.open(path) as file:  # type: ignore[no-untyped-call]
        first = file.readline(_LONGEST_LINE)
        parse = partial(_rows, width=width or first.count(b",") + 1, dtype=np.dtype(dtype))
        yield from in_threads(parse, _blocks(first, file))


def whole(path: Path, dtype: DTypeLike, remedy: str) -> NDArray[Any]:
    """All rows of a small file, [rows, width]."""
    return np.concatenate(list(stream(path, dtype, remedy)) or [np.empty((0, 1), dtype)])


def _blocks(start: bytes, file: Any) -> Iterator[bytes]:
    """Whole lines, always ending in a newline."""
    while block := b"".join([start, file.read(_BLOCK), rest := file.readline(_LONGEST_LINE)]):
        if len(rest) == _LONGEST_LINE:
            raise ValueError("a line has no end")
        start = b""
        yield block if block.endswith(b"\n") else block + b"\n"


def _rows(block: bytes, width: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    text = np.frombuffer(block, np.uint8)
    values = np.empty(min(int(np.count_nonzero(text == _NEWLINE)) * width, len(text)))
    stop = _parse(text, width, _POWERS, values)
    if stop < len(text):
        line = block[block.rfind(b"\n", 0, stop) + 1 : block.find(b"\n", stop)]
        raise ValueError(f"the line {line[:40].decode('latin1')!r} does not hold {width} numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        rows = values.astype(dtype)
    if dtype.kind == "i" and not (exact := rows == values).all():
        raise ValueError(f"{values[exact.argmin()]:g} is not a whole number in range")
    return rows.reshape(-1, width)


def _read_numbers(
    text: NDArray[np.uint8], width: int, powers: NDArray[np.float64], values: NDArray[np.float64]
) -> int:
    """Fill `values` with lines of `width` numbers. Returns where it stopped: `len(text)` if all was well.

    `text` ends in a newline, which stops every inner loop. An empty cell is NaN, as pandas writes it.
    """
    one = np.uint64(1)  # positions are unsigned, which spares a test for negative ones at every byte
    at, column = np.uint64(0), 0
    for cell in range(len(values)):
        begin = at
        negative = text[at] == _MINUS
        at += np.uint64(negative)
        first, digits, exponent = at, 0, 0  # the value is digits · 10^exponent, to 18 significant digits
        while _ZERO <= text[at] <= _ZERO + 9:
            if digits < 10**17:
                digits = digits * 10 + (text[at] - _ZERO)
            else:
                exponent += 1
            at += one
        if text[at] == _POINT:
            at, first = at + one, first + one
            while _ZERO <= text[at] <= _ZERO + 9:
                if digits < 10**17:
                    digits, exponent = digits * 10 + (text[at] - _ZERO), exponent - 1
                at += one
        if at > first and text[at] | _LOWER_CASE == _E:
            at += one
            sign = -1 if text[at] == _MINUS else 1
            at += np.uint64(text[at] == _MINUS or text[at] == _PLUS)
            if not _ZERO <= text[at] <= _ZERO + 9:
                return int(begin)
            power = 0
            while _ZERO <= text[at] <= _ZERO + 9:
                power = min(power * 10 + (text[at] - _ZERO), 1000)
                at += one
            exponent += sign * power
        if at > first:
            scale = powers[min(abs(exponent), len(powers) - 1)]
            values[cell] = (digits / scale if exponent < 0 else digits * scale) * (1 - 2 * negative)
        elif at == begin:
            values[cell] = np.nan
            if text[at] == _N and text[at + one] == _A and text[at + one + one] == _N:
                at += np.uint64(3)
        else:
            return int(begin)

        column = column + 1 if column + 1 < width else 0
        if text[at] != (_COMMA if column else _NEWLINE):
            if column or text[at] != _RETURN or text[at + one] != _NEWLINE:
                return int(begin)
            at += one
        at += one
        if at == len(text):
            break
    return int(at)


_parse = numba.njit(nogil=True, error_model="numpy")(_read_numbers)
with suppress(RuntimeError):  # no folder is writable
    _parse.enable_caching()
