"""Comparing a new graph with the training graph, and setting the threshold again where it has drifted."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision import waves
from ocgnn_scale.decision.calibration import Calibrator, Conformal, Cut, percent
from ocgnn_scale.decision.columns import MovedColumn, column_values, last_date, moved_columns, remoteness
from ocgnn_scale.decision.reference import Probe, Reference
from ocgnn_scale.decision.units import Units
from ocgnn_scale.decision.wording import Calendar
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.graph.times import DAY

Floats = NDArray[np.float32]

_MISSED = 0.04  # the share of a wave that a new threshold may leave unflagged
_NAMED = 8  # columns, or categories of a column, that a sentence names


@dataclass(frozen=True)
class Drift:
    """How a graph differs from the training graph, and the threshold that its flags come from."""

    threshold: float | None
    saved_threshold: float | None
    set_on: Literal["training graph", "held-out normals", "alert budget"] = "training graph"
    wave: float = 0.0
    """The share of the nodes that have moved far from all the others. They set no threshold."""
    columns: list[MovedColumn] = field(default_factory=list)
    new_categories: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each column, how many rows hold each category that training never saw."""
    notes: list[str] = field(default_factory=list)
    """All of this in sentences. There are none where nothing has changed."""

    @property
    def moved(self) -> bool:
        """Whether ordinary nodes have moved, so that the threshold was set again."""
        return self.set_on != "training graph"


class Comparison:
    """The nodes of a `probe` against the `reference`. `scores` are those of `probe.nodes`."""

    def __init__(self, reference: Reference, graph: Graph, probe: Probe, scores: Floats) -> None:
        self.reference, self.graph, self.probe, self.scores = reference, graph, probe, scores
        self.sampled, self.held_out = (np.isin(probe.nodes, part) for part in (probe.sample, probe.held_out))
        self.has_columns = hasattr(reference, "quantiles") and bool(len(scores))
        self.values = column_values(graph, probe.nodes) if self.has_columns else scores[:, None][:, :0]
        self.in_wave = np.zeros(len(scores), bool)

    def decide(self, calibrator: Calibrator, signature: Signature, rate: float | None) -> tuple[Cut, Drift]:
        """How to flag the graph at a false-alarm rate, by default the model's own, and why."""
        cut = calibrator.cut(rate)
        drift = Drift(cut.threshold, cut.threshold)
        if len(self.scores) and cut.threshold is not None:
            cut, drift = self._threshold(cut.threshold, cut, drift, calibrator.rate_or_default(rate))
        columns = []
        if self.has_columns:
            old, ordinary = self.reference.quantiles.numpy(), self.values[self.sampled & ~self.in_wave]
            columns = moved_columns(old, ordinary, self.graph, signature, 0.1 if drift.moved else 0.25)
        categories = self.graph.new_categories
        units = Units(signature)
        notes = drift.notes + _changes([self._told(column, units) for column in columns], categories)
        return cut, replace(drift, columns=columns, new_categories=categories, notes=notes)

    def _told(self, column: MovedColumn, units: Units) -> str:
        """The model reads a node's date as its age, so a date that has not moved may be told of too."""
        medians = column.old_median, column.new_median
        old, new = map(_number, medians)
        if (
            column.name in units.ages
            and hasattr(self.reference, "last_date")
            and (last := last_date(self.graph))
        ):
            ends = float(self.reference.last_date), last
            moments = [end - DAY * age for end, age in zip(ends, medians, strict=True)]
            was, now = (Calendar(one, one, False).day(one, year=True) for one in moments)
            return f"{units.ages[column.name].name} from {was} to {now} ({old} and {new} days before the end)"
        return f"{units.in_words(column.name)} from {old} to {new}"

    def _threshold(self, saved: float, cut: Cut, drift: Drift, rate: float) -> tuple[Cut, Drift]:
        old, sample = self.probe.old_scores, self.scores[self.sampled]
        before, now = float((old > saved).mean()), float((sample > saved).mean())
        differs = waves.distance(*map(waves.quantiles, (old, sample))) > waves.chance_distance(len(sample))
        if not differs or 0.5 * min(before, rate) <= now <= 1.2 * max(before, rate):
            return cut, drift

        self.in_wave = self._wave()
        others, normals = (self.scores[kind & ~self.in_wave] for kind in (self.sampled, self.held_out))
        notes, shows = [], math.inf
        if self.in_wave.any():
            drift = replace(drift, wave=round(1 - len(others) / len(sample), 3))
            notes = [
                f"About {drift.wave:.0%} of the nodes stand apart from the rest, like a wave of anomalies."
            ]
            if (others > saved).mean() <= 2 * max(before, rate):
                return cut, replace(drift, notes=[*notes, "That is no drift, so the threshold stays."])
            # A wave raises its neighbours' scores too, and that must not hide it.
            shows = max(saved, float(np.quantile(self.scores[self.in_wave], _MISSED)))

        if rate * (len(normals) + 1) >= 1:
            rule, drift = Conformal(np.sort(normals)), replace(drift, set_on="held-out normals")
            how = f"to keep false alarms to {percent(rate)}, going by {len(normals):,} held-out normals"
        else:
            rule, drift = Conformal(np.sort(others)), replace(drift, set_on="alert budget")
            how = f"as an alert budget of {percent(rate)}, which promises no false-alarm rate"
        threshold = rule.threshold(max(rate, 1 / (len(rule.scores) + 1)))
        if shows < threshold:
            how = f"but low enough to flag the wave, so false alarms will exceed {percent(rate)}"
        notes.append(
            f"Ordinary nodes have moved since training: the saved threshold would flag "
            f"{percent(float((others > saved).mean()))} of them. It is set again, {how}."
        )
        cut = Cut(min(threshold, shows), rule if cut.normals else None)
        return cut, replace(drift, threshold=cut.threshold, notes=notes)

    def _wave(self) -> NDArray[np.bool_]:
        """The nodes of the largest wave in the scores or in any column, upwards or downwards."""
        old, values = waves.quantiles(self.probe.old_scores)[:, None], self.scores[:, None]
        if self.has_columns:
            columns, remote = self.reference.quantiles.numpy(), self.reference.remoteness.numpy()
            old = np.column_stack([old, remote, columns, -columns[::-1]])
            values = np.column_stack([values, remoteness(self.values, columns), self.values, -self.values])
        shares, valleys = waves.shares(old, values[self.sampled])
        for column in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]:
            members = values[:, column] > np.quantile(values[self.sampled, column], 1 - shares[column])
            # They must score high too, and the more so where they might be the tail of a wider spread.
            usual = np.quantile(self.scores[~members], 0.7 if valleys[column] else 0.85)
            if members.any() and np.median(self.scores[members]) > usual:
                return np.asarray(members)
        return self.in_wave


def _changes(medians: list[str], categories: dict[str, dict[str, int]]) -> list[str]:
    notes = [f"Medians that have moved since training: {_listed(medians)}."] * bool(medians)
    for column, counts in categories.items():
        named = [f"{category!r} ({count:,})" for category, count in counts.items()]
        notes.append(f"New categories in {column}: {_listed(named)}.")
    return notes


def _listed(entries: list[str]) -> str:
    return "; ".join(entries[:_NAMED]) + f"; and {len(entries) - _NAMED:,} more" * (len(entries) > _NAMED)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
