"""Which nodes training pulls in, and which it pushes out."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.graph import Graph
from ocgnn_scale.views.fixed import PRIOR, Gaussian, Landmarks, affinity
from ocgnn_scale.views.passes import SAMPLE, Nodes, sample
from ocgnn_scale.views.preparation import Profile
from ocgnn_scale.views.weighting import Scale, Weighting

_PRESUMED_NORMAL = 0.7  # share of the nodes, where none is known to be normal
_BANDS = 8  # of degree, each with an equal share of the pool
_SLACK = 1.5  # a band may be this much more common in the pool than among the normals
_ANOMALY_RATE = 0.1  # assumed of the pool, only to weigh known anomalies against it


@dataclass(frozen=True)
class Lesson:
    normals: Nodes
    pool: Nodes
    """The unlabelled nodes and the known anomalies, which are repeated. It may be empty."""
    anomalies: Nodes
    known_odds: float
    """Known normals for each other node; 0 where the normals are only presumed."""

    @classmethod
    def from_normals(
        cls, graph: Graph, normals: Nodes, held_out: Nodes, anomalies: Nodes, rng: np.random.Generator
    ) -> "Lesson":
        """The held-out normals join the pool: treated just like unknown normals, they give true p-values."""
        pool = _others(graph, normals, anomalies)
        unlabelled = len(pool) - len(held_out)
        pool = _match_degrees(pool, normals, graph.degrees, rng) if unlabelled else pool[:0]
        odds = (len(normals) + len(held_out)) / max(unlabelled + len(anomalies), 1)
        return cls(normals, _add_anomalies(pool, anomalies, min(len(normals), SAMPLE)), anomalies, odds)

    @classmethod
    def without_normals(cls, profile: Profile, anomalies: Nodes, rng: np.random.Generator) -> "Lesson":
        """Presume that the nodes which the fixed views find least suspicious are normal."""
        pool = _others(profile.passes.graph, anomalies)
        reference, landmarks = sample(pool, rng), Landmarks.fit(profile, rng)
        features, unlike = Gaussian.fit(profile, reference).measure(profile)[0], affinity(profile)

        def views(rows: slice | Nodes) -> list[Tensor]:
            return [features[rows], unlike[rows], landmarks.measure(profile.structure(rows))]

        weighting = Weighting.of(list(map(Scale.fit, views(reference))), torch.tensor(list(PRIOR.values())))
        suspicion = profile.passes.each(lambda rows: weighting.apply(views(rows)).sum(1)).numpy()
        normals = pool[suspicion[pool] <= np.quantile(suspicion[reference], _PRESUMED_NORMAL)]
        return cls(normals, _add_anomalies(pool, anomalies, 1), anomalies, 0.0)


def _others(graph: Graph, *taken: Nodes) -> Nodes:
    free = np.ones(graph.num_nodes, bool)
    free[np.concatenate(taken)] = False
    return np.flatnonzero(free)


def _match_degrees(
    pool: Nodes, normals: Nodes, degrees: NDArray[np.int32], rng: np.random.Generator
) -> Nodes:
    """Thin the pool in the bands of degree where known normals are scarce.

    People vouch for the nodes that they know, which are the well connected. Left alone, exposure would learn
    that a low degree is suspicious. The bands are wide, so a few anomalies of odd degree all stay.
    """
    some, known = degrees[sample(pool, rng)], degrees[normals]
    ends = np.array([known.min() - 1, known.max()])  # what lies beyond gets a band, if it is enough for one
    beyond = np.array([(some <= ends[0]).mean(), (some > ends[1]).mean()])
    edges = np.union1d(np.quantile(some, np.arange(1, _BANDS) / _BANDS), ends[beyond > 1 / _BANDS])
    band = edges.searchsorted(degrees[pool])
    pooled = np.bincount(band) / len(pool)
    vouched = np.bincount(edges.searchsorted(known), minlength=len(pooled)) / len(normals)
    kept: Nodes = pool[rng.random(len(pool)) * pooled[band] < _SLACK * vouched[band]]
    return kept


def _add_anomalies(pool: Nodes, anomalies: Nodes, normals: int) -> Nodes:
    """Repeat k known anomalies until they are k / (k + 0.1 · normals) of the pool, and at most half.

    Both the pool's mean and theirs estimate how anomalies differ from the normals. That share weights the two
    estimates by their precision.
    """
    if not len(anomalies):
        return pool
    odds = min(1.0, len(anomalies) / (_ANOMALY_RATE * normals))
    return np.concatenate([pool, anomalies.repeat(max(1, round(odds * len(pool) / len(anomalies))))])
