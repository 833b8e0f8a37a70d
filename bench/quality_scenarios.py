"""What a detector is told in each quality benchmark."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.protocol import Nodes, Protocol, choose_protocol
from ocgnn_scale.evaluation import trials
from ocgnn_scale.graph import Graph, induced

KNOWN_ANOMALIES, CONTAMINATION = 10, 0.05


class Trial(NamedTuple):
    seen: Graph
    """The training graph. Scores always come from the whole one."""
    protocol: Protocol
    test: Nodes
    truth: NDArray[np.bool_]


def known_normals(graph: Graph, normal_class: str | None, seed: int) -> Trial:
    """The command's own rules: 15% of the normals are known, or a class is split 60/15/25."""
    return _trial(graph, choose_protocol(graph, normal_class=normal_class, seed=seed))


def no_labels(graph: Graph, normal_class: str | None, seed: int) -> Trial:
    return _trial(graph, choose_protocol(graph, normal_class=normal_class, reveal_labels=False, seed=seed))


def known_anomalies(graph: Graph, normal_class: str | None, seed: int) -> Trial:
    """Ten anomalies are known as well, or a third of them where they are few."""
    anomalies = _some_anomalies(graph, normal_class, KNOWN_ANOMALIES, seed)
    return _trial(graph, choose_protocol(graph, normal_class=normal_class, anomalies=anomalies, seed=seed))


def revealed(normals: float, anomalies: float, graph: Graph, normal_class: str | None, seed: int) -> Trial:
    """As `ocgnn-scale evaluate` reveals them, but by count never more than a third of the anomalies."""
    hidden = no_labels(graph, normal_class, seed).protocol
    return _trial(graph, trials.revealed(hidden, normals, min(anomalies, hidden.truth.sum() // 3), seed))


def anomalies_absent(graph: Graph, normal_class: str | None, seed: int) -> Trial:
    """The training graph has the normal nodes alone, known and unknown."""
    return _within(known_normals(graph, normal_class, seed), _is_normal(graph, normal_class))


def nothing_unlabelled(graph: Graph, normal_class: str | None, seed: int) -> Trial:
    """The training graph has the known normals alone."""
    trial = known_normals(graph, normal_class, seed)
    return _within(trial, np.isin(np.arange(graph.num_nodes), _known(trial)))


def high_degree(graph: Graph, normal_class: str | None, seed: int) -> Trial:
    """The known normals all come from the better connected half, and are at most three quarters of it."""
    normals = np.flatnonzero(_is_normal(graph, normal_class))
    half = normals[graph.degrees[normals] >= np.median(graph.degrees[normals])]
    count = min(len(_known(known_normals(graph, normal_class, seed))), 3 * len(half) // 4)
    return _given(graph, normal_class, np.random.default_rng(seed).choice(half, count, replace=False))


def contaminated(graph: Graph, normal_class: str | None, seed: int) -> Trial:
    """5% of the known normals are anomalies, which takes at most a third of the anomalies."""
    known = np.random.default_rng(seed).permutation(_known(known_normals(graph, normal_class, seed)))
    wrong = _some_anomalies(graph, normal_class, round(CONTAMINATION * len(known)), seed)
    return _given(graph, normal_class, np.concatenate([wrong, known[len(wrong) :]]))


LABELLED = {
    "30 cases": partial(revealed, 0, 30),
    "20 cases, 80 normals": partial(revealed, 80, 20),
    "40% of labels": partial(revealed, 0.4, 0.4),
}
SCENARIOS: dict[str, Callable[[Graph, str | None, int], Trial]] = {
    "known normals": known_normals,
    **LABELLED,
    "no labels": no_labels,
    "anomalies absent": anomalies_absent,
    "high degree": high_degree,
    "contaminated": contaminated,
    "nothing unlabelled": nothing_unlabelled,
    "known anomalies": known_anomalies,
}


def _trial(graph: Graph, protocol: Protocol) -> Trial:
    return Trial(graph, protocol, protocol.test, protocol.truth)


def _given(graph: Graph, normal_class: str | None, normals: Nodes) -> Trial:
    return _trial(graph, choose_protocol(graph, normals=normals, normal_class=normal_class))


def _within(trial: Trial, kept: NDArray[np.bool_]) -> Trial:
    protocol = Protocol(trial.protocol.rule, trial.protocol.roles.within(kept))
    return trial._replace(seen=induced(trial.seen, kept), protocol=protocol)


def _known(trial: Trial) -> Nodes:
    roles = trial.protocol.roles
    assert roles.normals is not None
    return np.union1d(roles.normals, roles.validation)


def _is_normal(graph: Graph, normal_class: str | None) -> NDArray[np.bool_]:
    return np.asarray(graph.y == int(normal_class or 0))


def _some_anomalies(graph: Graph, normal_class: str | None, count: int, seed: int) -> Nodes:
    assert graph.y is not None
    anomalies = np.flatnonzero(~_is_normal(graph, normal_class) & (graph.y >= 0))
    return np.random.default_rng(seed).choice(anomalies, min(count, len(anomalies) // 3), replace=False)
