"""The ceilings that kernels are held against: how fast this machine can merely read rows."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from ocgnn_scale.kernels.cpu.intrinsics import peek, prefetch
from ocgnn_scale.kernels.cpu.launch import Array, threaded, threads_for

_LINE = 64  # bytes that memory hands over at a time
_LINES_AHEAD = 128  # between a prefetch and its use


def read_rows(x: Tensor, rows: Tensor) -> int:
    """Bring every cache line of `x[rows]` to a core, and do nothing more with it. Both are on the host.

    Returns the sum of the bytes that were looked at, which keeps the compiler from dropping the reads.
    """
    threads = threads_for(len(rows) * x.shape[1])
    return int(_read(x.detach().view(torch.uint8).numpy(), rows.numpy(), threads))


@threaded  # type: ignore[misc, untyped-decorator, unused-ignore]
def _read(x: Array, rows: Array, threads: int) -> int:
    width, total = x.shape[1], 0
    ahead = 1 + _LINES_AHEAD * _LINE // (width + _LINE)
    for thread in prange(threads):
        end = len(rows) * (thread + 1) // threads
        for i in range(len(rows) * thread // threads, end):
            coming, first = (
                np.int64(peek(rows, min(i + ahead, end - 1))) * width,
                np.int64(peek(rows, i)) * width,
            )
            for offset in range(0, width + _LINE - 1, _LINE):
                place = min(offset, width - 1)  # a row need not begin where a line does
                prefetch(x, coming + place)
                total += peek(x, first + place)
    return total
