"""What each run of an evaluation of edges is told. No case that it learns from is later than a test edge."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.protocol import Protocol
from ocgnn_scale.edge_fitting import bounded_test, known_before, sample_edges, start_of_test
from ocgnn_scale.edge_model import EdgeModel
from ocgnn_scale.errors import InputError
from ocgnn_scale.evaluation import trials
from ocgnn_scale.evaluation.baselines import Baselines
from ocgnn_scale.graph.edge_graph import EdgeGraph, of_edges
from ocgnn_scale.graph.sets import among, union, without
from ocgnn_scale.graph.times import format_moment


def in_time(
    graph: EdgeGraph, protocol: Protocol, revealed: tuple[float, float] | None, seed: int
) -> Protocol:
    """`revealed` says how many normals and anomalies to reveal, of the labelled edges before the test."""
    roles, labelled = protocol.roles, protocol.test[: 0 if protocol.out_of_fold else None]
    cases = union(roles.anomalies, labelled[protocol.truth[: len(labelled)].astype(bool)])
    if len(labelled) and not len(roles.anomalies) and revealed is None:  # it learns from no case
        test = bounded_test(labelled)
        return Protocol(of_edges(protocol.rule), roles, test, among(test, cases))
    if len(cases) < trials.FOLDS:
        raise InputError(
            f"an evaluation needs labels, or at least {trials.FOLDS} confirmed cases, and there are "
            f"{len(cases)}"
        )
    start = start_of_test(graph, cases)
    told, moment = known_before(graph, roles, start), format_moment(start, graph.ranked.in_steps)
    rule = f"the test is of the edges from {moment} on, and training is told only of earlier ones"
    if revealed is not None:
        earlier = labelled[graph.times(labelled) < start]
        told = trials.revealed(Protocol(rule, told, earlier, among(earlier, cases)), *revealed, seed).roles
    judged = without(union(labelled, roles.known), roles.dismissed)
    if len(judged) == len(cases):
        judged = without(np.arange(graph.num_nodes), roles.dismissed)
        rule += "; the unlabelled edges count as normal, so precision is understated"
    test = bounded_test(judged[graph.times(judged) >= start])
    return Protocol(rule, told, test, among(test, cases))


def baseline_scores(
    model: EdgeModel, graph: EdgeGraph, protocol: Protocol, seed: int
) -> dict[str, NDArray[Any]]:
    """The baselines at the test edges. They get the model's columns, and the sample that it was fitted on."""
    sampled, roles = sample_edges(graph, protocol.roles, seed)
    further = without(protocol.test, sampled)
    positions = np.concatenate([sampled, further])
    order = positions.argsort()
    rows = model.describe(graph, positions)
    test = order[positions.searchsorted(protocol.test, sorter=order)]
    return Baselines(replace(rows, x=np.arcsinh(rows.x))).scores(roles, test, seed)
