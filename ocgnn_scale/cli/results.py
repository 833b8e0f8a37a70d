"""What a finished run writes."""

from pathlib import Path
from typing import Any

import numpy as np

from ocgnn_scale.datasets.protocol import Protocol
from ocgnn_scale.decision.activity import stories_of
from ocgnn_scale.decision.budget import highest
from ocgnn_scale.decision.explanation import Explanation
from ocgnn_scale.decision.groups import Groups, with_groups
from ocgnn_scale.engine import Nodes
from ocgnn_scale.evaluation.metrics import flag_metrics, ranking_metrics
from ocgnn_scale.fitting import Fit, Stopwatch
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.report.findings import MAP_NODES, TRAINING_CARDS, Card, Findings, Known
from ocgnn_scale.report.page import write_report
from ocgnn_scale.report.results import write_scores
from ocgnn_scale.report.selection import choose_cards
from ocgnn_scale.storage.modelfile import METRICS, save_model
from ocgnn_scale.storage.run_folder import REPORT, SCORES
from ocgnn_scale.system.files import write_json


def write_results(
    folder: Path, title: str, found: Fit, protocol: Protocol, clock: Stopwatch
) -> dict[str, Any]:
    """Fill the folder, and return the metrics."""
    with clock.phase("write"):
        quality = _quality(found, protocol)
        grouped, groups = with_groups(found.run.graph, found.columns)
        findings = _findings(title, found, protocol, quality, groups)
        flags = found.model.settings.objective == "one-class"
        save_model(found.model, folder)
        write_scores(folder / SCORES, found.run.graph, grouped if flags else found.columns)
        write_report(folder / REPORT, findings)
    graph = found.run.graph
    ranks_edges = isinstance(graph, EdgeGraph)
    metrics = quality | {
        "rule": protocol.rule,
        "known": protocol.roles.counts(),
        "out_of_fold": protocol.out_of_fold,
        "nodes": graph.num_nodes,
        "edges": graph.num_nodes if ranks_edges else graph.num_edges,
        "ranked": "edges" if ranks_edges else "nodes",
        "test_nodes": len(protocol.test),
        "flagged": int(found.columns["flagged"].sum()),
        "groups": len(groups),
        "threshold": found.model.calibrator.threshold(),
        "notes": [*protocol.describe(), *found.model.notes],
        "steps": found.history.steps,
        "loss": found.history.loss[-1],
        "sampled_edges": found.history.sampled_edges,
        "outside_share": None,
        **found.model.network.metrics(),
        "resumed_from_step": found.resumed_from_step,
        "ranks": found.run.ranks.size,
        "seeds_per_second": found.seeds / clock["train"],
        "seconds": clock,
    }
    write_json(folder / METRICS, metrics)
    return metrics


def _quality(found: Fit, protocol: Protocol) -> dict[str, Any]:
    """The only place where the labels kept for evaluation are read."""
    tested, truth = found.tested, protocol.truth
    if "class" not in tested:
        return ranking_metrics(tested["score"], truth) | flag_metrics(tested["flagged"], truth)
    right = tested["class"] == truth
    return {"auroc": None, "average_precision": None, "accuracy": float(right.mean()) if len(right) else None}


def _findings(
    title: str, found: Fit, protocol: Protocol, quality: dict[str, Any], groups: Groups
) -> Findings:
    model, history, scores = found.model, found.history, found.columns["score"]
    cards, roles = _cards(found, groups), protocol.roles
    top = [card.suspects[0].node for card in cards]
    sample = np.random.default_rng(0).choice(
        len(scores), min(MAP_NODES - TRAINING_CARDS, len(scores)), replace=False
    )
    map_nodes = np.union1d(top, sample)
    evaluated, threshold = quality["auroc"] is not None, model.calibrator.threshold()
    curves = {"step": range(1, history.steps + 1), "loss": history.loss, "radius": np.sqrt(history.radius2)}
    return Findings(
        found.run.graph,
        scores,
        found.columns["flagged"],
        float(scores.max()) if threshold is None else threshold,
        title,
        p_values=found.columns.get("p_value"),
        known=Known(roles.normals, roles.anomalies, roles.dismissed),
        cards=cards,
        groups=len(groups),
        history=curves,  # type: ignore[arg-type]
        test_flagged=found.tested["flagged"],
        test_scores=found.tested["score"] if evaluated else None,
        test_labels=protocol.truth if evaluated else None,
        metrics={name: quality[name] for name in ("auroc", "average_precision") if evaluated},
        map_nodes=map_nodes,
        embeddings=model.sampled_embeddings(found.run, map_nodes).numpy(),
        notes=[*protocol.describe(), *model.notes],
        settings=model.settings.values(),
    )


def _cards(found: Fit, groups: Groups) -> list[Card]:
    """Where the flagged form few groups, the highest other scores fill the page."""
    model, graph, flagged = found.model, found.run.graph, found.columns["flagged"]

    def explain(nodes: Nodes) -> list[Explanation]:
        return model.explain(found.run, nodes.tolist(), graph.names, stories=stories_of(graph, nodes))

    spare = []
    if len(groups) < TRAINING_CARDS:
        spare = highest(found.columns["score"], TRAINING_CARDS, ~flagged).tolist()
    # Without times a group's members have much the same reasons, so its first speaks for it.
    explained = TRAINING_CARDS * (3 if graph.events else 1) * (model.settings.objective == "one-class")
    return choose_cards(groups, explain, cards=TRAINING_CARDS, explained=explained, spare=spare)
