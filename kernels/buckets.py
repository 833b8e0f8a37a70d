"""Counting values in logarithmic buckets.

A value's bucket is the top 16 bits of its float32: the exponent and seven bits of the mantissa. So a bucket
is at most 1/128 wider than its lower edge, at any scale, and no back end rounds a logarithm its own way.
"""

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


def bucket_edges(device: torch.device | str = "cpu") -> Tensor:
    """float64 [BUCKETS + 1]: bucket b holds the values from edge b up to, but not including, edge b + 1."""
    bits = torch.arange(BUCKETS + 1, dtype=torch.int32, device=device) << 16
    return bits.view(torch.float32).double().clamp(max=torch.finfo(torch.float32).max)
