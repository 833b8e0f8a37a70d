"""Rank-normalised columns, which spread a tight bulk of values out however heavy the tails are."""

import math

import torch
from torch import Tensor

from ocgnn_scale.engine import Chunk, Executor, Operator

ROUNDING = 1e-4
"""Standardised values that differ by less always get one rank."""

_CUTS = 32
_FITTED_ROWS = 2_000
_LOWEST_ODDS = -3.0  # as a logarithm: 5% of the values lie below the first of the `tail_cuts`


def quantile_cuts(rows: Tensor, count: int) -> Tensor:
    """[F, count] evenly spaced quantiles of each column of rows [n, F], rising. The last is infinite."""
    ordered = rows[:: -(-len(rows) // _FITTED_ROWS)].T.contiguous().sort().values
    return _cuts_after(ordered, torch.linspace(0, ordered.shape[1] - 1, count).long())


def tail_cuts(rows: Tensor, count: int) -> Tensor:
    """Likewise, but evenly spaced in their log odds, so that the upper tail is told apart finely."""
    ordered = rows.T.contiguous().sort().values
    shares = torch.linspace(_LOWEST_ODDS, math.log(len(rows)), count - 1).sigmoid()
    return _cuts_after(ordered, (torch.cat([shares, torch.ones(1)]) * (len(rows) - 1)).long())


def _cuts_after(ordered: Tensor, places: Tensor) -> Tensor:
    """A cut lies halfway between two values, so that rounding never decides the rank of a common value."""
    below = ordered[:, places]
    beyond = torch.nn.functional.pad(ordered, (0, 1), value=torch.inf)
    return (below + beyond.gather(1, torch.searchsorted(ordered, below + ROUNDING, right=True))) / 2


def ranks_among(cuts: Tensor, rows: Tensor) -> Tensor:
    """Like rows: how many of its column's cuts lie below each value."""
    return torch.searchsorted(cuts, rows.detach().T.contiguous(), out_int32=True).T.float().contiguous()


class WithRanks(Operator):
    """The mean of a column and its standardised rank. The rank shows the bulk, and the value the tails."""

    cuts: Tensor  # [F, 32]
    mean: Tensor  # [F] of the ranks

    def __init__(self, name: str, source: str, dtype: torch.dtype) -> None:
        super().__init__()
        self.name, self.reads, self.dtype = name, (source,), dtype

    def fit(self, run: Executor) -> None:
        rows = run.rows(self.reads[0], run.sample())
        self.cuts = quantile_cuts(rows, _CUTS)
        self.mean = ranks_among(self.cuts, rows).mean(0)

    def forward(self, chunk: Chunk) -> Tensor:
        rows = chunk[self.reads[0]]
        return (rows + (ranks_among(self.cuts, rows) - self.mean) * (12**0.5 / _CUTS)) / 2
