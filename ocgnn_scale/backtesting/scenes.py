"""The graph as training saw it, and every method's scores in each later period."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ocgnn_scale import progress
from ocgnn_scale.backtesting.outcome import MODEL, Periods
from ocgnn_scale.datasets import as_of
from ocgnn_scale.datasets.dated import as_learned
from ocgnn_scale.datasets.protocol import Nodes
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.edge_fitting import sample_edges
from ocgnn_scale.edge_model import EdgeModel
from ocgnn_scale.errors import InputError
from ocgnn_scale.estimator import OCGNN
from ocgnn_scale.evaluation.baselines import Baselines
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.system import memory

Scene = tuple[Nodes, Columns]
"""Those that can be alerted in a period, as positions in the whole graph, and their scores by method."""


def of_nodes(
    whole: Graph, past: Graph, detector: OCGNN, periods: Periods, baselines: bool
) -> Iterator[Scene]:
    """Each period's graph is that which `score --until` would read at its end."""
    if baselines:
        learned, places, roles = as_learned(past, detector.protocol_.roles, detector.seed)
        others = Baselines(learned, places)
        scorer, trained_on = others.fit(roles, detector.seed), np.full(whole.num_nodes, -1)
        trained_on[places_in(whole, past)] = np.arange(past.num_nodes)
    for end in periods.ends.tolist():
        try:
            graph = detector.graph_for(as_of(whole, end, detector.window, detector.encoding_))
        except InputError as error:
            raise InputError(f"the period that ends at {periods.moment(end)}: {error}") from None
        nodes, scores = places_in(whole, graph), {MODEL: detector.decision_function(graph)}
        yield nodes, scores | (scorer(others.describe(graph), trained_on[nodes]) if baselines else {})


def of_edges(
    whole: EdgeGraph, past: EdgeGraph, detector: OCGNN, periods: Periods, baselines: bool
) -> Iterator[Scene]:
    """A period's own edges. No edge's score depends on a later one, so they are all scored in one pass."""
    model = detector.model_
    graph = model.conform(
        as_of(whole.whole, None, None, detector.encoding_, entity=model.entity), progress.say
    )
    assert isinstance(graph, EdgeGraph) and isinstance(model, EdgeModel)
    bounds = graph.ranked.times.searchsorted([periods.start, *periods.ends])
    edges = graph.positions(np.arange(bounds[0], bounds[-1]))
    scores = {MODEL: model.table(graph, edges, None)["score"]}
    if baselines:
        sampled, roles = sample_edges(past, detector.protocol_.roles, detector.seed)
        others = Baselines(_compressed(model.describe(past, sampled), slice(None)))
        scorer, rows = others.fit(roles, detector.seed), model.describe(graph, edges)
        parts = []
        for chunk in memory.row_chunks(len(edges), 4 * rows.num_features):
            columns = others.describe(_compressed(rows, chunk))
            parts.append(scorer(columns, np.full(len(columns), -1)))
        scores |= {method: np.concatenate([part[method] for part in parts]) for method in parts[0]}
    for first, last in zip(bounds[:-1] - bounds[0], bounds[1:] - bounds[0], strict=True):
        rows_of_period = first + edges[first:last].argsort()  # in the table's order, which breaks ties
        yield edges[rows_of_period], {method: values[rows_of_period] for method, values in scores.items()}


def _compressed(described: Graph, rows: slice) -> Graph:
    """Some rows of edges' columns, on the scale on which `evaluate` gives them to the baselines."""
    x = np.arcsinh(described.x[rows])
    return replace(described, indptr=np.zeros(len(x) + 1, np.int64), x=x)


def places_in(whole: Graph, part: Graph) -> Nodes:
    """The position in `whole` of each node of an earlier state of it."""
    if isinstance(whole, EdgeGraph) and isinstance(part, EdgeGraph):
        return whole.positions(part.places(np.arange(part.num_nodes)))
    if whole.ids is None or part.ids is None:
        places = whole.locate(part.names(np.arange(part.num_nodes)), strict=False)
    else:
        import pyarrow.compute as pc

        places = np.asarray(pc.index_in(part.ids, whole.ids.cast(part.ids.type)).fill_null(-1), np.int64)
    if places.min(initial=0) < 0:
        raise InputError("the graph was cut to a window; load it whole, and give the window to the detector")
    return places
