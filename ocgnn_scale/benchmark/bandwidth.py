"""The ceilings that kernels are held against: how fast this machine can merely read rows."""

from collections.abc import Callable

import numpy as np
import torch
from numba import prange
from torch import Tensor

from ocgnn_scale import memory
from ocgnn_scale.benchmark.clock import median_seconds
from ocgnn_scale.kernels.cpu.intrinsics import peek, prefetch
from ocgnn_scale.kernels.cpu.launch import Array, threaded, threads_for

_LINE = 64  # bytes that memory hands over at a time
_LINES_AHEAD = 128  # between a prefetch and its use
_BAG = 32  # rows
_PROBE_BYTES = 512 << 20  # well beyond a processor's caches
_PROBE_ROWS = 1 << 21  # at most; narrow rows are spread over the whole array


def machine_bandwidth(row_bytes: int, device: torch.device, seconds: float) -> dict[str, float]:
    """GB/s at which the device reads a large array: in order, and as rows of `row_bytes` in random order."""
    size = min(_PROBE_BYTES, memory.budget() // 2)
    values = torch.from_numpy(memory.allocate(max(size, row_bytes), np.uint8)).fill_(1).to(device)

    def rate(width: int, order: Callable[[int], Tensor]) -> float:
        x, spread = (
            values[: len(values) // width * width].view(-1, width),
            len(values) // width // _PROBE_ROWS,
        )
        rows = (order(min(len(x), _PROBE_ROWS)) * max(1, spread)).to(device)
        return len(rows) * width / median_seconds(lambda _: read_rows(x, rows), device, seconds) / 1e9

    return {
        "streaming": rate(min(1024, len(values)), torch.arange),
        "gather": rate(row_bytes, torch.randperm),
    }


def read_rows(x: Tensor, rows: Tensor) -> int | Tensor:
    """Bring all of `x[rows]` to the cores, and do no more with it than keeps the reads from being dropped.

    The host prefetches on all its threads, and adds up one byte of each cache line. A GPU adds up short bags.
    """
    if not x.is_cpu:
        bags = torch.arange(0, len(rows), _BAG, device=x.device)
        return torch.nn.functional.embedding_bag(rows, x.detach().view(torch.float16), bags, mode="sum")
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
