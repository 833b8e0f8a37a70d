"""The report of a saved model on a graph that may be new to it."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.calibration import Cut
from ocgnn_scale.decision.drift import Drift
from ocgnn_scale.decision.groups import Groups
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.edge_scoring import EdgeScoring
from ocgnn_scale.errors import InputError
from ocgnn_scale.model import Model
from ocgnn_scale.report.findings import SCORING_CARDS, Findings, Known
from ocgnn_scale.report.page import write_report
from ocgnn_scale.report.results import check_output
from ocgnn_scale.report.selection import choose_cards
from ocgnn_scale.scoring import Scoring
from ocgnn_scale.storage.ownership import refuse_foreign


def check_report(path: Path, model: Model) -> None:
    """Refuse a report that cannot be written, before the work starts."""
    check_output(path, (".html",))
    refuse_foreign(path, "choose another name for the report")
    if model.settings.objective != "one-class":
        raise InputError(
            f"a report is of alerts, and a model for {model.settings.objective} flags nothing; leave it out"
        )


def write_alerts(
    path: Path,
    scoring: Scoring | EdgeScoring,
    cut: Cut,
    columns: Columns,
    groups: Groups,
    known: Known,
    drift: Drift,
    top: int | None,
) -> None:
    """`columns` are the results of the `scoring`. `top` is the budget, if one set the flags."""
    graph, nodes = scoring.graph, scoring.nodes

    def whole(name: str, fill: float) -> NDArray[Any]:
        if nodes is None:
            return columns[name]
        column = np.full(graph.num_nodes, fill, columns[name].dtype)
        column[nodes] = columns[name]
        return column

    scores = whole("score", np.nan)
    threshold = math.inf if drift.threshold is None else drift.threshold
    notes = (
        [*scoring.model.notes]
        if top is None
        else [f"The budget is {top:,} alerts, so no threshold was used."]
    )
    if top is not None and len(groups.alerts):
        threshold = float(np.nextafter(scores[groups.alerts[-1]], np.float32(-np.inf)))
    cards = choose_cards(
        groups, partial(scoring.explain, cut), cards=SCORING_CARDS, explained=2 * SCORING_CARDS
    )
    findings = Findings(
        graph,
        scores,
        whole("flagged", False),
        threshold,
        p_values=whole("p_value", np.nan) if "p_value" in columns else None,
        known=known,
        cards=cards,
        groups=len(groups),
        drift=drift,
        notes=notes,
    )
    write_report(path, findings)
