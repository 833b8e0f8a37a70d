"""A quantile of a stream, in fixed memory."""

import torch
from torch import Tensor, nn

from ocgnn_scale.errors import InputError
from ocgnn_scale.kernels.buckets import BUCKETS, bucket_edges, histogram


class StreamingQuantile(nn.Module):
    """The `q` quantile of the non-negative values seen, within 1% at any scale, from 255 KiB of counts.

    Values are counted in logarithmic buckets, as in DDSketch (Masson, Rim and Lee, 2019). With a `horizon`,
    a value's weight falls by a factor e for every `horizon` values that follow it, so that the quantile
    follows a stream that drifts. No method but `count` waits for the device.
    """

    counts: Tensor
    edges: Tensor
    _offsets: Tensor

    def __init__(self, q: float, horizon: float | None = None) -> None:
        super().__init__()
        if not 0 <= q <= 1 or not (horizon is None or horizon > 0):
            raise InputError(f"q must lie from 0 to 1 and the horizon above 0, not {q} and {horizon}")
        self.q, self.horizon = q, horizon
        self.register_buffer("counts", torch.zeros(BUCKETS, dtype=torch.float64))
        self.register_buffer("edges", bucket_edges(), persistent=False)
        self.register_buffer("_offsets", torch.tensor([0.5, 1.5], dtype=torch.float64), persistent=False)

    @property
    def count(self) -> float:
        """The weight of the values seen: their number, where there is no horizon."""
        return float(self.counts.sum())

    def update(self, values: Tensor) -> "StreamingQuantile":
        """Add values. Negative, infinite and NaN ones are left out, so -1 can serve as padding."""
        added = histogram(torch.as_tensor(values, device=self.counts.device))
        if self.horizon is not None:
            self.counts *= (added.sum() / -self.horizon).exp()
        self.counts += added
        return self

    def merge(self, other: "StreamingQuantile") -> "StreamingQuantile":
        """Add all that another sketch has seen."""
        self.counts += other.counts
        return self

    def value(self) -> Tensor:
        """A float32 scalar, interpolated between two ranks as `numpy.quantile` does. NaN before any value."""
        through = self.counts.cumsum(0)
        total = through[-1]
        rank = (total - 1) * self.q
        places = torch.minimum(rank.floor() + self._offsets, total - 0.5)  # the middles of the two values
        bucket = torch.searchsorted(through, places)
        remaining = (through[bucket] - places) / self.counts[bucket]  # the bucket's share above the place
        values = self.edges[bucket + 1].lerp(self.edges[bucket], remaining)
        return values[0].lerp(values[1], rank.frac()).float()
