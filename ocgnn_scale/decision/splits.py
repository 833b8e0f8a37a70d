"""Which nodes training pulls in, and which it pushes out: the positive-unlabelled split."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.decision.heads import WeightedSum
from ocgnn_scale.detectors.affinity import Affinity
from ocgnn_scale.detectors.density import StructureDensity
from ocgnn_scale.detectors.mahalanobis import Mahalanobis
from ocgnn_scale.engine import Executor, Nodes, Split, sample
from ocgnn_scale.engine.split import SAMPLE
from ocgnn_scale.graph import Graph

FOLDS = 5

_TRAINING, _SAMPLES = 1, 2  # random streams
_LANDMARKS = 256
_PRESUMED_NORMAL = 0.7  # share of the nodes, where none is known to be normal
_BANDS = 8  # of degree, each with an equal share of the unlabelled nodes
_SLACK = 1.5  # a band may be this much more common among the unlabelled nodes than among the normals
_ANOMALY_RATE = 0.1  # assumed of the unlabelled nodes, only to weigh known anomalies against them


def labelled_nodes(run: Executor, roles: Roles) -> Split:
    return Split(roles.labelled, classes=roles.classes)


def normals_alone(run: Executor, roles: Roles) -> Split:
    """The known normals that are not held out, or else all nodes."""
    return Split(
        np.arange(run.graph.num_nodes) if roles.normals is None else roles.hold_out(run.settings.seed)[0]
    )


def normals_and_unlabelled(run: Executor, roles: Roles) -> Split:
    """The known normals, or else presumed ones, against all other nodes."""
    seed, count = run.settings.seed, run.graph.num_nodes
    rng = np.random.default_rng([seed, _TRAINING])
    if roles.normals is None:
        split = _presumed_normals(run, roles.anomalies, rng)
    else:
        split = known_normals(run.graph, *roles.hold_out(seed), roles.anomalies, rng)

    rng = np.random.default_rng([seed, _SAMPLES])
    normals = sample(split.train, rng)
    if split.known_odds:
        reference, suspects = normals, sample(split.unlabelled, rng)
    else:  # presumed normals were picked by the detectors, and so cannot judge them
        reference, suspects = sample(count, rng), sample(split.anomalies, rng)
    split = replace(split, normal_sample=normals, reference=reference, suspects=suspects)
    if len(suspects):
        distinct, place = np.unique(split.compared, return_inverse=True)
        split = replace(split, folds=rng.permutation(len(distinct))[place] % FOLDS)
    return replace(split, landmarks=sample(count, rng, _LANDMARKS))


def known_normals(
    graph: Graph, normals: Nodes, held_out: Nodes, anomalies: Nodes, rng: np.random.Generator
) -> Split:
    """The held-out normals count as unlabelled. Treated like unknown normals, they give true p-values."""
    others = _others(graph, normals, anomalies)
    unknown = len(others) - len(held_out)
    others = _match_degrees(others, normals, graph.degrees, rng) if unknown else others[:0]
    odds = (len(normals) + len(held_out)) / max(unknown + len(anomalies), 1)
    return Split(
        normals, _add_anomalies(others, anomalies, min(len(normals), SAMPLE)), anomalies, known_odds=odds
    )


def _presumed_normals(run: Executor, anomalies: Nodes, rng: np.random.Generator) -> Split:
    """The nodes that three detectors, fitted on all nodes, find least suspicious."""
    others = _others(run.graph, anomalies)
    reference = sample(others, rng)
    features = Mahalanobis(leave_one_out=False)
    detectors = [features, Affinity(), StructureDensity()]
    head = WeightedSum(detectors)
    first_look = run.with_operators([features.gaussian, *detectors, head])
    landmarks = sample(run.graph.num_nodes, rng, _LANDMARKS)
    first_look.split = Split(others, normal_sample=reference, reference=reference, landmarks=landmarks)
    scores = first_look[head.name].sum(1).cpu().numpy()
    normals = others[scores[others] <= np.quantile(scores[reference], _PRESUMED_NORMAL)]
    return Split(normals, _add_anomalies(others, anomalies, 1), anomalies)


def _others(graph: Graph, *taken: Nodes) -> Nodes:
    free = np.ones(graph.num_nodes, bool)
    free[np.concatenate(taken)] = False
    return np.flatnonzero(free)


def _match_degrees(
    others: Nodes, normals: Nodes, degrees: NDArray[np.int32], rng: np.random.Generator
) -> Nodes:
    """Thin the unlabelled nodes in the bands of degree where known normals are scarce.

    People list the nodes that they know, which are the well connected. Left alone, the network would learn
    that a low degree is suspicious. The bands are wide, so a few anomalies of odd degree all stay.
    """
    some, known = degrees[sample(others, rng)], degrees[normals]
    ends = np.array([known.min() - 1, known.max()])  # what lies beyond gets a band, if it is enough for one
    beyond = np.array([(some <= ends[0]).mean(), (some > ends[1]).mean()])
    bounds = np.union1d(np.quantile(some, np.arange(1, _BANDS) / _BANDS), ends[beyond > 1 / _BANDS])
    band = bounds.searchsorted(degrees[others])
    unlabelled_share = np.bincount(band) / len(others)
    normal_share = np.bincount(bounds.searchsorted(known), minlength=len(unlabelled_share)) / len(normals)
    kept: Nodes = others[rng.random(len(others)) * unlabelled_share[band] < _SLACK * normal_share[band]]
    return kept


def _add_anomalies(unlabelled: Nodes, anomalies: Nodes, normals: int) -> Nodes:
    """Repeat k known anomalies until they are k / (k + 0.1 · normals) of the result, and at most half.

    Both the unlabelled nodes' mean and theirs estimate how anomalies differ from the normals. That share
    weights the two estimates by their precision.
    """
    if not len(anomalies):
        return unlabelled
    odds = min(1.0, len(anomalies) / (_ANOMALY_RATE * normals))
    return np.concatenate(
        [unlabelled, anomalies.repeat(max(1, round(odds * len(unlabelled) / len(anomalies))))]
    )
