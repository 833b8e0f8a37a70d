"""Counting values in logarithmic buckets.

A value's bucket is the top 16 bits of its float32: the exponent and seven bits of the mantissa. So a bucket
is at most 1/128 wider than its lower edge, at any scale, and no back end rounds a logarithm its own way.
"""

import math

import torch
from torch import Tensor

from ocgnn_scale.kernels.backends import kernel

BUCKETS = 0x7F80
"""The bucket that infinity would have, and so the number of finite ones."""


def histogram(values: Tensor) -> Tensor:
    """int64 [BUCKETS] counts, with no wait for the device. Negative, infinite and NaN values are left out."""
    if not values.is_floating_point():
        raise ValueError(f"values must be floating point, not {values.dtype}")
    values = values.detach().reshape(-1).float() + 0.0  # adding zero turns -0.0 into 0.0
    counts: Tensor = kernel("histogram", values)(values, BUCKETS)
    return counts


def running_quantile(counts: Tensor, added: Tensor, q: float, horizon: float = math.inf) -> Tensor:
    """Add a histogram to float64 `counts`, in place, and return their q quantile as a float32 scalar.

    The old counts first fade by a factor e for every `horizon` values added. The quantile is interpolated
    within buckets, and between two ranks as `numpy.quantile` does. With nothing counted it is NaN.
    """
    for name, table, dtype in (("counts", counts, torch.float64), ("added", added, torch.int64)):
        if table.shape != (BUCKETS,) or table.dtype != dtype or not table.is_contiguous():
            raise ValueError(f"{name} must be contiguous {dtype} [{BUCKETS}]")
    if not 0 <= q <= 1 or not horizon > 0:
        raise ValueError(f"q must lie from 0 to 1 and the horizon above 0, not {q} and {horizon}")
    value: Tensor = kernel("running_quantile", counts)(counts, added, float(q), float(horizon))
    return value
