"""Why a node scores as it does."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.gnn.encoder import Encoder
from ocgnn_scale.gnn.sampling import BlockSampler
from ocgnn_scale.graph import Graph
from ocgnn_scale.scoring.layerwise import Prepared

Names = Callable[[Any], NDArray[Any]]
"""From positions to the user's own ids."""

LISTED = 5
"""Features and neighbours in an explanation, at most."""

FAR_OUT = "The network places it far from the normal nodes"

_FIELD = 1 << 16  # nodes that the encoder's gradient is traced to; beyond that, neighbours are sampled
_MINOR = 0.15  # a view with less than this share of the score is not worth a sentence


@dataclass(frozen=True)
class Explanation:
    """A contribution is the part of the views' sum that is put down to a feature or a neighbour."""

    node: Any
    score: float
    flagged: bool
    p_value: float | None
    views: dict[str, float]
    """What each view adds, the largest first."""
    features: list[dict[str, Any]]
    """The "name", "deviation" from the usual and "contribution" of those that add most."""
    neighbors: list[dict[str, Any]]
    """The "node" and "contribution" of those that add most."""
    reasons: list[str]
    """A sentence for each view that finds the node unusual, the strongest first."""


class Cause(NamedTuple):
    """One view of one node. Only the proportions of `columns` and `neighbors` count."""

    view: str
    meaning: str | None  # None where the view finds the node ordinary
    part: float
    columns: Tensor  # [columns] how much each raises the view
    neighbors: Tensor  # [degree] likewise


def summarize(
    graph: Graph, node: int, results: dict[str, Any], causes: Iterable[Cause],
    columns: Sequence[str], deviations: Tensor, names: Names,
) -> Explanation:  # fmt: skip
    """Share each view's part among whatever raises it, and add up. `results` have this node's row alone."""
    causes, neighbors = sorted(causes, key=lambda cause: -cause.part), graph.neighbors(node)
    total = sum(cause.part for cause in causes)
    blame, reasons = torch.zeros(len(columns) + len(neighbors)), []
    for cause in causes:
        raised = torch.cat([cause.columns, cause.neighbors]).clamp(min=0)
        blame += cause.part * raised / raised.sum().clamp(min=1e-30)
        if cause.meaning and cause.part > _MINOR * total:
            listed = [f"{columns[j]} ({deviations[j]:+.1f})" for j in _largest(cause.columns, 3)]
            if others := _largest(cause.neighbors, 3):
                ids = ", ".join(map(str, names(neighbors[others])))
                listed.append(f"neighbour{'s' * (len(others) > 1)} {ids}")
            reasons.append(f"{cause.meaning}: {', '.join(listed)}" if listed else cause.meaning)
    own, around = blame.split([len(columns), len(neighbors)])
    return Explanation(
        node=names([node]).tolist()[0],
        score=float(results["score"][0]),
        flagged=bool(results["flagged"][0]),
        p_value=float(results["p_value"][0]) if "p_value" in results else None,
        views={cause.view: cause.part for cause in causes},
        features=[
            {"name": columns[j], "deviation": float(deviations[j]), "contribution": float(own[j])}
            for j in _largest(own, LISTED)
        ],
        neighbors=[
            {"node": names([neighbors[i]]).tolist()[0], "contribution": float(around[i])}
            for i in _largest(around, LISTED)
        ],
        reasons=reasons,
    )


def distance_gradients(
    encoder: Encoder, data: Prepared, center: Tensor, nodes: Iterable[int]
) -> Iterable[tuple[Tensor, Tensor]]:
    """For each node, the gradient of its squared distance at its own row [F] and its neighbours' [degree, F].

    Of a hub's neighbours only a sample is reached, and the others' gradient is left at zero.
    """
    most = int(_FIELD ** (1 / max(1, sum(map(bool, encoder.fanout)))))
    fanout = [min(most, 256) if hop else 0 for hop in encoder.fanout]
    sampler, device = BlockSampler(data.neighbors, data.x, fanout), data.x.device
    for node in nodes:
        wanted = torch.from_numpy(np.append(node, data.graph.neighbors(node))).to(device)
        with torch.enable_grad(), kernels.use_backend(data.backend):
            batch = sampler(wanted[:1], torch.zeros(1, dtype=torch.int64, device=device))
            first = batch.blocks[0]
            read = torch.cat([first.indices, first.own, wanted]).clamp(min=0).unique()
            x = data.x[read].float().requires_grad_()  # the gradient of all of x would be as large as x
            indices, own = (torch.searchsorted(read, part).masked_fill(part < 0, -1) for part in first[2:4])
            scale = None if first.column_scale is None else first.column_scale[read]
            first = first._replace(
                indices=indices.int(), own=own.int(), num_sources=len(x), column_scale=scale
            )
            distance = encoder.distance(
                batch._replace(x=x, blocks=[first, *batch.blocks[1:]]), center.to(device)
            )
            gradient = torch.autograd.grad(distance.sum(), x)[0][torch.searchsorted(read, wanted)].cpu()
        yield gradient[0], gradient[1:]


def feature_names(graph: Graph) -> list[str]:
    return list(graph.feature_names or (f"feature {j}" for j in range(graph.num_features)))


def _largest(values: Tensor, count: int) -> list[int]:
    """Places of up to `count` positive values, the largest first, down to a tenth of the largest."""
    top = values.topk(min(count, len(values)))
    places: list[int] = top.indices[top.values > top.values[:1].clamp(min=0) / 10].tolist()
    return places
