"""A quantile of a stream, in fixed memory."""

import math

import torch
from torch import Tensor, nn

from ocgnn_scale.errors import InputError
from ocgnn_scale.kernels.buckets import BUCKETS, histogram, running_quantile


class StreamingQuantile(nn.Module):
    """The `q` quantile of the non-negative values seen, within 1% at any scale, from 255 KiB of counts.

    Values are counted in logarithmic buckets, as in DDSketch (Masson, Rim and Lee, 2019). With a `horizon`,
    a value's weight falls by a factor e for every `horizon` values that follow it, so that the quantile
    follows a stream that drifts. No method but `count` waits for the device.
    """

    counts: Tensor

    def __init__(self, q: float, horizon: float | None = None) -> None:
        super().__init__()
        if not 0 <= q <= 1 or not (horizon is None or horizon > 0):
            raise InputError(f"q must lie from 0 to 1 and the horizon above 0, not {q} and {horizon}")
        self.q, self.horizon = q, horizon
        self.register_buffer("counts", torch.zeros(BUCKETS, dtype=torch.float64))

    @property
    def count(self) -> float:
        """The weight of the values seen: their number, where there is no horizon."""
        return float(self.counts.sum())

    def update(self, values: Tensor) -> "StreamingQuantile":
        """Add values. Negative, infinite and NaN ones are left out, so -1 can serve as padding."""
        self.follow(values)
        return self

    def follow(self, values: Tensor) -> Tensor:
        """`update(values).value()`, in one pass over the counts."""
        counts = self.counts
        added = histogram(torch.as_tensor(values, device=counts.device))
        return running_quantile(counts, added, self.q, self.horizon or math.inf)

    def merge(self, other: "StreamingQuantile") -> "StreamingQuantile":
        """Add all that another sketch has seen."""
        self.counts += other.counts
        return self

    def value(self) -> Tensor:
        """A float32 scalar, interpolated between two ranks as `numpy.quantile` does. NaN before any value."""
        return self.follow(self.counts[:0])
