"""Which edges the detectors learn to tell apart."""

import numpy as np

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.decision.splits import SAMPLES, other_nodes, positives_and_negatives
from ocgnn_scale.engine import Executor, Split
from ocgnn_scale.engine.split import SAMPLE, Group


def split_edges(run: Executor, roles: Roles) -> Split:
    if roles.normals is not None:
        return positives_and_negatives(run, roles)
    rng = np.random.default_rng([run.settings.seed, SAMPLES])
    unlabelled = other_nodes(run.graph, roles.anomalies, roles.dismissed)
    odds = 1 / (1 + run.rows("raw", unlabelled)[:, run.operators["burst"].now[-1]].double().numpy())
    usual = np.sort(rng.choice(unlabelled, SAMPLE, p=odds / odds.sum()))
    train = np.unique(usual)
    if not len(roles.anomalies):
        return Split(train, (Group(train), Group(unlabelled, True)), normal_sample=train, reference=usual)
    return Split(
        train,
        (Group(train), Group(roles.anomalies, True)),
        roles.anomalies,
        normal_sample=train,
        reference=usual,
        suspects=roles.anomalies,
    )
