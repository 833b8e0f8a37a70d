"""How the first release split the nodes and weighted the detectors, for going on from its checkpoints."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.decision import splits
from ocgnn_scale.decision.tail_scale import TailScale
from ocgnn_scale.decision.weighted_sum import WeightedSum
from ocgnn_scale.decision.weighting import evidence
from ocgnn_scale.engine import Executor, Nodes, Split, sample
from ocgnn_scale.engine.split import SAMPLE, Group, no_nodes


@dataclass(frozen=True)
class _RandomFolds(Split):
    order: Nodes = field(default_factory=no_nodes)  # a permutation of the distinct nodes of `compared`
    num_folds: ClassVar[int] = 5

    def folds(self, nodes: Nodes) -> Nodes:
        return self.order[np.unique(self.compared).searchsorted(nodes)] % self.num_folds


def split(run: Executor, roles: Roles) -> Split:
    """The normals against all other nodes, among which the known anomalies were repeated."""
    graph, seed, cases = run.graph, run.settings.seed, roles.anomalies
    rng = np.random.default_rng([seed, splits.TRAINING])
    if roles.normals is None:
        pool, odds = splits.other_nodes(graph, cases), 0.0
        train = splits.presumed_normals(run, pool, rng)
    else:
        train, held_out = roles.hold_out(seed)
        pool, odds = splits.unlabelled_pool(
            graph, splits.other_nodes(graph, train, cases), train, held_out, rng
        )
    if len(cases):
        share = min(1.0, len(cases) / (0.1 * (min(len(train), SAMPLE) if odds else 1)))
        pool = np.concatenate([pool, cases.repeat(max(1, round(share * len(pool) / len(cases))))])

    rng = np.random.default_rng([seed, splits.SAMPLES])
    normals = sample(train, rng)
    reference = normals if odds else sample(graph.num_nodes, rng)
    suspects = sample(pool if odds else cases, rng)
    order = rng.permutation(len(np.union1d(reference, suspects))) if len(suspects) else no_nodes()
    return _RandomFolds(
        train,
        (Group(train), Group(pool, positive=True)) if len(pool) else (),
        cases,
        known_odds=odds,
        normal_sample=normals,
        reference=reference,
        suspects=suspects,
        landmarks=sample(graph.num_nodes, rng, splits.LANDMARKS),
        order=order,
    )


class AddedEvidence(WeightedSum):
    """weight ∝ prior + (z / 3)⁴. The discriminant's scale came from the nodes that it was fitted on."""

    def fit(self, run: Executor) -> None:
        split, detectors = run.split, self._detectors(run)
        values, judge = self._held_out_values(run, split.compared), torch.tensor(self._judges(run))
        prior = torch.tensor(
            [one.prior_weight(split) if one.name == "novelty" else one.prior for one in detectors]
        )
        shares = (prior / ((judge[:, None] == judge) * prior).sum(1)).nan_to_num(1)
        weights = prior + shares * (evidence(values[judge], split) / 3) ** 4
        reference = values[:, : len(split.reference)]
        reference[self.weighted.index("contrast")] = run.rows("contrast", split.reference)
        knees = torch.tensor([torch.inf if name == "sphere" else 3.0 for name in self.weighted])
        self.deciles, self.levels, self.excess, self.knee = TailScale.fit(reference, knees)
        self.weights = weights / weights.sum()
