"""Passes over all rows, in bounded memory. The ranks take the chunks in turn."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale import progress
from ocgnn_scale.ranks import CPU, Ranks
from ocgnn_scale.system import memory

_CHUNK_ROWS = 16_384
_GPU_FACTOR = 16  # a GPU takes chunks this much larger, or it would wait for the launches


def map_rows(
    ranks: Ranks,
    description: str,
    shape: tuple[int, ...],
    compute: Callable[[slice], Tensor],
    dtype: torch.dtype = torch.float32,
    device: torch.device = CPU,
) -> Tensor:
    """A tensor of `shape` whose rows are `compute(rows)`."""
    out = allocate(ranks, shape, dtype, device)
    fill(ranks, description, [out], lambda rows: [compute(rows)])
    return out


def fill(
    ranks: Ranks,
    description: str,
    outputs: Sequence[Tensor],
    compute: Callable[[slice], Sequence[Tensor]],
    width: int = 0,
) -> None:
    """Fill tensors from `allocate` in one pass. `width` is that of the widest rows that `compute` reads."""
    width = max(width, *(math.prod(out.shape[1:]) for out in outputs))
    device, rounds = outputs[0].device, []
    for chunks in _rounds(ranks, description, len(outputs[0]), width, device):
        mine = chunks[ranks.rank]
        if mine.start < mine.stop:
            for out, values in zip(outputs, compute(mine), strict=True):
                out[mine] = values
        rounds.append(chunks)
    ranks.wait()
    if device != CPU and ranks.size > 1:
        for out, chunks in product(outputs, rounds):
            _exchange_between_gpus(ranks, out, chunks)
    elif ranks.machines:
        for out, chunks in product(outputs, rounds):
            _exchange_between_machines(ranks, out, chunks)
        ranks.wait()


def sum_rows(
    ranks: Ranks, description: str, shape: tuple[int, ...], compute: Callable[[slice], Tensor]
) -> Tensor:
    """The sum of `compute(rows)` over the chunks of something of `shape`, as float64."""
    total = torch.zeros_like(compute(slice(0, 1)), dtype=torch.float64)
    for chunks in _rounds(ranks, description, shape[0], math.prod(shape[1:]), total.device):
        if chunks[ranks.rank].start < chunks[ranks.rank].stop:
            total += compute(chunks[ranks.rank])
    return ranks.sum(total)


def allocate(ranks: Ranks, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """On the host, the ranks of a machine share one copy, which spills to disk past the memory budget."""
    size = math.prod(shape) * dtype.itemsize
    if size == 0 or device != CPU:
        return torch.empty(shape, dtype=dtype, device=device)
    if ranks.size == 1:
        return torch.from_numpy(memory.allocate(size, np.uint8)).view(dtype).view(shape)
    with ExitStack() as cleanup:

        def create() -> str:
            file = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="ocgnn-"))
            memory.reserve(file, size)
            return file.name

        with Path(ranks.on_local_rank_zero(create)).open("r+b") as file:
            pages = memory.map_file(file, (size,), np.uint8)
        ranks.wait()  # all have mapped the file, so its name can go
    return torch.from_numpy(pages).view(dtype).view(shape)


def _rounds(
    ranks: Ranks, description: str, rows: int, width: int, device: torch.device
) -> Iterator[list[slice]]:
    """A chunk for each rank, round by round. The chunks are the same for any number of ranks."""
    step = max(1, min(_CHUNK_ROWS, memory.CHUNK_BYTES // (4 * max(width, 1))))
    step *= 1 if device == CPU else _GPU_FACTOR
    with progress.bar(description, rows) as advance:
        for first in range(0, rows, step * ranks.size):
            bounds = [min(first + step * rank, rows) for rank in range(ranks.size + 1)]
            yield list(map(slice, bounds, bounds[1:]))
            advance(bounds[-1] - first)


def _exchange_between_machines(ranks: Ranks, out: Tensor, chunks: Sequence[slice]) -> None:
    """The ranks of a machine share `out`, so only its first rank sends and receives, and does so in place."""
    for machine in ranks.machines:
        ranks.copy_to_other_machines(out[chunks[machine[0]].start : chunks[machine[-1]].stop], machine)


def _exchange_between_gpus(ranks: Ranks, out: Tensor, chunks: Sequence[slice]) -> None:
    """Each GPU has its own copy of `out`, so each needs the chunks of all others."""
    mine = chunks[ranks.rank]
    padded = out.new_zeros(chunks[0].stop - chunks[0].start, *out.shape[1:])
    padded[: mine.stop - mine.start] = out[mine]
    for rows, values in zip(chunks, ranks.gather(padded), strict=True):
        out[rows] = values[: rows.stop - rows.start]
