"""Base detectors that read an edge's history: bursts, strangers and large amounts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector, Drivers
from ocgnn_scale.engine import Chunk
from ocgnn_scale.features.edges.history import ENDS
from ocgnn_scale.features.edges.layout import Layout
from ocgnn_scale.graph.times import format_duration

_BURSTS = {
    "from_source": "the source had sent {count}",
    "to_target": "the target had received {count}",
    "pair": "the source had sent the target {count}",
}


class _OnColumns(Detector):
    """A fixed formula in a few of an edge's columns, which it finds by their `Column.role`."""

    reads, keep = ("raw", "scaled"), False

    def _blame(self, chunk: Chunk, columns: Sequence[int]) -> Drivers:
        """Equal shares for these columns."""
        scaled = chunk["scaled"][:, list(columns)]
        return Drivers(own=scaled * scaled.detach().reciprocal().nan_to_num(0, 0, 0))


class Burst(_OnColumns):
    """log(1 + a² / (1 + e)), where a counts the edges of the last short period, and e is what the rate over
    the whole window would give. That is the χ² statistic of MIDAS (Bhatia et al., 2020), on exact counts.

    It takes the largest over the source, the target and the pair, and over the lengths of the period.
    """

    name, prior = "burst", 2.0
    reason = "It is part of a burst"
    shares: Tensor  # of the window, for each case

    def __init__(self, layout: Layout, roles: Sequence[str]) -> None:
        super().__init__()
        levels = range(layout.recent, len(layout.periods))  # a longer period is too much of the window
        self.layout = layout
        self.cases = [(kind, layout.period(level)) for kind in _BURSTS for level in levels]
        self.now = [roles.index(f"{kind} {level}") for kind in _BURSTS for level in levels]
        self.ever = [roles.index(f"{kind} 0") for kind, _ in self.cases]
        shares = [period / layout.window for _, period in self.cases]
        self.register_buffer("shares", torch.tensor(shares), persistent=False)

    def forward(self, chunk: Chunk) -> Tensor:
        return self._statistics(chunk["raw"]).amax(0).add_(1).log_()

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        return self._blame(chunk, [self.now[int(self._statistics(chunk["raw"]).argmax())]])

    def reason_at(self, chunk: Chunk) -> str:
        row, case = chunk["raw"][0], int(self._statistics(chunk["raw"]).argmax())
        (kind, period), now, ever = self.cases[case], int(row[self.now[case]]), int(row[self.ever[case]])
        lately, window = (
            format_duration(length, self.layout.in_steps, rounded=True)
            for length in (period, self.layout.window)
        )
        what = _BURSTS[kind].format(count=f"{now:,} edge{'s' * (now != 1)}")
        return f"{self.reason} ({what} in the last {lately}, of {ever:,} in the last {window})"

    def _statistics(self, raw: Tensor) -> Tensor:
        now, ever = raw.T[self.now], raw.T[self.ever]
        return now.square_().div_(ever.mul_(self.shares[:, None]).add_(1))


class Strangers(_OnColumns):
    """−log(1 + the distinct partners that the less connected end had in the window)."""

    name, prior = "strangers", 2.0
    reason = "Little is known of one of its ends"

    def __init__(self, roles: Sequence[str]) -> None:
        super().__init__()
        kinds = [[f"{side}s_of_{end} 0" for side in ENDS] for end in ENDS]
        self.ends = [[roles.index(role) for role in end if role in roles] for end in kinds]

    def forward(self, chunk: Chunk) -> Tensor:
        return -self._partners(chunk).amin(0).add_(1).log_()

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        return self._blame(chunk, self.ends[int(self._partners(chunk).argmin())])

    def _partners(self, chunk: Chunk) -> Tensor:
        """[2, rows] of the source and of the target."""
        return torch.stack([chunk["raw"].T[columns].sum(0) for columns in self.ends])


class LargeAmount(_OnColumns):
    """The sum of three standardised logarithms: of the amount, and of its ratio to each end's usual one."""

    name, prior = "amount", 1.25
    reason = "Its amount is large"

    def __init__(self, roles: Sequence[str]) -> None:
        super().__init__()
        self.columns = [place for place, role in enumerate(roles) if role.startswith("amount")]

    def forward(self, chunk: Chunk) -> Tensor:
        return chunk["scaled"].T[self.columns].sum(0)

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        return Drivers(own=chunk["scaled"][:, self.columns].relu())
