"""Why a node scores as it does."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.decision.heads import Columns, Head
from ocgnn_scale.decision.partners import Names, Partners
from ocgnn_scale.detectors.detector import Detector
from ocgnn_scale.engine import Chunk, Executor

LISTED = 5
"""Features and neighbours in an explanation, at most."""

_MINOR = 0.15  # a detector with less than this share of the score is not worth a sentence
_NEGLIGIBLE = 0.005  # and with less than this, not worth tracing


@dataclass(frozen=True)
class Explanation:
    """A contribution is the part of the score that is put down to a feature or a neighbour."""

    node: Any
    score: float
    flagged: bool
    p_value: float | None
    views: dict[str, float]
    """What each base detector adds, the largest first."""
    features: list[dict[str, Any]]
    """The "name", "deviation" from the usual and "contribution" of those that add most."""
    neighbors: list[dict[str, Any]]
    """The "node" and "contribution" of those that add most; on a typed graph, their "type" and "relation"."""
    reasons: list[str]
    """A sentence for each base detector that finds the node unusual, the strongest first. Then one for each
    relation in which it shares a partner with unusually many others."""


class _Effects(NamedTuple):
    """How much each of a node's columns and neighbours raises one detector's value."""

    columns: Tensor
    neighbors: Tensor


def explain(run: Executor, head: Head, node: int, results: Columns, names: Names) -> Explanation:
    """Share each detector's part of the score among whatever raises it, and add up.

    `run` is on the host, and `results` have this node's row alone.
    """
    labelled = [operator for operator in run.operators.values() if operator.labels]
    labels = [label for operator in labelled for label in operator.labels]
    values = {operator.name: run.rows(operator.name, np.array([node])) for operator in labelled}
    deviations = torch.cat([row[0] for row in values.values()])
    neighbors = Partners(run.graph, node, names)
    parts = dict(sorted(head.parts(run[head.name][node]).items(), key=lambda item: -item[1][0]))
    total = sum(part for part, _ in parts.values())

    blame, reasons = torch.zeros(len(labels) + len(neighbors)), []
    derived = _derived(run, values.keys())
    for name, (part, notable) in parts.items():
        detector = run.operators[name]
        if part <= _NEGLIGIBLE * total or not isinstance(detector, Detector):
            continue
        chunk = run.at([node])  # it computes its columns afresh from `values`, so that autograd can follow
        chunk.known, chunk.afresh = {name: row.requires_grad_() for name, row in values.items()}, derived
        effects = _effects(detector, chunk, values, neighbors)
        raised = torch.cat(effects).nan_to_num().clamp(min=0)
        blame += part * raised / raised.sum().clamp(min=1e-30)
        if notable and part > _MINOR * total:
            listed = [f"{labels[j]} ({deviations[j]:+.1f})" for j in _largest(effects.columns, 3)]
            if others := _largest(effects.neighbors, 3):
                listed.append(neighbors.phrase(others))
            reason = detector.reason_at(run.at([node]))
            reasons.append(f"{reason}: {', '.join(listed)}" if listed else reason)
    own, around = blame.split([len(labels), len(neighbors)])
    return Explanation(
        node=names([node]).tolist()[0],
        score=float(results["score"][0]),
        flagged=bool(results["flagged"][0]),
        p_value=float(results["p_value"][0]) if "p_value" in results else None,
        views={name: part for name, (part, _) in parts.items()},
        features=[
            {"name": labels[j], "deviation": float(deviations[j]), "contribution": float(own[j])}
            for j in _largest(own, LISTED)
        ],
        neighbors=[neighbors.entry(i) | {"contribution": float(around[i])} for i in _largest(around, LISTED)],
        reasons=reasons + neighbors.shared(dict(zip(labels, deviations.tolist(), strict=True))),
    )


def _derived(run: Executor, sources: Iterable[str]) -> set[str]:
    """The columns that are computed row by row from the `sources`."""
    found = set(sources)
    by_rows = [operator for operator in run.operators.values() if not (operator.hops or operator.whole_graph)]
    while more := {operator.name for operator in by_rows if found.intersection(operator.reads)} - found:
        found |= more
    return found


def _effects(detector: Detector, chunk: Chunk, leaves: dict[str, Tensor], neighbors: Partners) -> _Effects:
    """A column's effect is the gradient there times its deviation: a first-order guide."""
    with chunk.run.computing(), torch.enable_grad():
        own, by_neighbor, related = detector.drivers(chunk, neighbors.own)
        rows = list(leaves.values())
        if own is None or not own.requires_grad:
            gradients = tuple(map(torch.zeros_like, rows))
        else:
            gradients = torch.autograd.grad(own.sum(), rows, materialize_grads=True)
    columns = torch.cat(gradients, 1)[0] * torch.cat(rows, 1)[0].detach()
    return _Effects(columns, neighbors.effects(by_neighbor, related))


def _largest(values: Tensor, count: int) -> list[int]:
    """Places of up to `count` positive values, the largest first, down to a tenth of the largest."""
    top = values.topk(min(count, len(values)))
    places: list[int] = top.indices[top.values > top.values[:1].clamp(min=0) / 10].tolist()
    return places
