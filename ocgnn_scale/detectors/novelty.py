"""Whether a node lies in a region of the graph whose features are rare among the normal nodes."""

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector, Drivers
from ocgnn_scale.detectors.mahalanobis import left_out
from ocgnn_scale.engine import Chunk, Executor, Nodes, Split
from ocgnn_scale.engine.split import SAMPLE

_LARGEST_PRIOR = 4.0


class Novelty(Detector):
    """The Mahalanobis distance over the features' norm, averaged twice over each node and its neighbours.

    A kind of node that training never saw is only a little rare one node at a time, but its members link to
    each other, and the average brings that out. It reads the `Gaussian` of the Mahalanobis detector.
    """

    name, reads, hops = "novelty", ("gaussian",), 2
    reason = "Its surroundings are of a kind rare among the normals"

    def __init__(self, safeguarded: bool = True) -> None:
        super().__init__()
        self.safeguarded = safeguarded

    def prior_weight(self, split: Split) -> float:
        """The more of a graph is known to be normal, the likelier its anomalies are yet to come."""
        return min(split.known_odds, _LARGEST_PRIOR)

    def forward(self, chunk: Chunk) -> Tensor:
        return _rarity(*chunk["gaussian"].T)

    def update(self, values: Tensor, mean: Tensor, chunk: Chunk) -> Tensor:
        return torch.lerp(mean, values, 1 / (chunk["degree"] + 1))

    def held_out_values(self, run: Executor, nodes: Nodes) -> Tensor:
        """With each fitted node's distance as it would be if that node were left out."""
        if len(run.split.normal_sample) == SAMPLE:  # among so many, one changes too little to repay a pass
            return super().held_out_values(run, nodes)
        gaussian, fitted_on = run["gaussian"], run.at(run.split.normal_sample)
        distance, *others = fitted_on["gaussian"].T
        rarity = _rarity(*gaussian.T)
        rarity[fitted_on.rows] = _rarity(left_out(distance, len(distance)), *others)

        def average(values: Tensor, chunk: Chunk) -> Tensor:
            return self.update(values[chunk.rows], chunk.mean_of(values), chunk)

        once = run.map_rows("Averaging novelty", lambda rows: average(rarity, Chunk(run, rows)))
        return average(once, run.at(nodes)).cpu()

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        usual = self.forward(
            Chunk(chunk.run, slice(None, None, 1 + chunk.run.graph.num_nodes // 1000))
        ).median()
        return Drivers(neighbors=self.forward(chunk.run.at(neighbors.numpy())) - usual)


def _rarity(distance: Tensor, residual: Tensor, norm: Tensor) -> Tensor:
    return distance.hypot(residual) / (norm + 0.1)
