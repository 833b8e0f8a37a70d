"""A graph's features and degrees as named columns, and which of them have moved since training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.moments import extent
from ocgnn_scale.decision import waves
from ocgnn_scale.decision.units import Units
from ocgnn_scale.engine import Nodes
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.signature import Signature

_SLIGHT = 0.05  # of a median


@dataclass(frozen=True)
class MovedColumn:
    """The medians are in the user's own units."""

    name: str
    old_median: float
    new_median: float


def last_date(graph: Graph) -> float | None:
    """The moment from which the ages of the nodes' own dates count back, where the edges have dates."""
    has_ages = any(name.startswith("days since ") for name in graph.feature_names or ())
    span = extent(graph) if has_ages and graph.records and len(graph.events) and not graph.in_steps else None
    return None if span is None else span[1]


def structure(graph: Graph, nodes: Nodes) -> dict[str, NDArray[Any]]:
    """The degrees and total weights of some nodes, by name."""
    way = "in-" if graph.directed else ""
    columns: dict[str, NDArray[Any]] = {f"{way}degree": graph.degrees[nodes]}
    if graph.weights is not None:
        columns[f"weighted {way}degree"] = graph.strengths[nodes]
    if graph.directed:
        columns["out-degree"] = graph.outgoing[nodes, 0]
    if graph.directed and graph.weights is not None:
        columns["weighted out-degree"] = graph.outgoing[nodes, 1]
    for relation in graph.incoming(graph.node_type):
        columns[f"degree in {relation.key[1]} ({relation.source})"] = relation.degrees[nodes]
    return columns


def column_values(graph: Graph, nodes: Nodes) -> NDArray[np.float32]:
    """[nodes, columns] the features, and then the `structure`."""
    return np.column_stack([graph.rows(nodes), *structure(graph, nodes).values()]).astype(np.float32)


def remoteness(values: NDArray[np.float32], old: NDArray[np.float32]) -> NDArray[np.float32]:
    """[nodes] the mean distance from the medians of the quantiles `old`, in units of each column's range.

    A wave that moves many columns, each by a little, shows in this.
    """
    spread = old[-3].astype(np.float64) - old[2]
    distances = np.abs(values - old[waves.MEDIAN].astype(np.float64)) / np.where(spread > 0, spread, np.inf)
    return np.asarray(np.log1p(distances).mean(1), np.float32)


def moved_columns(
    old: NDArray[np.float32], values: NDArray[np.float32], graph: Graph, signature: Signature, least: float
) -> list[MovedColumn]:
    """The columns whose median has changed, and in which at least the share `least` of the nodes has moved.

    `old` are quantiles of the training graph's `column_values`. The column that moved most comes first,
    but a node's own columns come before its main partner's, which repeat them.
    """
    new = waves.quantiles(values)
    distance, medians = waves.distance(old, new), (old[waves.MEDIAN], new[waves.MEDIAN])
    moved = (distance > max(least, waves.chance_distance(*values.shape))) & np.not_equal(*medians)
    units, names = Units(signature), [*structure(graph, np.zeros(1, np.int64))]
    order, found = np.argsort(-distance, kind="stable"), []
    for column in order[moved[order]].tolist():
        pair = [float(row[column]) for row in medians]
        if column < signature.num_features:
            name, pair = units.name(column), [units.value(column, value) for value in pair]
        else:
            name = names[column - signature.num_features]
        # A statistic of edges that most nodes share, such as the largest shop's size, moves for all at once.
        if units.side(name) is None or abs(pair[1] - pair[0]) > _SLIGHT * abs(pair[0]):
            found.append(MovedColumn(name, *(float(f"{value:.5g}") for value in pair)))
    return sorted(found, key=lambda column: column.name.startswith("main partner ("))
