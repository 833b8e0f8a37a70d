"""The alerts of a saved model on a graph that may be new to it, and their report."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.budget import within_budget
from ocgnn_scale.decision.calibration import Cut
from ocgnn_scale.decision.drift import Drift
from ocgnn_scale.decision.groups import Groups, with_groups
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


@dataclass(frozen=True)
class Alerts:
    """The flags of a `scoring`: those above the `cut`, or the `top` highest, apart from the `known`."""

    scoring: Scoring | EdgeScoring
    cut: Cut
    drift: Drift
    known: Known
    top: int | None

    @cached_property
    def ungrouped(self) -> Columns:
        return within_budget(self.scoring.table(self.cut), self.scoring.nodes, self.top, self.known.left_out)

    @property
    def columns(self) -> Columns:
        """Those of the file of results. Only a one-class model has alerts to group."""
        return self._grouped[0] if self.scoring.model.settings.objective == "one-class" else self.ungrouped

    def write_report(self, path: Path) -> None:
        groups, scores = self._grouped[1], self._of_all_nodes("score", np.nan)
        threshold = math.inf if self.drift.threshold is None else self.drift.threshold
        notes = self.scoring.model.notes
        if self.top is not None:
            notes = [
                f"The budget is {self.top:,}, so the highest scores are flagged and no threshold is used."
            ]
            lowest = self.ungrouped["score"][self.ungrouped["flagged"]].min(initial=np.inf)
            threshold = float(np.nextafter(lowest, np.float32(-np.inf))) if len(groups) else math.inf
        explain = partial(self.scoring.explain, self.cut)
        findings = Findings(
            self.scoring.graph,
            scores,
            self._of_all_nodes("flagged", False),
            threshold,
            p_values=self._of_all_nodes("p_value", np.nan) if "p_value" in self.ungrouped else None,
            known=self.known,
            cards=choose_cards(groups, explain, cards=SCORING_CARDS, explained=2 * SCORING_CARDS),
            groups=len(groups),
            drift=self.drift,
            notes=notes,
        )
        write_report(path, findings)

    @cached_property
    def _grouped(self) -> tuple[Columns, Groups]:
        return with_groups(self.scoring.graph, self.ungrouped, self.scoring.nodes, self.known.suspected)

    def _of_all_nodes(self, name: str, fill: float) -> NDArray[Any]:
        values, nodes = self.ungrouped[name], self.scoring.nodes
        if nodes is None:
            return values
        column = np.full(self.scoring.graph.num_nodes, fill, values.dtype)
        column[nodes] = values
        return column
