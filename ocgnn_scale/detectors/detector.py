"""What the head and the explanations need of a base detector."""

import math
from typing import NamedTuple

from torch import Tensor

from ocgnn_scale.engine import Chunk, Executor, Nodes, Operator, Split
from ocgnn_scale.graph.relation import RelationKey

_CASES = 10


class Drivers(NamedTuple):
    """What raises a detector's value at one node. Only proportions count."""

    own: Tensor | None = None
    """A function of the chunk's columns whose gradient is the value's. Autograd traces it to the features."""
    neighbors: Tensor | None = None
    """[degree] how much each neighbour raises the value."""
    related: dict[RelationKey, Tensor] | None = None
    """On a typed graph, the same for the node's row in each relation. It repeats those of the node's type."""


class Detector(Operator):
    """An operator whose column has one value a node. Its name is its name in the results."""

    reason: str
    """What a high value means, as a sentence about the node."""
    prior = 1.0
    """Its weight in the score until the data shows which detectors work."""
    promise = 0.0
    """How much more than that it gains from evidence; see `weighting.weigh`."""
    judged_by: str | None = None
    """Another detector whose evidence it shares, if it cannot be judged on nodes that it did not see."""
    knee = 3.0
    """Where the tail of its scale turns from logarithmic to linear; see `TailScale`."""
    weighted = True
    """If not, its value is added to the score as it is."""
    safeguarded = True
    """Whether a far value is flagged whatever the detector weighs; see `Safeguard`."""
    costly = False
    """Whether its pass over the graph is worth skipping where it has earned next to no weight."""

    def reason_at(self, chunk: Chunk) -> str:
        """The reason for a chunk of one node."""
        return self.reason

    def prior_weight(self, split: Split) -> float:
        return self.prior

    def least_weight(self, split: Split) -> float:
        """What it keeps of a total weight of 1, however much evidence the others have."""
        return 0.0

    def on_scale(self, values: Tensor) -> Tensor:
        """The column's values as the head takes them."""
        return values

    def held_out_values(self, run: Executor, nodes: Nodes) -> Tensor:
        """Its values at some nodes, on the host, each as if the fit had not seen that node.

        They set its scale and its weight, and give the metrics where every label is trained on.
        """
        return self.on_scale(run.rows(self.name, nodes))

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        """For a chunk of one node, whose `neighbors` are given by position. All is on the host."""
        return Drivers(own=self.forward(chunk))


class LearnedDetector(Detector):
    """A detector that learns to tell the positive groups of the split from the negative ones."""

    reason = "It resembles the confirmed cases or the unlabelled nodes more than the known normals"
    promise = 4.0  # with no evidence its value may be noise, but with some it beats the fixed detectors
    case_prior = 1.0
    """What ten confirmed cases add to its prior. That grows as their square, since a few show little."""
    # Its value says how much a node resembles the positives, and never that the node is a blatant outlier.
    knee, safeguarded = math.inf, False

    def prior_weight(self, split: Split) -> float:
        return self.prior + self.case_prior * (len(split.anomalies) / _CASES) ** 2
