"""Why a node scores as it does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.decision.activity import Story
from ocgnn_scale.decision.heads import Columns, Head
from ocgnn_scale.decision.partners import Names, Partners, Shared, mention
from ocgnn_scale.decision.usual import Reading, Usual
from ocgnn_scale.detectors.detector import Detector, LearnedDetector
from ocgnn_scale.engine import Chunk, Executor

LISTED = 5
"""Features and neighbours in an explanation, at most."""

_NAMED = 3  # values, and neighbours, in one sentence
_LIKE_CASES, _UNLIKE_NORMALS = "It resembles the confirmed cases", "It is unlike the known normals"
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
    """Sentences in the user's own units. First a partner that it shares with unusually many others, and what
    stands out in its timed edges. Then what the base detectors find unusual, the strongest first."""


class _Effects(NamedTuple):
    """How much each of a node's columns and neighbours raises one detector's value."""

    columns: Tensor
    neighbors: Tensor


class _Finding(NamedTuple):
    """A detector's reason, with the columns and the neighbours that raise its value most."""

    reason: str
    readings: list[Reading]
    partners: list[dict[str, Any]]


def explain(
    run: Executor,
    head: Head,
    node: int,
    results: Columns,
    names: Names,
    usual: Usual,
    stories: Sequence[Story],
) -> Explanation:
    """Share each detector's part of the score among whatever raises it, and add up.

    `run` is on the host, and `results` have this node's row alone. `stories` are of its timed edges.
    """
    labelled = [operator for operator in run.operators.values() if operator.labels]
    columns = [(operator, at) for operator in labelled for at in range(len(operator.labels))]
    labels = [operator.labels[at] for operator, at in columns]
    values = {operator.name: run.rows(operator.name, np.array([node])) for operator in labelled}
    deviations, row = torch.cat([row[0] for row in values.values()]), run.graph.rows(np.array([node]))[0]
    neighbors = Partners(run.graph, node, names)
    parts = dict(sorted(head.parts(run[head.name][node]).items(), key=lambda item: -item[1][0]))
    total = sum(part for part, _ in parts.values())

    def read(column: int) -> Reading:
        return usual.read(*columns[column], float(deviations[column]), row)

    blame, findings = torch.zeros(len(labels) + len(neighbors)), []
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
            reason = usual.sentence(detector.reason_at(run.at([node])))
            if reason == LearnedDetector.reason:
                reason = _LIKE_CASES if usual.signature.has_cases else _UNLIKE_NORMALS
            readings = [read(column) for column in _largest(effects.columns, 2 * _NAMED)]
            if not len(neighbors):  # then what is derived from them says nothing
                readings = [one for one in readings if one.is_plain] or readings
            partners = [neighbors.entry(at) for at in _largest(effects.neighbors, _NAMED)]
            findings.append(_Finding(reason, readings, partners))
    shared = neighbors.shared(dict(zip(labels, deviations.tolist(), strict=True)))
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
        reasons=_reasons(findings, stories, shared),
    )


def _reasons(findings: list[_Finding], stories: Sequence[Story], shared: list[Shared]) -> list[str]:
    """Nothing is said twice, and no value is named that many nodes have."""
    told = {side for story in stories for side in story.sides}
    # Beside a story, a partner that many share is more likely a branch's terminal than a reason.
    shared = [one for one in shared if one.side not in told and not (one.is_popular and stories)]
    facts = [*(one.text for one in shared), *(story.text for story in stories)]
    told |= {one.side for one in shared}
    named: set[str] = set()
    said = " ".join(finding.reason for finding in findings)
    listed: dict[str, list[str]] = {}
    mentioned: dict[str, list[str]] = {}
    for reason, readings, partners in findings:
        useful = [one for one in readings if one.side not in told and (one.is_plain or not facts)]
        fresh = dict.fromkeys(
            one.text for one in sorted(useful, key=lambda one: not one.is_plain) if one.text
        )
        texts = [text for text in fresh if text not in named and text.split(" (typical")[0] not in said]
        texts = texts[: _NAMED - bool(facts) - len(listed.setdefault(reason, []))]
        listed[reason] += texts
        named.update(texts)
        mentioned[reason] = mentioned.get(reason) or list(map(mention, partners))
    sentences = []
    for reason, texts in listed.items():
        # Beside facts, a detector's remark is worth a line only for the values that it adds.
        if (others := mentioned[reason]) and not facts:
            texts.append(f"neighbour{'s' * (len(others) > 1)} {', '.join(others)}")
        is_new = texts or not any(one.readings or one.partners for one in findings if one.reason == reason)
        if is_new or not facts or reason == _LIKE_CASES:
            sentences.append(f"{reason}: {'; '.join(texts)}" if texts else reason)
    return facts + sentences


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
