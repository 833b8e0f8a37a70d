"""The number types that features are held in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.errors import InputError

BFLOAT16 = np.dtype(np.uint16)
"""NumPy has no bfloat16, so features of that type are held as their bits."""

DTYPES: dict[str, np.dtype[Any]] = {
    "fp32": np.dtype(np.float32),
    "fp16": np.dtype(np.float16),
    "bf16": BFLOAT16,
}
_LARGEST = {"fp32": float(np.finfo(np.float32).max), "fp16": 65504.0, "bf16": float.fromhex("0x1.fep127")}


def name_of(dtype: np.dtype[Any]) -> str:
    return next(name for name, held in DTYPES.items() if held == dtype)


def dtype_named(name: str) -> np.dtype[Any]:
    if name not in DTYPES:
        raise InputError(f"features cannot be held as {name!r}; choose {', '.join(DTYPES)}")
    return DTYPES[name]


def widen(held: NDArray[Any]) -> NDArray[np.float32]:
    """Features of any of `DTYPES` as float32."""
    if held.dtype == BFLOAT16:
        return (held.astype(np.uint32) << 16).view(np.float32)
    return held.astype(np.float32, copy=False)


def narrow(values: NDArray[Any], name: str, origin: str, first_row: int) -> NDArray[Any]:
    """Rows of real numbers in the named type, rounded to nearest even. What does not fit it is refused."""
    largest = _LARGEST[name]
    if values.dtype == np.float16:  # NumPy compares half floats one at a time
        values = values.astype(np.float32)
    if values.size and not -largest <= float(values.min()) <= float(values.max()) <= largest:  # NaN fails
        row, column = np.argwhere(~(np.abs(values, dtype=np.float64) <= largest))[0]
        value = values[row, column]
        advice = f"that is too large for {name}, so rescale it" if np.isfinite(value) else "fill it in"
        raise InputError(f"{origin}: feature {column} of node {first_row + row} is {value:g}; {advice}")
    if name != "bf16":
        return np.ascontiguousarray(values, DTYPES[name])
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype(BFLOAT16)
