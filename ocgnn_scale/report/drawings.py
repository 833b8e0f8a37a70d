"""Where the report draws single nodes: on a map of the embeddings, and around a suspect."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ocgnn_scale.features.projection import principal_axes
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.report.charts import HEIGHT, WIDTH

RING = 12
"""Neighbours drawn around a suspect."""

_RADIUS = 56
_MARGIN = 14


@dataclass(frozen=True)
class Ring:
    """The neighbours with the highest scores, on a circle around the origin."""

    nodes: list[int]
    points: list[tuple[float, float]]
    links: str
    """SVG path data of the edges among them."""


def ring(graph: Graph, node: int, scores: NDArray[Any]) -> Ring:
    around = graph.neighbors(node)
    if len(around) > RING:
        around = around[np.argpartition(-scores[around], RING)[:RING]]  # those with no score come last
    around = around[np.argsort(-scores[around], kind="stable")]
    # The first is half a step past the top, where two labels would otherwise meet.
    angles = [2 * math.pi * (at + 0.5) / max(len(around), 2) for at in range(len(around))]
    points = [(round(_RADIUS * math.sin(a), 1), round(-_RADIUS * math.cos(a), 1)) for a in angles]

    pairs = set()
    for one, neighbor in enumerate(around):
        row = graph.neighbors(neighbor)  # sorted, so a hub costs only a binary search
        linked = np.searchsorted(row, around, "right") > np.searchsorted(row, around, "left")
        pairs |= {(min(one, other), max(one, other)) for other in np.flatnonzero(linked).tolist()}
    links = "".join("M{:g} {:g}L{:g} {:g}".format(*points[a], *points[b]) for a, b in sorted(pairs))
    return Ring(around.tolist(), points, links)


def project(embeddings: NDArray[Any]) -> NDArray[np.int64]:
    """[M, 2] pixels along the two principal components.

    Distances r from the median become asinh(r / median r), at most 3. Otherwise the farthest anomaly would
    choose the components, and squeeze all other nodes into a dot.
    """
    points = np.nan_to_num(embeddings.astype(np.float64), posinf=0, neginf=0)
    points -= np.median(points, axis=0)
    radii = np.linalg.norm(points, axis=1, keepdims=True) + 1e-30
    points *= np.minimum(np.arcsinh(radii / np.median(radii)), 3) / radii
    points -= points.mean(axis=0)

    axes = principal_axes(torch.from_numpy(points), 2, torch.Generator().manual_seed(0))
    components, plane = points @ axes.numpy(), np.zeros((len(points), 2))
    plane[:, : components.shape[1]] = components

    span = np.ptp(plane, axis=0)
    shares = np.divide(plane - plane.min(axis=0), span, out=np.full_like(plane, 0.5), where=span > 0)
    pixels: NDArray[np.int64] = (_MARGIN + shares * (np.array([WIDTH, HEIGHT]) - 2 * _MARGIN)).astype(
        np.int64
    )
    return pixels
