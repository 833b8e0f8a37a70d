"""The ceilings that kernels are held against: how fast this machine can merely read rows.

No one loop is the fastest for every width and processor, so a ceiling is the better of two.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.benchmark.clock import median_seconds
from ocgnn_scale.kernels.cpu.arrays import Array
from ocgnn_scale.kernels.cpu.compilation import compiled
from ocgnn_scale.kernels.cpu.intrinsics import peek, prefetch
from ocgnn_scale.kernels.cpu.threads import fork, threads_for
from ocgnn_scale.system import memory

Reader = Callable[[Tensor, Tensor], object]
"""Brings all of `table[rows]` to the cores, and does as little with it as it can."""

_LINE = 64  # bytes that memory hands over at a time
_LINES_AHEAD = 192  # between a prefetch and its use
_BAG = 64  # rows that are added up together
_PROBE_BYTES = 512 << 20  # well beyond a processor's caches
_PROBE_ROWS = 1 << 21  # at most; narrow rows are spread over the whole array
_STREAM_BYTES = 1024  # of the rows that are read in order


def machine_bandwidth(row_bytes: int, device: torch.device, seconds: float) -> dict[str, float]:
    """GB/s at which the device reads a large array: in order, and as rows of `row_bytes` in random order."""
    size = max(min(_PROBE_BYTES, memory.budget() // 2), row_bytes, _STREAM_BYTES)
    values = torch.from_numpy(memory.allocate(size, np.uint8)).fill_(1).to(device)

    def rate(width: int, order: Callable[[int], Tensor]) -> float:
        table = values[: size // width * width].view(-1, width)
        rows = order(min(len(table), _PROBE_ROWS)) * max(1, len(table) // _PROBE_ROWS)
        return len(rows) * width / fastest_reader([(table, rows.to(device))], seconds)[0] / 1e9

    return {"streaming": rate(_STREAM_BYTES, torch.arange), "gather": rate(row_bytes, torch.randperm)}


def fastest_reader(reads: Sequence[tuple[Tensor, Tensor]], seconds: float) -> tuple[float, Reader]:
    """The better reader, after its median seconds over these pairs of a table and rows, taken in turn."""
    device = reads[0][0].device

    def timed(read: Reader) -> tuple[float, Reader]:
        return median_seconds(lambda turn: read(*reads[turn % len(reads)]), device, seconds / 2), read

    readers = (add_rows, touch_rows) if device.type == "cpu" else (add_rows,)
    return min(map(timed, readers), key=lambda pair: pair[0])


def add_rows(table: Tensor, rows: Tensor) -> Tensor:
    """torch's sum over bags of rows, which on x86 is generated for the width, unrolled and prefetching."""
    values = table.view(torch.float32 if table.shape[1] * table.itemsize % 4 == 0 else torch.float16)
    bags = torch.arange(0, max(len(rows), 1), _BAG, dtype=rows.dtype, device=rows.device)
    return torch.nn.functional.embedding_bag(rows, values, bags, mode="sum")


def touch_rows(table: Tensor, rows: Tensor) -> int:
    """The sum of a byte from each cache line of the rows, prefetched, on all of the host's threads."""
    threads = threads_for(len(rows) * table.shape[1])
    totals = np.zeros(threads, np.int64)
    _touch(table.view(torch.uint8).numpy(), rows.numpy(), totals, threads)
    return int(totals.sum())


@compiled
def _touch(table: Array, rows: Array, totals: Array, threads: int) -> None:
    thread = fork(threads)
    if thread < 0:
        return
    width, total = table.shape[1], 0
    ahead = 1 + _LINES_AHEAD * _LINE // (width + _LINE)
    end = len(rows) * (thread + 1) // len(totals)
    for i in range(len(rows) * thread // len(totals), end):
        first = np.int64(peek(rows, i)) * width
        coming = np.int64(peek(rows, min(i + ahead, end - 1))) * width
        for offset in range(0, width + _LINE - 1, _LINE):
            place = min(offset, width - 1)  # a row need not begin where a line does
            prefetch(table, coming + place)
            total += peek(table, first + place)
    totals[thread] = total
