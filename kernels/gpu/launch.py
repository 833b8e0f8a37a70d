"""Launching Triton kernels, and the sizes of their tiles."""

from typing import Any

import torch
from torch import Tensor

from ocgnn_scale.kernels.neighbors import Neighbors

TILE = 2048
"""Values that a program holds of a matrix: 16 for each thread of four warps, as four 16-byte loads."""


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the current stream of the device that holds its first argument."""
    if all(grid):
        with torch.cuda.device_of(first):
            kernel[grid](first, *arguments, enable_fp_fusion=True, **constants)  # off by default from 3.10


def blocks(size: int, block: int) -> int:
    return -(-size // block)


def power_of_two(size: int) -> int:
    """The least that holds `size`. Triton's tiles have no other sides."""
    return 1 << max(size - 1, 0).bit_length()


def tile(width: int, widest: int = 128) -> tuple[int, int]:
    """The rows and columns of a tile over a matrix of this width."""
    columns = min(max(power_of_two(width), 16), widest)
    return max(TILE // columns, 1), columns


def arrays(neighbors: Neighbors) -> list[Tensor | None]:
    """start, count, indices, own, weight, row_scale, column_scale and loop: how kernels take their rows."""
    parts = (*neighbors[:4], neighbors.weight, neighbors.row_scale, neighbors.column_scale, neighbors.loop)
    return [None if part is None else part.contiguous() for part in parts]
