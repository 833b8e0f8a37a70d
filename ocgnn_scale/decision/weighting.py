"""How far each base detector is trusted: the evidence that it sets anomalies apart, and so its weight."""

import math

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.engine import Nodes, Split

_SIGNIFICANT, _POWER = 5.0, 6
_TOP = 0.03  # within this top share, rank matters little


def weigh(prior: Tensor, promise: Tensor, z: Tensor) -> Tensor:
    """[D] weights that sum to 1, in proportion to prior + (prior + promise) · (z / 5)⁶.

    Chance gives z up to 3 or so, which changes little: the prior stands where anomalies are too few to show.
    Where they do show, the best detectors soon outweigh it.
    """
    weights = prior + (prior + promise) * (z / _SIGNIFICANT) ** _POWER
    return weights / weights.sum()


def evidence(values: Tensor, split: Split) -> Tensor:
    """[D] the z of each detector, from its values [D, n] at `split.compared`.

    A good detector puts the confirmed cases at the top of the reference nodes. Unknown anomalies are among
    the unlabelled nodes, so it also keeps the known normals out of their top. z joins the two tests.
    """

    def distinct(nodes: Nodes, rows: Tensor) -> tuple[Nodes, Tensor]:
        nodes, first = np.unique(nodes, return_index=True)
        return nodes, rows.T[first]

    low, reference = distinct(split.reference, values[:, : len(split.reference)])
    high, suspects = distinct(split.suspects, values[:, len(split.reference) :])
    normal, confirmed = map(torch.from_numpy, (np.isin(low, split.train), np.isin(high, split.anomalies)))
    normals_are_low = depth(reference[normal], suspects[~confirmed]).clamp(min=0)
    return normals_are_low.hypot(depth(suspects[confirmed], reference).clamp(max=0))


def depth(rows: Tensor, among: Tensor) -> Tensor:
    """[D] the mean log of the share of `among` that lies above each row, in standard errors from chance."""
    if not len(rows) or not len(among):
        return torch.zeros(rows.shape[1])
    ordered, values = among.T.contiguous().sort().values, rows.T.contiguous()
    below = sum(torch.searchsorted(ordered, values, right=right) for right in (False, True))  # ties halve
    found = torch.log(_TOP + 1 - torch.as_tensor(below) / (2 * len(among))).mean(1)
    chance = (_TOP + torch.linspace(0, 1, 1001)).log()
    return (found - chance.mean()) / (chance.std() * math.sqrt(1 / len(rows) + 1 / len(among)))
