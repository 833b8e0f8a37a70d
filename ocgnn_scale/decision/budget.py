"""A budget of new alerts: the highest scores, leaving out those that were alerted before."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.engine import Nodes
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.settings import COUNT, checked
from ocgnn_scale.system.memory import row_chunks


def checked_top(top: Any, false_alarm_rate: float | None) -> int | None:
    if top is not None and false_alarm_rate is not None:
        raise InputError("top and false_alarm_rate both say how many to flag; give one of them")
    return None if top is None else int(checked("top", top, COUNT))


def locate_excluded(graph: Graph, exclude: Any) -> Nodes:
    """The sorted positions of those of `exclude` that are in the graph.

    `exclude` is None, a mask, a collection of ids, a data frame of results, one path, or a list of `Path`
    objects. A path names a list of ids, a file of results, or a folder or a pattern of those.
    """
    if isinstance(exclude, str | os.PathLike):
        exclude = [Path(exclude)]
    elif exclude is None or isinstance(exclude, Iterator):
        exclude = list(exclude or ())
    has_paths = isinstance(exclude, list | tuple) and any(isinstance(one, os.PathLike) for one in exclude)
    if has_paths or "flagged" in getattr(exclude, "columns", ()):
        from ocgnn_scale.datasets.tables import earlier_alerts  # late, as it brings in DuckDB and Arrow

        if has_paths:
            return earlier_alerts.in_files(map(Path, exclude), graph)
        positions = earlier_alerts.in_rows(exclude[exclude["flagged"] == 1], graph)
    else:
        positions = graph.locate(exclude, strict=False)
    return np.unique(positions[positions >= 0])


def highest(scores: NDArray[Any], top: int, allowed: NDArray[np.bool_]) -> Nodes:
    """The `top` allowed rows with the highest scores, highest first. Of equal scores the earlier row wins."""
    rows = np.empty(0, np.int64)
    for part in row_chunks(len(allowed), 8):  # of many millions of edges, half may be allowed
        rows = np.concatenate([rows, part.start + np.flatnonzero(allowed[part])])
        if top < len(rows):
            values = scores[rows]
            rows = rows[values >= np.partition(values, -top)[-top]]
        rows = rows[np.argsort(-scores[rows], kind="stable")[:top]]
    return rows


def within_budget(columns: Columns, nodes: Nodes | None, top: int | None, excluded: Nodes) -> Columns:
    """The results for `nodes`, or for all, with exactly `top` flagged and none of the positions `excluded`.

    Without `top` the threshold's flags stay, except on the excluded. Where too few are left, all are flagged.
    """
    if top is None and not len(excluded):
        return columns
    allowed = ~np.isin(np.arange(len(columns["score"])) if nodes is None else nodes, excluded)
    if top is None:
        return columns | {"flagged": columns["flagged"] & allowed}
    flagged = np.zeros_like(columns["flagged"])
    flagged[highest(columns["score"], top, allowed)] = True
    return columns | {"flagged": flagged}
