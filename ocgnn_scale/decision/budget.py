"""A budget of new alerts: the highest scores, leaving out those that were alerted before."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.engine import Nodes


def highest(scores: NDArray[Any], top: int, allowed: NDArray[np.bool_]) -> Nodes:
    """The `top` allowed rows with the highest scores, highest first. Of equal scores the earlier row wins."""
    rows = np.flatnonzero(allowed)
    if top < len(rows):
        values = scores[rows]
        rows = rows[values >= np.partition(values, -top)[-top]]
    return rows[np.argsort(-scores[rows], kind="stable")[:top]]


def within_budget(columns: Columns, nodes: Nodes | None, top: int | None, excluded: Nodes) -> Columns:
    """The results for `nodes`, or for all, with exactly `top` flagged and none of the positions `excluded`.

    Without `top` the threshold's flags stay, except on the excluded. Where too few are left, all are flagged.
    """
    allowed = ~np.isin(np.arange(len(columns["score"])) if nodes is None else nodes, excluded)
    if top is None:
        return columns | {"flagged": columns["flagged"] & allowed}
    flagged = np.zeros_like(columns["flagged"])
    flagged[highest(columns["score"], top, allowed)] = True
    return columns | {"flagged": flagged}
