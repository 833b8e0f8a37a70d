"""Evaluating decision trees that are stored as tensors."""

import torch
from torch import Tensor

from ocgnn_scale.kernels.backends import kernel
from ocgnn_scale.kernels.neighbors import check_range


def average_trees(x: Tensor, columns: Tensor, thresholds: Tensor, leaves: Tensor) -> Tensor:
    """float32 [R]: the mean over T trees of the leaf that each row of x [R, F] reaches.

    The trees are complete and of one depth. `columns` (int32) and `thresholds` are [T, 2^depth − 1], and
    `leaves` is [T, 2^depth]. From node i, a row goes to node 2i + 2 if x[columns[i]] > thresholds[i], and
    else to node 2i + 1.
    """
    if x.ndim != 2 or x.dtype != torch.float32:
        raise ValueError(f"x must be float32 [rows, width], not {x.dtype} {list(x.shape)}")
    check_trees(columns, thresholds, leaves, x.shape[1])
    if any(part.device != x.device for part in (columns, thresholds, leaves)):
        raise ValueError(f"the trees must be on {x.device}, as x is")
    parts = (part.detach().contiguous() for part in (x, columns, thresholds, leaves))
    means: Tensor = kernel("average_trees", x)(*parts)
    return means


def check_trees(columns: Tensor, thresholds: Tensor, leaves: Tensor, width: int) -> None:
    """Raise `ValueError` unless these are trees over `width` columns, and so read nothing out of bounds."""
    trees, count = leaves.shape if leaves.ndim == 2 else (0, 0)
    if not trees or count < 2 or count.bit_count() != 1:
        raise ValueError(f"leaves must be [trees, 2^depth], not {list(leaves.shape)}")
    if not columns.shape == thresholds.shape == (trees, count - 1):
        raise ValueError(f"columns and thresholds must be [{trees}, {count - 1}]")
    if (columns.dtype, thresholds.dtype, leaves.dtype) != (torch.int32, torch.float32, torch.float32):
        raise ValueError("columns must be int32, and thresholds and leaves float32")
    check_range("columns", columns, 0, width)
