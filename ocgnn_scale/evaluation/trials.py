"""What each run of an evaluation is told, and which nodes it is tested on."""

from dataclasses import replace
from typing import Any

import numpy as np

from ocgnn_scale.datasets.protocol import Nodes, Protocol, Roles
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph

FOLDS = 5

_STREAM = 1 << 21


def revealed(protocol: Protocol, normals: float, anomalies: float, seed: int) -> Protocol:
    """Move some test nodes to training, with their labels. An amount below 1 is a share, and else a count."""
    rng, truth = np.random.default_rng([seed, _STREAM]), protocol.truth.astype(bool)
    more_normals = _draw(protocol.test[~truth], normals, "normals", rng)
    more_cases = _draw(protocol.test[truth], anomalies, "anomalies", rng)
    roles = replace(protocol.roles, anomalies=np.union1d(protocol.roles.anomalies, more_cases))
    if len(more_normals):
        listed = more_normals if roles.normals is None else roles.normals
        roles = replace(roles, normals=np.union1d(listed, more_normals))
    kept = ~np.isin(protocol.test, roles.known)
    rule = "each seed reveals other labelled nodes, and tests on the rest"
    return Protocol(rule, roles, protocol.test[kept], truth[kept])


def cross_validated(graph: Graph, roles: Roles, run: int, seed: int) -> Protocol:
    """Hide a fifth of the cases and of the normals, and test on those. Five runs hide each node once.

    Where no node is known to be normal, the hidden cases are ranked against the unlabelled nodes.
    """
    if len(roles.anomalies) < FOLDS:
        raise InputError(
            f"an evaluation needs labels, or at least {FOLDS} confirmed cases, and there are "
            f"{len(roles.anomalies)}"
        )
    rng = np.random.default_rng([seed, _STREAM, run // FOLDS])
    cases = rng.permutation(roles.anomalies)[run % FOLDS :: FOLDS]
    rule = "each seed hides a fifth of the known nodes, and tests on them"
    if roles.normals is None or len(roles.normals) < FOLDS:
        others = np.setdiff1d(np.arange(graph.num_nodes), roles.known)
        rule += "; the unlabelled nodes count as normal, so precision is understated"
    else:
        others = rng.permutation(roles.normals)[run % FOLDS :: FOLDS]
    normals = None if roles.normals is None else np.setdiff1d(roles.normals, others)
    test = np.union1d(cases, others)
    roles = replace(roles, normals=normals, anomalies=np.setdiff1d(roles.anomalies, cases))
    return Protocol(rule, roles, test, np.isin(test, cases))


def _draw(nodes: Nodes, amount: Any, kind: str, rng: np.random.Generator) -> Nodes:
    if not 0 <= amount < np.inf or (amount > 1 and amount != int(amount)):
        raise InputError(f"known_{kind} is {amount!r}, but must be a share below 1 or a whole number")
    count = int(amount) if amount >= 1 else max(round(amount * len(nodes)), amount > 0)
    if count and count >= len(nodes):
        raise InputError(
            f"known_{kind} asks for {count:,} of the {len(nodes):,} labelled {kind}, which leaves none to "
            "test on; ask for fewer"
        )
    return rng.permutation(nodes)[:count]
