"""Which edges the detectors learn to tell apart."""

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.decision.splits import SAMPLES, other_nodes
from ocgnn_scale.engine import Executor, Nodes, Split
from ocgnn_scale.engine.split import SAMPLE, Group

_FEW = 2_000  # edges of one kind, which are all kept
_ENOUGH = 200  # known normals that need no unlabelled edges beside them, or dismissed alerts that count half


def split_edges(run: Executor, roles: Roles, *, repeats: int) -> Split:
    """Confirmed cases against the normals, or else unlabelled edges against those. With no known normals,
    the unlabelled edges stand in.

    One flood can be most of a table. It would become the norm, or the only kind of case that is learned, so
    an edge is drawn with a chance of 1 / √(1 + its pair's recent edges), whose raw column is `repeats`.
    Where the normals are only presumed, their chance is the square of that.
    """
    rng = np.random.default_rng([run.settings.seed, SAMPLES])
    chances = 1 / np.sqrt(1 + run.graph.x[:, repeats].astype(np.float64))
    unlabelled, known = other_nodes(run.graph, roles.known), roles.normals is not None
    normals, held_out = roles.hold_out(run.settings.seed) if known else (unlabelled, unlabelled[:0])
    if len(roles.anomalies) and len(normals) < _ENOUGH:
        normals = np.union1d(normals, unlabelled)
    suspects = roles.anomalies
    if known and not len(suspects) and len(unlabelled):
        suspects = np.union1d(unlabelled, held_out)  # which are thus treated like any unknown normal
    normals, suspects = (
        _thinned(normals, chances if known else chances**2, rng),
        _thinned(suspects, chances, rng),
    )

    share = min(0.5, len(roles.dismissed) / (len(roles.dismissed) + _ENOUGH))
    groups = [Group(normals, share=1 - share), Group(roles.dismissed, share=share), Group(suspects, True)]
    dismissed = np.resize(roles.dismissed, round(len(normals) * share / (1 - share)))
    return Split(
        normals,
        tuple(group for group in groups if len(group.nodes)),
        anomalies=suspects if len(roles.anomalies) else roles.anomalies,
        dismissed=roles.dismissed,
        known_odds=known * len(normals) / max(len(unlabelled), 1),
        normal_sample=normals,
        reference=np.sort(np.concatenate([normals, dismissed])),
        suspects=suspects,
    )


def _thinned(edges: Nodes, chances: NDArray[np.float64], rng: np.random.Generator) -> Nodes:
    """As many as their chances add up to, within bounds."""
    count = min(len(edges), SAMPLE, max(_FEW, round(chances[edges].sum())))
    return np.sort(edges[np.argsort(rng.exponential(size=len(edges)) / chances[edges])[:count]])
