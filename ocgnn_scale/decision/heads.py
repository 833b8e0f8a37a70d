"""A head turns the columns of the network and the other detectors into each node's score."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.engine import Chunk, Executor, Nodes, Operator
from ocgnn_scale.features.peers import PeerTotal

Columns = dict[str, NDArray[Any]]
"""A table of results, with a row for each node."""


class Head(Operator):
    """The last operator of a model. Its other methods take rows of its column, on the host."""

    name = "scores"
    detectors: tuple[str, ...] = ()
    """The base detectors that its column has a term for, if it combines several."""

    def table(self, values: Tensor) -> Columns:
        """The column "score", and any others that this head adds to the results."""
        return {"score": values.numpy()}

    def out_of_fold(self, run: Executor, nodes: Nodes) -> Tensor:
        """Rows of its column as they would be had training not seen these nodes. Every rank takes part."""
        raise NotImplementedError

    def parts(self, row: Tensor) -> dict[str, tuple[float, bool]]:
        """What each detector adds at one node, and whether that is notable. Empty if it cannot explain."""
        return {}

    def describe(self) -> list[str]:
        """What the user should know about its fit."""
        return []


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


class UnlikePeers(Head):
    """Likewise on a typed graph, where a node's peers stand in for its neighbours."""

    reads = ("embeddings", PeerTotal.name)

    def __init__(self) -> None:
        super().__init__()
        self.peers = PeerTotal("embeddings")

    def forward(self, chunk: Chunk) -> Tensor:
        return 1 - torch.cosine_similarity(chunk["embeddings"], chunk[self.peers.name])
