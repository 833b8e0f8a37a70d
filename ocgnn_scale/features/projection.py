"""Projecting wide features on their principal components."""

import torch
from torch import Tensor

from ocgnn_scale.engine import Chunk, Executor, Operator
from ocgnn_scale.features.scaling import LIMIT

COMPONENTS = 128
"""Wider features are projected on this many directions."""

_CLIP = 10.0  # standard deviations, so that no outlier gets a component of its own
_ROUNDS, _SPARE = 3, 10  # of subspace iteration, and directions carried beyond those kept


class PrincipalComponents(Operator):
    """The column "reduced": the scaled features, projected where there are more than `COMPONENTS`.

    With few nodes for the features, the minor components only memorise the training graph's noise, and new
    nodes would then look unlike the old. Those are replaced by random directions, which treat both alike
    and lean towards the columns that vary most.
    """

    name, reads = "reduced", ("scaled",)
    components: Tensor  # [F, 128] orthonormal
    gain: Tensor  # [] shrinks the components to a mean variance of at most 1

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.keep, self.width = num_features > COMPONENTS, min(num_features, COMPONENTS)

    def fit(self, run: Executor) -> None:
        if not self.keep:
            return
        rows = run.rows("scaled", run.sample()).clamp_(-_CLIP, _CLIP)
        generator = torch.Generator().manual_seed(run.settings.seed)
        learned = principal_axes(rows, COMPONENTS, generator)[:, : _reliable(rows, generator)]
        random = torch.randn(rows.shape[1], COMPONENTS - learned.shape[1], generator=generator)
        variances = rows.square().mean(0)
        random *= (variances / variances.mean()).nan_to_num(1).clamp(min=0.01)[:, None]
        self.components = _signed(torch.linalg.qr(torch.cat([learned, random], 1)).Q)
        self.gain = (rows @ self.components).square().mean().clamp(min=1).rsqrt()

    def forward(self, chunk: Chunk) -> Tensor:
        if not self.keep:
            return chunk["scaled"]
        return (chunk["scaled"] @ self.components).mul_(self.gain).clamp_(-LIMIT, LIMIT)

    def residual(self, scaled: Tensor, reduced: Tensor) -> Tensor:
        length: Tensor = torch.addmm(scaled * self.gain, reduced, self.components.T, alpha=-1).norm(dim=1)
        return length


class Residual(Operator):
    """The length of what the projection leaves out of a node's features."""

    name = "residual"

    def __init__(self, projection: PrincipalComponents) -> None:
        super().__init__()
        self.keep, self._residual = projection.keep, projection.residual
        self.reads = ("scaled", projection.name) if self.keep else ("degree",)

    def forward(self, chunk: Chunk) -> Tensor:
        if not self.keep:
            return torch.zeros_like(chunk["degree"])
        return self._residual(*(chunk[name] for name in self.reads)).clamp(max=LIMIT)


def principal_axes(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """[F, at most count] the leading right singular vectors, by subspace iteration (Halko et al., 2011).

    `torch.svd_lowrank` does the same, but draws from the caller's global random state.
    """
    basis = rows.T @ torch.randn(len(rows), count + _SPARE, generator=generator, dtype=rows.dtype)
    for _ in range(_ROUNDS):
        basis = rows.T @ (rows @ torch.linalg.qr(basis).Q)
    basis = torch.linalg.qr(basis).Q
    projected = (rows @ basis).double()
    rotation = torch.linalg.eigh(projected.T @ projected).eigenvectors[:, -count:].flip(1)
    return _signed(basis @ rotation.to(rows.dtype))


def _reliable(rows: Tensor, generator: torch.Generator) -> int:
    """How many leading components show a real correlation: in rows that it was not fitted on, such a
    component has more variance than independent columns would give it, by two standard errors."""
    is_unseen = torch.arange(len(rows)) % 5 == 0
    unseen, axes = rows[is_unseen], principal_axes(rows[~is_unseen], COMPONENTS, generator)
    found, independent = (unseen @ axes).square().mean(0), unseen.square().mean(0) @ axes.square()
    return int(torch.count_nonzero(found > independent * (1 + 2 * (2 / len(unseen)) ** 0.5)))


def _signed(axes: Tensor) -> Tensor:
    """The same axes, each with its largest entry positive."""
    return axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
