"""What a finished run writes."""

from pathlib import Path
from typing import Any

import numpy as np

from ocgnn_scale.datasets.protocol import Protocol
from ocgnn_scale.evaluation.metrics import flag_metrics, ranking_metrics
from ocgnn_scale.fitting import Fit, Stopwatch
from ocgnn_scale.report.findings import MAP_NODES, TOP_NODES, Findings, Suspect
from ocgnn_scale.report.page import write_report
from ocgnn_scale.report.results import write_scores
from ocgnn_scale.storage.modelfile import METRICS, save_model
from ocgnn_scale.storage.run_folder import REPORT, SCORES
from ocgnn_scale.system.files import write_json


def write_results(
    folder: Path, title: str, found: Fit, protocol: Protocol, clock: Stopwatch
) -> dict[str, Any]:
    """Fill the folder, and return the metrics."""
    with clock.phase("write"):
        quality = _quality(found, protocol)
        findings = _findings(title, found, protocol, quality)
        save_model(found.model, folder)
        write_scores(folder / SCORES, found.run.graph, found.columns)
        write_report(folder / REPORT, findings)
    graph = found.run.graph
    metrics = quality | {
        "rule": protocol.rule,
        "known": protocol.roles.counts(),
        "out_of_fold": protocol.out_of_fold,
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "test_nodes": len(protocol.test),
        "flagged": int(found.columns["flagged"].sum()),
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


def _findings(title: str, found: Fit, protocol: Protocol, quality: dict[str, Any]) -> Findings:
    model, history, scores = found.model, found.history, found.columns["score"]
    cut = np.partition(scores, -min(TOP_NODES, len(scores)))[-min(TOP_NODES, len(scores))]
    top = np.flatnonzero(scores >= cut)
    top = top[np.argsort(-scores[top], kind="stable")[:TOP_NODES]]
    sample = np.random.default_rng(0).choice(
        len(scores), min(MAP_NODES - TOP_NODES, len(scores)), replace=False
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
        normals=protocol.roles.normals,
        suspects=_suspects(found, top.tolist()),
        history=curves,  # type: ignore[arg-type]
        test_flagged=found.tested["flagged"],
        test_scores=found.tested["score"] if evaluated else None,
        test_labels=protocol.truth if evaluated else None,
        metrics={name: quality[name] for name in ("auroc", "average_precision") if evaluated},
        map_nodes=map_nodes,
        embeddings=model.network.sampled_embeddings(found.run, map_nodes).numpy(),
        notes=[*protocol.describe(), *model.notes],
        settings=model.settings.values(),
    )


def _suspects(found: Fit, nodes: list[int]) -> list[Suspect]:
    if found.model.settings.objective != "one-class":
        return list(map(Suspect, nodes))
    explained = found.model.explain(found.run, nodes, found.run.graph.names)
    return [Suspect(node, why.reasons, why.views) for node, why in zip(nodes, explained, strict=True)]
