"""Extremely randomised trees on [x, Ax, A²x], grown by scikit-learn and kept as tensors."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.detectors.detector import Drivers, LearnedDetector
from ocgnn_scale.detectors.discriminant import LinearDiscriminant
from ocgnn_scale.engine import Chunk, Executor, Nodes, Split, sample
from ocgnn_scale.engine.split import FOLDS, fold_of
from ocgnn_scale.features.neighbors import TwoHops
from ocgnn_scale.features.ranks import ROUNDING, quantile_cuts, ranks_among, tail_cuts

Array = NDArray[Any]

_DEPTH = 8
_ROWS = 1_000  # of each side in a tree, at most
_NEGATIVES = 8  # in a tree, for each distinct positive
_LEAF = 0.007  # the least share of a tree's rows in a leaf, where the positives are confirmed cases
_NOISY_LEAF = 0.02  # and where they are unlabelled nodes, most of which are normal
_CANDIDATES = 128  # columns tried at each split
_CUTS = 255  # of each column, among which a split is drawn
_POOL = 8_000  # of each side, from which the trees draw their rows
_NORMALS_PRIOR, _ENOUGH_NORMALS = 1.5, 500
_LARGE, _SEPARATED = 200_000, 0.8  # nodes, and an AUROC
_STREAM = 3


class Forest(LearnedDetector):
    """The mean share of positives in the leaves that a node reaches, with both sides weighted equally.

    Unlike a linear discriminant, it finds a spike or a band in one column. Tree t never sees fold t mod 4.
    """

    name, keep, prior, case_prior, costly = "forest", False, 0.1, 2.0, True
    num_trees = 96  # a multiple of the folds
    columns: Tensor  # int32 [trees, 2^depth − 1], laid out as `kernels.average_trees` says
    thresholds: Tensor
    values: Tensor  # [trees, 2^(depth + 1) − 1] the share of positives at each node; the leaves come last

    def __init__(self, source: str, width: int, tails: bool = False) -> None:
        super().__init__()
        self.inputs, self.width, self.tails = TwoHops(source), 3 * width, tails
        self.reads = (self.inputs.name,)

    def prior_weight(self, split: Split) -> float:
        """Set against enough known normals, trees find anomalies that are too few to give any evidence.

        That ends as half of the graph becomes known: the rest then shows little, and is learned by heart.
        """
        normals = min(1, len(split.train) / _ENOUGH_NORMALS) if split.known_odds else 0
        return super().prior_weight(split) + _NORMALS_PRIOR * normals * max(0, 1 - split.known_odds)

    def fit(self, run: Executor) -> None:
        split, rng = run.split, np.random.default_rng([run.settings.seed, _STREAM])
        if not len(split.suspects) or self._is_needless(run):
            self.columns, self.thresholds = torch.zeros(FOLDS, 1, dtype=torch.int32), torch.zeros(FOLDS, 1)
            self.values = torch.zeros(FOLDS, 3)
            return
        sides = [sample(nodes, rng, _POOL) for nodes in (split.reference, split.suspects)]
        nodes, places = np.unique(np.concatenate(sides), return_inverse=True)
        rows = self.inputs.at(run, nodes)
        # Splits that are drawn among ranks are indifferent to heavy tails.
        cuts = tail_cuts(rows, _CUTS) if self.tails else quantile_cuts(rows, _CUTS)
        ranks = ranks_among(cuts, rows).numpy()
        negatives, positives = np.split(places, [len(sides[0])])
        confirmed = np.isin(sides[1], split.anomalies).mean()
        leaf, folds = _NOISY_LEAF + confirmed * (_LEAF - _NOISY_LEAF), fold_of(nodes)

        def grow(number: int) -> tuple[Array, Array, Array]:
            rng = np.random.default_rng([run.settings.seed, _STREAM, number])
            low, high = (side[folds[side] != number % FOLDS] for side in (negatives, positives))
            return _as_arrays(_grow(ranks, low, high, leaf, rng), cuts.numpy())

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            trees = list(threads.map(grow, range(self.num_trees)))
        self.columns, self.thresholds, self.values = (
            torch.from_numpy(np.stack(part)) for part in zip(*trees, strict=True)
        )

    def forward(self, chunk: Chunk) -> Tensor:
        return kernels.average_trees(chunk[self.inputs.name], *self._trees(slice(None)))

    def held_out_values(self, run: Executor, nodes: Nodes) -> Tensor:
        if not self.values.any():
            return torch.zeros(len(nodes))
        rows, folds = self.inputs.at(run, nodes).to(run.device), torch.from_numpy(fold_of(nodes))
        values = torch.zeros(len(nodes))
        with run.computing():
            for fold in range(FOLDS):
                trees = self._trees(slice(fold, None, FOLDS))
                values[folds == fold] = kernels.average_trees(rows[folds == fold], *trees).cpu()
        return values

    def contributions(self, row: Tensor) -> tuple[Tensor, Tensor]:
        """How far the splits on each column moved the value of one row of [x, Ax, A²x] (Saabas's method).

        That adds up to the value less that of the roots. The second result has the sign of the side taken.
        """
        moved, signed = torch.zeros(2, len(row))
        places = torch.zeros(len(self.values), 1, dtype=torch.int64)
        for _ in range(self.columns.shape[1].bit_length()):
            columns = self.columns.gather(1, places).long()
            higher = row[columns] > self.thresholds.gather(1, places)
            children = 2 * places + 1 + higher
            change = (self.values.gather(1, children) - self.values.gather(1, places)) / len(self.values)
            moved.index_add_(0, columns[:, 0], change[:, 0])
            signed.index_add_(0, columns[:, 0], torch.where(higher, change, -change)[:, 0])
            places = children
        return moved, signed

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        """A mean's contribution is shared among the neighbours that draw it to the side that counted."""
        source = self.inputs.source
        own = chunk[source]
        with torch.no_grad():
            around, x = chunk.run.at(neighbors.numpy()), own[0]
            messages = torch.cat([around[source], around.mean_of(chunk.run[source])], 1)
            weights = _edge_shares(chunk)
            means = weights @ messages
            moved, signed = self.contributions(torch.cat([x, means]))
            pull = weights[:, None] * (((messages - means) * signed[len(x) :].sign()).relu() + ROUNDING)
            by_neighbor = (pull / pull.sum(0)) @ moved[len(x) :]
            slope = moved[: len(x)] * x / (x.square() + ROUNDING**2)  # so that slope · x is the contribution
        return Drivers(own @ slope, by_neighbor)

    def _is_needless(self, run: Executor) -> bool:
        """On a large graph trees are dear. They add nothing where there are no cases, and the discriminant
        already sets most unlabelled nodes apart from the known normals."""
        if run.graph.num_nodes <= _LARGE or len(run.split.anomalies):
            return False
        discriminant = run.operators.get(LinearDiscriminant.name)
        return isinstance(discriminant, LinearDiscriminant) and discriminant.separation > _SEPARATED

    def _trees(self, chosen: slice) -> tuple[Tensor, Tensor, Tensor]:
        return self.columns[chosen], self.thresholds[chosen], self.values[chosen, self.columns.shape[1] :]

    def _load_from_state_dict(self, *arguments: Any, **named: Any) -> None:
        super()._load_from_state_dict(*arguments, **named)
        if next(self.buffers(), None) is not None:
            saved = dict(self.named_buffers())
            columns, values = saved["columns"], saved["values"]
            kernels.check_trees(columns, saved["thresholds"], values[:, columns.shape[1] :], self.width)


def _edge_shares(chunk: Chunk) -> Tensor:
    """[degree] each neighbour's weight in the mean at the chunk's one node."""
    neighbors = chunk.neighbors
    places = neighbors.entries()[1]
    weights = torch.ones(len(places)) if neighbors.weight is None else neighbors.weight[places]
    return weights / weights.sum()


def _grow(ranks: Array, negatives: Nodes, positives: Nodes, leaf: float, rng: np.random.Generator) -> Any:
    """One of scikit-learn's trees on a sample of these rows, or None where a side is empty."""
    from sklearn.tree import ExtraTreeRegressor

    if not len(negatives) or not len(positives):
        return None
    high, high_counts = np.unique(sample(positives, rng, _ROWS), return_counts=True)
    low, low_counts = np.unique(
        sample(negatives, rng, min(_ROWS, _NEGATIVES * len(high))), return_counts=True
    )
    rows = np.concatenate([low, high])
    tree = ExtraTreeRegressor(
        max_depth=_DEPTH,
        min_samples_leaf=max(2, round(leaf * len(rows))),
        max_features=min(_CANDIDATES, ranks.shape[1]),
        random_state=rng.integers(2**31),
    )
    weights = np.concatenate([low_counts / low_counts.sum(), high_counts / high_counts.sum()])
    return tree.fit(ranks[rows], np.arange(len(rows)) >= len(low), weights).tree_


def _as_arrays(tree: Any, cuts: Array) -> tuple[Array, Array, Array]:
    """The columns, thresholds and values of the complete tree, in which an early leaf is repeated."""
    inner = 2**_DEPTH - 1
    if tree is None:
        return np.zeros(inner, np.int32), np.zeros(inner, np.float32), np.full(2 * inner + 1, 0.5, np.float32)
    is_leaf = tree.children_left < 0
    children = np.where(is_leaf, np.arange(tree.node_count), [tree.children_left, tree.children_right]).T
    levels = [np.zeros(1, np.int64)]
    for _ in range(_DEPTH):
        levels.append(children[levels[-1]].reshape(-1))
    nodes = np.concatenate(levels)
    columns, ranks = (
        np.maximum(part[nodes[:inner]], 0).astype(np.int32) for part in (tree.feature, tree.threshold)
    )
    return columns, cuts[columns, ranks], tree.value[nodes, 0, 0].astype(np.float32)
