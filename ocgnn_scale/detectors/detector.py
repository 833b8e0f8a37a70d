"""What the head and the explanations need of a base detector."""

from typing import NamedTuple

from torch import Tensor

from ocgnn_scale.engine import Chunk, Executor, Operator, Split


class Drivers(NamedTuple):
    """What raises a detector's value at one node. Only proportions count."""

    own: Tensor | None = None
    """A function of the chunk's columns whose gradient is the value's. Autograd traces it to the features."""
    neighbors: Tensor | None = None
    """[degree] how much each neighbour raises the value."""


class Detector(Operator):
    """An operator whose column has one value a node. Its name is its name in the results."""

    reason: str
    """What a high value means, as a sentence about the node."""
    prior = 1.0
    """Its weight in the score until the data shows which detectors work."""
    judged_by: str | None = None
    """Another detector whose evidence it shares, if it cannot be judged on nodes that it did not see."""
    knee = 3.0
    """Where the tail of its scale turns from logarithmic to linear; see `TailScale`."""
    weighted = True
    """If not, its value is added to the score as it is."""

    def prior_weight(self, split: Split) -> float:
        return self.prior

    def on_scale(self, values: Tensor) -> Tensor:
        """The column's values as the head takes them."""
        return values

    def reference_values(self, run: Executor) -> Tensor:
        """Its values at `split.compared`, on the host. Those at the reference nodes set its scale."""
        return self.on_scale(run.rows(self.name, run.split.compared))

    def out_of_fold_values(self, reference_values: Tensor) -> Tensor:
        """The same from fits that left each node out. They set its weight."""
        return reference_values

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        """For a chunk of one node, whose `neighbors` are given by position. All is on the host."""
        return Drivers(own=self.forward(chunk))
