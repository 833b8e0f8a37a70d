"""How far a node's own features lie from those of the normal nodes."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector
from ocgnn_scale.engine import Chunk, Executor, Nodes, Operator
from ocgnn_scale.features.scaling import asinh

_SHRINKAGE = 0.1  # of the mean variance, added in every direction
_LEAST_COMPRESSION = 0.05


class Gaussian(Operator):
    """A normal law fitted to the normals' features, each on an asinh scale as far as its tails are heavy.

    Its column is [N, 3]: the Mahalanobis distance, the same of what the projection left out, and the norm.
    """

    name, reads = "gaussian", ("reduced", "residual")
    compression: (
        Tensor  # [width] near 0 for a Gaussian column, in which a far outlier counts in full; up to 1
    )
    mean: Tensor  # [width]
    whitening: Tensor  # [width, width] the inverse square root of the covariance
    floor: Tensor  # [] the variance in directions where the normals show none
    indicator_variance = 0.4
    """The least that a column gets if it has at most two values among the normals. So a rare category or an
    empty cell counts for about 3 standard deviations, however rare it is."""

    def fit(self, run: Executor) -> None:
        rows = run.rows("reduced", run.split.normal_sample)
        squares = (rows - rows.mean(0)).double().square()
        kurtosis = (squares.square().mean(0) / squares.mean(0).square()).nan_to_num()
        least, most = rows.aminmax(dim=0)
        is_indicator = ((rows == least) | (rows == most)).all(0) & (self.indicator_variance > 0)
        kurtosis[is_indicator & (least == most)] = torch.inf
        self.compression = (kurtosis / 3).log().clamp(_LEAST_COMPRESSION, 1).float()
        rows = self._compressed(rows).double()
        offsets = rows - rows.mean(0)
        covariance = offsets.T @ offsets / len(rows)
        covariance.diagonal().clamp_(min=is_indicator.double() * self.indicator_variance)
        variances, axes = torch.linalg.eigh(covariance)
        floor = _SHRINKAGE * variances.mean().nan_to_num().clamp(min=1e-3)  # NaN: there are no features
        self.mean, self.floor = rows.mean(0).float(), floor.float()
        self.whitening = (axes * (variances + floor).rsqrt()).float()

    def forward(self, chunk: Chunk) -> Tensor:
        x, residual = self._compressed(chunk["reduced"]), chunk["residual"]
        distance = ((x - self.mean) @ self.whitening).norm(dim=1)
        return torch.stack(
            [distance, residual / self.floor.sqrt(), x.detach().norm(dim=1).hypot(residual)], 1
        )

    def _compressed(self, rows: Tensor) -> Tensor:
        return asinh(rows * self.compression).div_(self.compression)


class Mahalanobis(Detector):
    """The distance under `Gaussian`. Without `leave_one_out`, the fitted nodes set its scale as they are."""

    name, reads, keep, prior = "features", ("gaussian",), False, 1.25
    reason = "Its features are unusual"

    def __init__(self, leave_one_out: bool = True) -> None:
        super().__init__()
        self.gaussian, self.leave_one_out = Gaussian(), leave_one_out

    def forward(self, chunk: Chunk) -> Tensor:
        return chunk["gaussian"][:, 0]

    def held_out_values(self, run: Executor, nodes: Nodes) -> Tensor:
        distances, split = super().held_out_values(run, nodes), run.split
        fitted_on = torch.from_numpy(np.isin(nodes, split.normal_sample) & self.leave_one_out)
        return torch.where(fitted_on, left_out(distances, len(split.normal_sample)), distances)


def left_out(distances: Tensor, count: int) -> Tensor:
    """The `count` nodes that the law was fitted on look too ordinary. This is the distance that each would
    have had if left out: d² / (1 − (d² + 1) / count), by the Sherman–Morrison formula."""
    return distances / (1 - (distances.square() + 1) / count).clamp(min=0.05).sqrt()
