"""What training has done so far."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.errors import TrainingError

_RUNAWAY = 1e6  # a loss this many times the first one is not coming back


@dataclass
class History:
    """The loss and the squared radius at each step."""

    loss: list[float] = field(default_factory=list)
    radius2: list[float] = field(default_factory=list)
    sampled_edges: int = 0

    @property
    def steps(self) -> int:
        return len(self.loss)

    def extend(self, records: Tensor) -> None:
        """Add steps, as [steps, 3] of loss, sampled edges and squared radius. Raises if the loss ran away."""
        for loss, edges, radius2 in records.tolist():
            self.loss.append(loss)
            self.radius2.append(radius2)
            self.sampled_edges += int(edges)
            if not abs(loss) < _RUNAWAY * max(abs(self.loss[0]), 1):
                raise TrainingError(
                    f"training diverged: the loss is {loss:.3g} at step {self.steps}; "
                    "lower lr, or set scaling to standardize"
                )

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(np.array(value)) for name, value in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "History":
        return cls(tensors["loss"].tolist(), tensors["radius2"].tolist(), int(tensors["sampled_edges"]))
