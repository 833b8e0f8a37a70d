"""What the encoder and the views read: features on one scale, and six columns that describe the links."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.features import PRECISIONS, column_mean, inverse_deviation
from ocgnn_scale.graph.normalization import as_tensor
from ocgnn_scale.graph.statistics import Statistics
from ocgnn_scale.kernels import aggregate
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.settings import Settings
from ocgnn_scale.system import memory
from ocgnn_scale.views.passes import SAMPLE, Nodes, Passes, sample
from ocgnn_scale.views.triangles import shared_neighbors

COMPONENTS = 128
"""Wider features are projected on this many principal components."""

STRUCTURE = (
    "degree",
    "likeness to its neighbours",
    "agreement among its neighbours",
    "size of its features",
    "neighbours' degree",
    "shared neighbours",
)

_LIMIT = 1e4  # standard deviations; clipping there keeps every later square finite, and fits fp16
_SAMPLED_VALUES = 1 << 25  # in the rows that the components are found from
_ROUNDS, _SPARE = 3, 10  # of subspace iteration, and directions carried beyond those kept


@dataclass(frozen=True)
class Profile:
    """A graph on the scale of the training graph."""

    passes: Passes
    x: Tensor
    """[N, width + 6] the scaled features or their components, then the standardised `STRUCTURE` columns."""
    residual: Tensor
    """[N] the length of what the components leave out."""
    _kept: dict[bytes, Tensor] = field(default_factory=dict)

    def once(self, statistic: Tensor, compute: Callable[[], Tensor]) -> Tensor:
        """A pass over `x` with this statistic. Fitting, scoring and explaining all need it, so it is kept."""
        key = statistic.numpy().tobytes()
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def features(self, rows: int | slice | Nodes) -> Tensor:
        return self.x[rows, : -len(STRUCTURE)].float()

    def structure(self, rows: int | slice | Nodes) -> Tensor:
        return self.x[rows, -len(STRUCTURE) :].float()


def profile(graph: Graph, settings: Settings, statistics: Statistics, ranks: Ranks) -> Profile:
    """Prepare `graph`. The scales that `statistics` lacks are learned from all of its nodes."""
    if "feature_scale" not in statistics:
        _fit_scaling(as_tensor(graph.x), settings, statistics, ranks)
    passes, width = Passes(graph, ranks), min(graph.num_features, COMPONENTS)

    def features(rows: slice) -> Tensor:
        """The first two structure columns carry the norm and the residual, until they are filled in."""
        out = torch.zeros(rows.stop - rows.start, width + len(STRUCTURE))
        for part in memory.row_chunks(len(out), 16 * graph.num_features):
            values = scaled(as_tensor(graph.x)[rows][part], statistics)
            if graph.num_features > COMPONENTS:
                whole, values = values, values @ statistics["components"]
                out[part, width + 1] = whole.addmm_(values, statistics["components"].T, alpha=-1).norm(dim=1)
            out[part, :width], out[part, width] = values, values.norm(dim=1)
        return out.clamp_(-_LIMIT, _LIMIT)

    shape = (graph.num_nodes, width + len(STRUCTURE))
    x = ranks.map_rows("Preparing features", shape, features, PRECISIONS[settings.precision])
    norm, residual = x[:, width : width + 2].T.to(torch.float32, copy=True).contiguous()
    columns = _structure(passes, x, width, norm)
    mean = statistics.fit("structure_mean", ranks, lambda: column_mean(columns, ranks))
    scale = statistics.fit("structure_scale", ranks, lambda: _unit_scale(columns, mean, ranks))
    if ranks.local_rank == 0:
        for rows in memory.row_chunks(len(x), 16 * len(STRUCTURE)):
            x[rows, width:] = ((columns[rows] - mean) * scale).clamp_(-_LIMIT, _LIMIT)
    ranks.wait()
    return Profile(passes, x, residual)


def _structure(passes: Passes, x: Tensor, width: int, norm: Tensor) -> Tensor:
    """[N, 6] the `STRUCTURE` columns, from the first `width` columns of x and their norm."""
    inverse = (norm + 1e-6).reciprocal()
    directions = passes.neighbors._replace(column_scale=inverse)
    degree = passes.degrees.log1p()
    around_degree = passes.mean(degree)
    shared = shared_neighbors(passes)

    def describe(rows: slice) -> Tensor:
        around = aggregate(x, directions.select(rows))[:, :width]  # the mean of the neighbours' unit vectors
        likeness = torch.linalg.vecdot(x[rows, :width].float(), around) * inverse[rows]
        size = (norm[rows] + 1e-3).log()
        columns = degree[rows], likeness, around.norm(dim=1), size, around_degree[rows], shared[rows].log1p()
        return torch.stack(columns, 1)

    return passes.ranks.map_rows("Describing structure", (len(x), len(STRUCTURE)), describe)


def _unit_scale(columns: Tensor, mean: Tensor, ranks: Ranks) -> Tensor:
    """Structure columns are near 1 in size, so a deviation below 1e-4 is rounding, and is not magnified."""
    scale = inverse_deviation(columns, mean, ranks)
    return torch.where(scale < 1e4, scale, 1)


def scaled(rows: Tensor, statistics: Statistics) -> Tensor:
    """Feature rows on the training graph's scale, not yet projected."""
    return (
        (rows.float() - statistics["feature_mean"]).mul_(statistics["feature_scale"]).clamp_(-_LIMIT, _LIMIT)
    )


def _fit_scaling(x: Tensor, settings: Settings, statistics: Statistics, ranks: Ranks) -> None:
    """Narrow features are standardised. Wide ones are centred and share one scale: they are mostly counts
    of words, where standardising would magnify the rarest."""
    wide = x.shape[1] > COMPONENTS
    scaling = settings.scaling or ("center" if wide else "standardize")
    shift = statistics.fit("feature_mean", ranks, lambda: column_mean(x, ranks) * (scaling != "none"))
    if scaling == "standardize":
        statistics.fit("feature_scale", ranks, lambda: inverse_deviation(x, shift, ranks))
    else:
        variance = column_mean(x, ranks, lambda values: (values - shift).square())
        statistics.fit("feature_scale", ranks, lambda: _inverse_root(variance.mean()).expand_as(shift))
    if wide:
        rng = np.random.default_rng(settings.seed)
        rows = scaled(
            x[sample(np.arange(len(x)), rng, min(SAMPLE, _SAMPLED_VALUES // x.shape[1]))], statistics
        )
        components = statistics.fit("components", ranks, lambda: _components(rows, rng))
        variance = ranks.gather((rows @ components).square().mean())[0]
        statistics["feature_scale"] *= _inverse_root(variance)  # the components get a mean variance of 1


def _inverse_root(variance: Tensor) -> Tensor:
    return torch.where(variance > 0, variance.rsqrt(), 1)


def _components(rows: Tensor, rng: np.random.Generator) -> Tensor:
    """[F, 128] the leading right singular vectors, by subspace iteration (Halko et al., 2011)."""
    basis = rows.T @ torch.from_numpy(rng.standard_normal((len(rows), COMPONENTS + _SPARE), np.float32))
    for _ in range(_ROUNDS):
        basis = rows.T @ (rows @ torch.linalg.qr(basis).Q)
    basis = torch.linalg.qr(basis).Q
    projected = (rows @ basis).double()
    rotation = torch.linalg.eigh(projected.T @ projected).eigenvectors[:, -COMPONENTS:].flip(1)
    components: Tensor = basis @ rotation.float()
    return (
        components * components.gather(0, components.abs().argmax(0, keepdim=True)).sign()
    )  # fixes the signs
