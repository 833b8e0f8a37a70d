"""Whether a node's row holds a category, or an empty cell, that the training tables never did."""

from typing import Any

from torch import Tensor

from ocgnn_scale.detectors.detector import Detector
from ocgnn_scale.engine import Chunk

_EACH = 1.5  # the term of a detector whose value about a fifth of the normals reach, at full weight
_MOST = 2  # columns that count


class UnseenValues(Detector):
    """A fixed amount for each such column. No detector could learn about them, as training had none."""

    name, reads, keep, weighted = "unseen", ("unseen_cells",), False, False

    def __init__(self, encoding: dict[str, Any]) -> None:
        super().__init__()
        categories = [field for field in encoding["edge_fields"] if field["categories"]]
        self.columns = [field["name"] for field in (*encoding["node_fields"], *categories)]

    def forward(self, chunk: Chunk) -> Tensor:
        return _EACH * chunk["unseen_cells"][:, 0].clamp(max=_MOST)

    def reason_at(self, chunk: Chunk) -> str:
        count, first = map(int, chunk["unseen_cells"][0])
        others = f" and {count - 1} more of its columns" * (count > 1)
        return f"It has a value or an empty cell that training never saw, in {self.columns[first]}{others}"
