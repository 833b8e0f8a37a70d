"""What drives each of the default recipe's views at a node.

A column's effect is the view's gradient there, times its offset from the normals' centre. Where features were
projected, both are carried back to the user's own columns first.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, pad

from ocgnn_scale.graph.statistics import Statistics
from ocgnn_scale.ranks import SOLO
from ocgnn_scale.scoring.explanation import FAR_OUT, Cause
from ocgnn_scale.views.ensemble import VIEWS, Ensemble
from ocgnn_scale.views.fixed import LIKENESS, compress
from ocgnn_scale.views.preparation import STRUCTURE, Profile, scaled

_NOTABLE = math.log(5)  # the surprise that a fifth of the normals reach

MEANINGS = {
    "sphere": FAR_OUT,
    "contrast": "It has what sets unlabelled nodes apart from known normals",
    "features": "Its features are unusual",
    "affinity": "It is unlike its neighbours",
    "structure": "Few nodes are linked as it is",
    "novelty": "Its surroundings are of a kind rare among the normals",
}


class Tracer:
    """Traces the views of one graph's nodes to their columns and neighbours. It runs on one rank alone."""

    def __init__(self, profile: Profile, ensemble: Ensemble, statistics: Statistics) -> None:
        self.profile = replace(profile, passes=replace(profile.passes, ranks=SOLO))
        self.graph, self.ensemble, self.statistics = profile.passes.graph, ensemble, statistics
        bend, mean = ensemble.gaussian[:2]
        self.center = pad((mean * bend).sinh() / bend, (0, len(STRUCTURE)))  # of the prepared rows

    def deviations(self, node: int) -> Tensor:
        """[F + 6] the node's scaled features and structure columns, less the centre."""
        features = scaled(torch.tensor(self.graph.rows(slice(node, node + 1))[0]), self.statistics)
        return torch.cat([features, self.profile.structure(node)]) - self._unprojected(self.center)

    def causes(self, node: int, parts: Tensor, gradients: tuple[Tensor, Tensor]) -> list[Cause]:
        """`parts` are the node's, by view, and `gradients` those of its distance from the sphere's centre."""
        profile, gaussian = self.profile, self.ensemble.gaussian
        neighbors = self.graph.neighbors(node).astype(np.int64)
        x, around = profile.x[node].float(), profile.x[neighbors].float()
        bent = profile.features(node) * gaussian.bend
        pull = (compress(bent) / gaussian.bend - gaussian.mean) @ gaussian.whitening @ gaussian.whitening.T
        likeness = cosine_similarity(profile.features(node)[None], profile.features(neighbors))
        no_column, no_neighbor = torch.zeros_like(x), torch.zeros(len(neighbors))
        effects = {  # the gradient at the node's own row, and the effect of each neighbour
            "sphere": (gradients[0], torch.linalg.vecdot(gradients[1], around - self.center)),
            "contrast": (
                self.ensemble.contrast.weight[:, 0] * _slope(x),
                self._passed[neighbors] / len(neighbors),
            ),
            "features": (pad(pull * _slope(bent), (0, len(STRUCTURE))), no_neighbor),
            "affinity": (no_column, self.statistics["structure_mean"][LIKENESS] - likeness),
            "structure": (pad(profile.structure(node), (len(pull), 0)), no_neighbor),
            "novelty": (no_column, self._rarity[neighbors]),
        }
        deviations, causes = self.deviations(node), []
        for view, part, weight in zip(VIEWS, parts, self.ensemble.weighting.weights, strict=True):
            gradient, by_neighbor = effects[view]
            meaning = MEANINGS[view] if part > _NOTABLE * weight else None
            causes.append(
                Cause(view, meaning, float(part), self._unprojected(gradient) * deviations, by_neighbor)
            )
        return causes

    @cached_property
    def _passed(self) -> Tensor:
        """[N] what each node adds to its neighbours' contrast, beyond what a normal's neighbour does."""
        contrast = self.ensemble.contrast
        return contrast.terms(self.profile)[1] - (contrast.weight * contrast.origin)[:, 1:].sum()

    @cached_property
    def _rarity(self) -> Tensor:
        """[N] beyond the normals' median novelty."""
        median = self.ensemble.weighting.knots[VIEWS.index("novelty"), 5]
        return self.ensemble.gaussian.measure(self.profile)[1] - median

    def _unprojected(self, row: Tensor) -> Tensor:
        if "components" not in self.statistics:
            return row
        return torch.cat([self.statistics["components"] @ row[: -len(STRUCTURE)], row[-len(STRUCTURE) :]])


def _slope(x: Tensor) -> Tensor:
    """Of `compress`."""
    return (1 + x.square()).rsqrt()
