"""A head turns the columns of the network and the other detectors into each node's score."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.decision.tail_scale import TailScale
from ocgnn_scale.detectors.detector import Detector
from ocgnn_scale.engine import Chunk, Executor, Operator

Columns = dict[str, NDArray[Any]]
"""A table of results, with a row for each node."""

_SIGNIFICANT = 3.0
_TOP = 0.03  # within this top share, rank matters little
_NOTABLE = math.log(5)  # a detector is worth a sentence where under a fifth of the normals reach its value


class Head(Operator):
    """The last operator of a model. Its other methods take rows of its column, on the host."""

    name = "scores"

    def table(self, values: Tensor) -> Columns:
        """The column "score", and any others that this head adds to the results."""
        return {"score": values.numpy()}

    def parts(self, row: Tensor) -> dict[str, tuple[float, bool]]:
        """What each detector adds at one node, and whether that is notable. Empty if it cannot explain."""
        return {}

    def describe(self) -> list[str]:
        """What the user should know about its fit."""
        return []


class WeightedSum(Head):
    """score = Σ weight · −log tail probability, over the base detectors. Its column holds the terms.

    weight ∝ prior + (z / 3)⁴

    Unknown anomalies are among the unlabelled nodes, so a good detector keeps the known normals out of their
    top. It also puts known anomalies at the top of the normals. z is the significance of both together.
    Chance gives z up to 2 or so, which adds little: the prior stands where anomalies are too few to show.
    Where they do show, the best detectors soon outweigh it.
    """

    deciles: Tensor
    levels: Tensor
    excess: Tensor
    knee: Tensor
    weights: Tensor

    def __init__(self, detectors: Sequence[Detector]) -> None:
        super().__init__()
        self.weighted = [detector.name for detector in detectors if detector.weighted]
        self.reads = (*self.weighted, *(detector.name for detector in detectors if not detector.weighted))

    def fit(self, run: Executor) -> None:
        split, detectors = run.split, self._detectors(run)
        values = [detector.reference_values(run) for detector in detectors]
        knees = torch.tensor([detector.knee for detector in detectors])
        count = len(split.reference)
        self.deciles, self.levels, self.excess, self.knee = TailScale.fit(
            torch.stack(values)[:, :count], knees
        )

        judged = torch.stack(
            [one.out_of_fold_values(found) for one, found in zip(detectors, values, strict=True)], 1
        )
        distinct, first = np.unique(split.suspects, return_index=True)
        known = np.isin(distinct, split.anomalies)
        z = significance(judged[:count], judged[count:][first[~known]], judged[count:][first[known]])
        prior = torch.tensor([detector.prior_weight(split) for detector in detectors])
        judge = torch.tensor([self.weighted.index(one.judged_by or one.name) for one in detectors])
        shares = (prior / ((judge[:, None] == judge) * prior).sum(1)).nan_to_num(
            1
        )  # of their judge's evidence
        weights = prior + shares * (z[judge] / _SIGNIFICANT) ** 4
        self.weights = weights / weights.sum()

    def forward(self, chunk: Chunk) -> Tensor:
        values = torch.stack(
            [detector.on_scale(chunk[detector.name]) for detector in self._detectors(chunk.run)]
        )
        terms = (
            TailScale(self.deciles, self.levels, self.excess, self.knee).apply(values) * self.weights[:, None]
        )
        return torch.vstack([terms, *(chunk[name] for name in self.reads[len(self.weighted) :])]).T

    def table(self, values: Tensor) -> Columns:
        terms = values.numpy().T
        score = sum(terms[1:], terms[0])  # term by term, so that it does not depend on the other rows
        total = np.maximum(score, 1e-30)
        shares = {
            f"share_{name}": (term / total).round(4) for name, term in zip(self.reads, terms, strict=True)
        }
        return {"score": score} | shares

    def parts(self, row: Tensor) -> dict[str, tuple[float, bool]]:
        weights = dict(zip(self.weighted, self.weights.tolist(), strict=True))
        terms = zip(self.reads, row.tolist(), strict=True)
        return {name: (term, term > _NOTABLE * weights.get(name, 0)) for name, term in terms}

    def describe(self) -> list[str]:
        weights = zip(self.weighted, self.weights.tolist(), strict=True)
        return [f"The base detectors weigh: {', '.join(f'{name} {weight:.2f}' for name, weight in weights)}."]

    def _detectors(self, run: Any) -> list[Detector]:
        return [run.operators[name] for name in self.weighted]


def significance(normal: Tensor, unlabelled: Tensor, anomalous: Tensor) -> Tensor:
    """[D] the z of `WeightedSum`, from the values [·, D] of three kinds of node."""
    return _depth(normal, unlabelled).clamp(min=0).hypot(_depth(anomalous, normal).clamp(max=0))


def _depth(rows: Tensor, among: Tensor) -> Tensor:
    """[D] the mean log of the share of `among` that lies above each row, in standard errors from chance."""
    if not len(rows) or not len(among):
        return torch.zeros(rows.shape[1])
    ordered, values = among.T.contiguous().sort().values, rows.T.contiguous()
    below = sum(torch.searchsorted(ordered, values, right=right) for right in (False, True))  # ties halve
    found = torch.log(_TOP + 1 - torch.as_tensor(below) / (2 * len(among))).mean(1)
    chance = (_TOP + torch.linspace(0, 1, 1001)).log()
    return (found - chance.mean()) / (chance.std() * math.sqrt(1 / len(rows) + 1 / len(among)))


class OutsideSphere(Head):
    """score = d − r², as in the paper."""

    reads = ("sphere",)
    radius2: Tensor

    def fit(self, run: Any) -> None:
        self.radius2 = run.operators["sphere"].radius().to("cpu", copy=True)

    def forward(self, chunk: Chunk) -> Tensor:
        return chunk["sphere"] - self.radius2

    def parts(self, row: Tensor) -> dict[str, tuple[float, bool]]:
        return {"sphere": (float(row) + float(self.radius2), float(row) > 0)}


class MostLikelyClass(Head):
    """score = 1 − the probability of the predicted class, which is in the column "class"."""

    reads = ("embeddings",)

    def __init__(self, classes: Sequence[int]) -> None:
        super().__init__()
        self.classes = np.array(classes, np.int64)

    def forward(self, chunk: Chunk) -> Tensor:
        probability, place = chunk["embeddings"].softmax(1).max(1)
        return torch.stack([1 - probability, place], 1)

    def table(self, values: Tensor) -> Columns:
        return {"score": values[:, 0].numpy(), "class": self.classes[values[:, 1].long().numpy()]}


class UnlikeNeighbors(Head):
    """score = 1 − cos(embedding, the neighbours' mean embedding)."""

    reads = gathers = ("embeddings",)

    def forward(self, chunk: Chunk) -> Tensor:
        return 1 - torch.cosine_similarity(chunk["embeddings"], chunk.mean("embeddings"))
