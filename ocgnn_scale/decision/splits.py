"""Which nodes the detectors learn to tell apart, from no labels to many."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.decision.weighted_sum import WeightedSum
from ocgnn_scale.detectors.affinity import Affinity
from ocgnn_scale.detectors.density import StructureDensity
from ocgnn_scale.detectors.discriminant import LinearDiscriminant
from ocgnn_scale.detectors.mahalanobis import Mahalanobis
from ocgnn_scale.engine import Executor, Nodes, Split, sample
from ocgnn_scale.engine.split import SAMPLE, Group
from ocgnn_scale.graph import Graph

TRAINING, SAMPLES = 1, 2  # random streams
LANDMARKS = 256

_PRESUMED_NORMAL = 0.7  # share of the nodes, where none is known to be normal
_BANDS = 8  # of degree, each with an equal share of the unlabelled nodes
_SLACK = 1.5  # a band may be this much more common among the unlabelled nodes than among the normals
_ENOUGH = 200  # nodes of a kind that make up half of the negatives
_LEAST_SHARE = 0.05  # a group with less is left out


def labelled_nodes(run: Executor, roles: Roles) -> Split:
    return Split(roles.labelled, classes=roles.classes)


def normals_alone(run: Executor, roles: Roles) -> Split:
    """The known normals that are not held out, or else all nodes."""
    return Split(
        np.arange(run.graph.num_nodes) if roles.normals is None else roles.hold_out(run.settings.seed)[0]
    )


def positives_and_negatives(run: Executor, roles: Roles) -> Split:
    """Confirmed cases against all other nodes, unlabelled nodes against known normals, or a blend of both.

    With neither cases nor known normals, only the network has something to learn: it pulls in the presumed
    normals, and pushes out all nodes.
    """
    graph, seed, cases = run.graph, run.settings.seed, roles.anomalies
    rng = np.random.default_rng([seed, TRAINING])
    if roles.normals is None:
        unlabelled = other_nodes(graph, cases, roles.dismissed)
        split, pool = Split(presumed_normals(run, unlabelled, rng)), unlabelled[:0]
    else:
        normals, held_out = roles.hold_out(seed)
        unlabelled = other_nodes(graph, normals, cases, roles.dismissed)
        pool, odds = unlabelled_pool(graph, unlabelled, normals, held_out, rng)
        split = Split(normals, known_odds=odds)

    rng = np.random.default_rng([seed, SAMPLES])
    split = replace(split, anomalies=cases, dismissed=roles.dismissed, normal_sample=sample(split.train, rng))
    if roles.normals is None and not len(cases):
        groups = (*_negatives(split, unlabelled, 0), Group(unlabelled, positive=True))
        split = replace(split, groups=groups, reference=sample(graph.num_nodes, rng))
    else:
        case_share = _case_share(run, split, pool, rng)
        positives = _side(Group(cases, True, case_share), Group(pool, True, 1 - case_share))
        few_normals = _ENOUGH / (_ENOUGH + len(split.train)) if split.known_odds else 1
        negatives = _negatives(split, pool if split.known_odds else unlabelled, case_share * few_normals)
        split = replace(
            split,
            groups=(*negatives, *positives),
            reference=_blend(negatives, rng),
            suspects=_blend(positives, rng),
        )
    return replace(split, landmarks=sample(graph.num_nodes, rng, LANDMARKS))


def unlabelled_pool(
    graph: Graph, unlabelled: Nodes, normals: Nodes, held_out: Nodes, rng: np.random.Generator
) -> tuple[Nodes, float]:
    """The unlabelled nodes to set against the known normals, and `Split.known_odds`.

    The held-out normals count as unlabelled. Treated like unknown normals, they give true p-values.
    """
    known = len(normals) + len(held_out)
    odds = known / max(graph.num_nodes - known, 1)
    if len(unlabelled) == len(held_out):
        return unlabelled[:0], odds
    return _match_degrees(unlabelled, normals, graph.degrees, rng), odds


def presumed_normals(run: Executor, unlabelled: Nodes, rng: np.random.Generator) -> Nodes:
    """The nodes that three detectors, fitted on all unlabelled nodes, find least suspicious."""
    reference = sample(unlabelled, rng)
    features = Mahalanobis(leave_one_out=False)
    detectors = [features, Affinity(), StructureDensity()]
    head = WeightedSum(detectors)
    first_look = run.with_operators([features.gaussian, *detectors, head])
    landmarks = sample(run.graph.num_nodes, rng, LANDMARKS)
    first_look.split = Split(unlabelled, normal_sample=reference, reference=reference, landmarks=landmarks)
    scores = first_look[head.name].sum(1).cpu().numpy()
    normals: Nodes = unlabelled[scores[unlabelled] <= np.quantile(scores[reference], _PRESUMED_NORMAL)]
    return normals


def other_nodes(graph: Graph, *taken: Nodes) -> Nodes:
    free = np.ones(graph.num_nodes, bool)
    free[np.concatenate(taken)] = False
    return np.flatnonzero(free)


def _case_share(run: Executor, split: Split, pool: Nodes, rng: np.random.Generator) -> float:
    """The share of the positives that goes to k confirmed cases: k / (k + π² n), for n known normals.

    The cases and the unlabelled nodes both show how anomalies differ from the normals, and that share weights
    the two by their precision. π is the share of anomalies among the unlabelled nodes, which is at least
    2 · AUROC − 1 for any detector that tells those from the normals. A discriminant serves, out of fold.
    """
    if not (len(split.anomalies) and len(pool)):
        return float(len(split.anomalies) > 0)
    discriminant, normals, cases = LinearDiscriminant(), split.normal_sample, len(split.anomalies)
    run.hold_if_room(discriminant.inputs.first_hop.name)  # on `run`, which needs it again
    trial = run.with_operators([discriminant])
    trial.split = replace(split, reference=normals, suspects=sample(pool, rng))
    discriminant.fit(trial)
    share = cases / (cases + max(2 * discriminant.separation - 1, 0) ** 2 * len(normals))
    return run.ranks.on_rank_zero(lambda: round(share, 2))  # machines may round differently


def _negatives(split: Split, unlabelled: Nodes, unlabelled_share: float) -> list[Group]:
    """Dismissed alerts are hard negatives. They take up to half, since they are no sample of the normals."""
    dismissed = min(0.5, len(split.dismissed) / (len(split.dismissed) + _ENOUGH))
    unlabelled_share *= bool(len(unlabelled))
    usual = _side(Group(split.train, share=1 - unlabelled_share), Group(unlabelled, share=unlabelled_share))
    groups = [group._replace(share=group.share * (1 - dismissed)) for group in usual]
    return [*groups, Group(split.dismissed, share=dismissed)] if dismissed else groups


def _side(*groups: Group) -> list[Group]:
    """The groups that matter, the largest share first, with shares that sum to 1."""
    kept = sorted((g for g in groups if len(g.nodes) and g.share >= _LEAST_SHARE), key=lambda g: -g.share)
    return [group._replace(share=group.share / sum(other.share for other in kept)) for group in kept]


def _blend(groups: list[Group], rng: np.random.Generator) -> Nodes:
    """A bounded sample in the groups' shares. A group that is too small for its share is repeated."""
    size = min(SAMPLE, max((len(group.nodes) / group.share for group in groups), default=0))
    counts = (max(1, round(size * group.share)) for group in groups)
    parts = (
        np.resize(rng.permutation(sample(g.nodes, rng, n)), n) for g, n in zip(groups, counts, strict=True)
    )
    return np.sort(np.concatenate([np.empty(0, np.int64), *parts]))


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
