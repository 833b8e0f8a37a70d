"""The head of the default preset, which combines the base detectors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.decision.calibration import DEFAULT_RATE
from ocgnn_scale.decision.heads import Columns, Head
from ocgnn_scale.decision.safeguard import Safeguard
from ocgnn_scale.decision.tail_scale import TailScale
from ocgnn_scale.decision.weighting import evidence, weigh
from ocgnn_scale.detectors.detector import Detector
from ocgnn_scale.engine import Chunk, Executor, Nodes
from ocgnn_scale.system.memory import allocate, row_chunks

_NOTABLE = math.log(5)  # a detector is worth a sentence where under a fifth of the normals reach its value
_NEGLIGIBLE = 0.01  # a costly detector with less weight gets none, and so needs no pass


class WeightedSum(Head):
    """score = Σ weight · −log tail probability, over the base detectors. Its column holds the terms.

    Scales and weights are fitted on held-out values, so no detector is judged on a node that it has seen.
    """

    deciles: Tensor
    levels: Tensor
    excess: Tensor
    knee: Tensor
    weights: Tensor

    def __init__(
        self, detectors: Sequence[Detector], safeguard: bool = False, heavy_tails: bool = False
    ) -> None:
        super().__init__()
        self.weighted = [detector.name for detector in detectors if detector.weighted]
        self.detectors = (*self.weighted, *(one.name for one in detectors if not one.weighted))
        self.safeguard = Safeguard(heavy_tails) if safeguard else None
        self._costly = [detector.name for detector in detectors if detector.costly]
        self._skipped: list[str] = []

    @property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for name in self.detectors if name not in self._skipped)

    def fit(self, run: Executor) -> None:
        split, detectors = run.split, self._detectors(run)
        values = self._held_out_values(run, split.compared)
        reference = values[:, np.flatnonzero(~np.isin(split.reference, split.dismissed))]
        scale = TailScale.fit(reference, torch.tensor([detector.knee for detector in detectors]))
        prior = torch.tensor([detector.prior_weight(split) for detector in detectors])
        promise = torch.tensor([detector.promise for detector in detectors])
        weights = weigh(prior, promise, evidence(values[self._judges(run)], split))
        weights = torch.maximum(weights, torch.tensor([one.least_weight(split) for one in detectors]))
        idle = (weights < _NEGLIGIBLE) | (values.amin(1) == values.amax(1))
        weights[idle & torch.tensor([detector.costly for detector in detectors])] = 0
        weights /= weights.sum()
        self.deciles, self.levels, self.excess, self.knee, self.weights = *scale, weights
        self._skip_unweighted()
        if self.safeguard is not None:
            fixed = torch.tensor([detector.safeguarded for detector in detectors])
            rate = run.settings.false_alarm_rate or DEFAULT_RATE
            taken = 0 if split.known_odds else len(split.anomalies) / run.graph.num_nodes  # of a budget
            self.safeguard.fit(reference, fixed, weights @ scale.apply(reference), rate, taken)

    def forward(self, chunk: Chunk) -> Tensor:
        values = [
            torch.zeros_like(chunk[self.reads[0]])
            if one.name in self._skipped
            else one.on_scale(chunk[one.name])
            for one in self._detectors(chunk.run)
        ]
        return self._column(self._terms(torch.stack(values)), chunk)

    def out_of_fold(self, run: Executor, nodes: Nodes) -> Tensor:
        """A detector that cannot be cross-fitted takes the tail probability of the one that judges it."""
        values = self._held_out_values(run, nodes).to(run.device)
        with run.computing():
            return self._column(self._terms(values, self._judges(run)), run.at(nodes))

    def table(self, values: Tensor) -> Columns:
        parts = list(row_chunks(len(values), 4 * len(self.detectors)))
        if len(parts) > 1:  # the columns of a large graph may have to spill
            columns = {name: allocate(len(values), np.float32) for name in self.table(values[:1])}
            for rows in parts:
                for name, found in self.table(values[rows]).items():
                    columns[name][rows] = found
            return columns
        terms = values.numpy().T
        score = sum(terms[1:], terms[0])  # term by term, so that it does not depend on the other rows
        total = np.maximum(score, 1e-30)
        shares = zip(self.detectors, terms, strict=True)
        return {"score": score} | {f"share_{name}": (term / total).round(4) for name, term in shares}

    def parts(self, row: Tensor) -> dict[str, tuple[float, bool]]:
        weights = dict(zip(self.weighted, self.weights.tolist(), strict=True))
        terms = zip(self.detectors, row.tolist(), strict=True)
        return {name: (term, term > _NOTABLE * weights.get(name, 0)) for name, term in terms}

    def describe(self) -> list[str]:
        weights = zip(self.weighted, self.weights.tolist(), strict=True)
        return [f"The base detectors weigh: {', '.join(f'{name} {weight:.2f}' for name, weight in weights)}."]

    def _terms(self, values: Tensor, order: list[int] | slice = slice(None)) -> Tensor:
        scale = TailScale(self.deciles, self.levels, self.excess, self.knee)
        terms = scale.apply(values)[order] * self.weights[:, None]
        return terms if self.safeguard is None else self.safeguard(values, terms)

    def _column(self, terms: Tensor, chunk: Chunk) -> Tensor:
        return torch.vstack([terms, *(chunk[name] for name in self.detectors[len(self.weighted) :])]).T

    def _held_out_values(self, run: Executor, nodes: Nodes) -> Tensor:
        distinct, places = np.unique(nodes, return_inverse=True)
        return torch.stack([one.held_out_values(run, distinct) for one in self._detectors(run)])[:, places]

    def _detectors(self, run: Any) -> list[Detector]:
        return [run.operators[name] for name in self.weighted]

    def _judges(self, run: Executor) -> list[int]:
        return [self.weighted.index(one.judged_by or one.name) for one in self._detectors(run)]

    def _skip_unweighted(self) -> None:
        self._skipped = [name for name in self._costly if not self.weights[self.weighted.index(name)]]

    def _load_from_state_dict(self, *arguments: Any, **named: Any) -> None:
        super()._load_from_state_dict(*arguments, **named)
        if hasattr(self, "weights"):
            self._skip_unweighted()
