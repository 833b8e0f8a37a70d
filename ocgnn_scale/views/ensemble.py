"""The six views together: how the trained distance becomes one part of the score."""

from dataclasses import dataclass
from typing import Any, get_type_hints

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.graph.statistics import Statistics
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.views.contrast import Contrast
from ocgnn_scale.views.fixed import PRIOR, Gaussian, Landmarks, affinity, novelty
from ocgnn_scale.views.lesson import Lesson
from ocgnn_scale.views.passes import sample
from ocgnn_scale.views.preparation import Profile
from ocgnn_scale.views.weighting import Scale, Weighting, weigh

VIEWS = ("sphere", "contrast", "features", "affinity", "structure", "novelty")

_LEARNED_PRIOR = 0.3  # of the sphere and the contrast together, on the scale of `PRIOR`
_SPHERE_AND_CONTRAST = torch.tensor([1 / 3, 2 / 3])
_MOST_NOVELTY = 4.0


@dataclass(frozen=True)
class Ensemble:
    """score = Σ weight · surprise, over `VIEWS`."""

    gaussian: Gaussian
    landmarks: Landmarks
    contrast: Contrast
    weighting: Weighting

    @classmethod
    def fit(cls, profile: Profile, lesson: Lesson, distances: Tensor, rng: np.random.Generator) -> "Ensemble":
        """`distances` [N] are the trained encoder's. Held-out normals count only as members of the pool."""
        normals = sample(lesson.normals, rng)
        if lesson.known_odds:
            reference, pool = normals, sample(lesson.pool, rng)
        else:  # presumed normals were picked by the views, and so cannot judge them
            reference, pool = sample(np.arange(len(distances)), rng), sample(lesson.anomalies, rng)
        contrast, cross_fitted = Contrast.fit(profile, reference, pool, rng)
        gaussian, landmarks = Gaussian.fit(profile, normals), Landmarks.fit(profile, rng)

        nodes = np.concatenate([reference, pool])
        features, rarity = gaussian.measure(profile, fitted_on=normals)
        views = {
            "sphere": distances[nodes].sqrt(),
            "contrast": contrast.measure(profile)[nodes],
            "features": features[nodes],
            "affinity": affinity(profile)[nodes],
            "structure": landmarks.measure(profile.structure(nodes)),
            "novelty": novelty(profile, rarity)[nodes],
        }
        # Training normals lie far nearer to the centre than unseen ones, so no distance counts as blatant.
        scales = [Scale.fit(views["sphere"][: len(reference)], knee=torch.inf)]
        scales += [Scale.fit(views[name][: len(reference)]) for name in VIEWS[1:]]

        # The encoder has seen these nodes, so it cannot be judged on them. It learns what the contrast does,
        # from the same nodes, and the two share the weight that the cross-fitted contrast earns.
        judged = torch.stack([cross_fitted, *(views[name] for name in VIEWS[2:])], 1)
        # The more of a graph is known to be normal, the likelier it is that its anomalies are yet to come.
        prior = torch.tensor([_LEARNED_PRIOR, *PRIOR.values(), min(lesson.known_odds, _MOST_NOVELTY)])
        normal, pooled = judged[: len(reference)], judged[len(reference) :]
        distinct, first = np.unique(pool, return_index=True)
        known = np.isin(distinct, lesson.anomalies)
        weights = weigh(normal, pooled[first[~known]], pooled[first[known]], prior)
        weights = torch.cat([weights[0] * _SPHERE_AND_CONTRAST, weights[1:]])
        return cls(gaussian, landmarks, contrast, Weighting.of(scales, weights))

    def parts(self, profile: Profile, distances: Tensor) -> Tensor:
        """[N, views] what each view adds to each node's score. None is negative."""
        features, rarity = self.gaussian.measure(profile)
        contrast, unlike, novel = self.contrast.measure(profile), affinity(profile), novelty(profile, rarity)

        def chunk(rows: slice) -> Tensor:
            sphere, structure = distances[rows].sqrt(), self.landmarks.measure(profile.structure(rows))
            return self.weighting.apply(
                [sphere, contrast[rows], features[rows], unlike[rows], structure, novel[rows]]
            )

        return profile.passes.each(chunk, len(VIEWS))

    def store(self, statistics: Statistics, ranks: Ranks) -> None:
        for name, member in vars(self).items():
            for field, tensor in member._asdict().items():
                statistics.fit(f"{name}.{field}", ranks, tensor.clone)

    @classmethod
    def stored(cls, statistics: Statistics) -> "Ensemble":
        kinds: dict[str, Any] = get_type_hints(cls)
        return cls(
            *(kind._make(statistics[f"{name}.{f}"] for f in kind._fields) for name, kind in kinds.items())
        )
