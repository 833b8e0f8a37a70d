"""Times in PyG's objects and in files of arrays."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData, TemporalData

from ocgnn_scale import OCGNN, Graph, InputError, load_dataset
from ocgnn_scale.datasets import as_graph, as_of
from ocgnn_scale.graph import induced, open_store, save_store
from tests.timed_samples import QUICK

RANDOM = np.random.default_rng(0)
EDGES, X = torch.tensor(RANDOM.integers(0, 50, (2, 400))), torch.tensor(RANDOM.random((50, 3), np.float32))
TIMES, YEARS = torch.tensor(RANDOM.integers(0, 100, 400)), torch.arange(1970, 2020)
AMOUNTS = torch.tensor(RANDOM.lognormal(size=(400, 2)))


def assert_same(found, expected):
    for name in ("x", "indptr", "indices", "weights"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)


def test_a_temporal_data_goes_straight_into_fit():
    def stream(kept):
        own = {"src": EDGES[0], "dst": EDGES[1] + TIMES // 9, "t": TIMES, "msg": AMOUNTS, "y": TIMES % 2}
        return TemporalData(**{name: values[kept] for name, values in own.items()})

    whole, past = stream(TIMES >= 0), stream(TIMES < 60)
    [events] = as_graph(whole).events
    np.testing.assert_array_equal(events.y, events.times % 2)
    np.testing.assert_array_equal(events.sources, EDGES[0][events.row_numbers])
    model = OCGNN(**QUICK).fit(whole, until=60)
    assert len(model.decision_scores_) == whole.num_nodes == len(model.decision_function(whole))
    expected = OCGNN(**QUICK).fit(past, until=60).decision_scores_
    np.testing.assert_array_equal(
        model.decision_scores_, np.r_[expected, [np.nan] * (whole.num_nodes - len(expected))]
    )


def test_edge_time_cuts_the_edges_their_weights_and_their_statistics(tmp_path):
    def data(kept, **more):
        return Data(X, EDGES[:, kept], AMOUNTS[kept], edge_weight=AMOUNTS[kept, 0].float(), **more)

    save_store(as_graph(data(TIMES >= 0, edge_time=TIMES)), tmp_path / "store")
    graph = load_dataset(tmp_path / "store", until=60, window=20)
    assert_same(graph, as_graph(data((TIMES >= 40) & (TIMES < 60))))
    assert_same(as_of(graph, 30, 30), as_graph(data(TIMES < 30)))


def test_nodes_of_later_years_do_not_exist_and_the_others_keep_their_numbers(tmp_path):
    np.savez(tmp_path / "papers.npz", edge_index=EDGES, x=X, node_year=YEARS.flip(0)[:, None])
    graph = load_dataset(tmp_path / "papers.npz", until=2000)
    assert_same(graph, induced(Graph.from_edges(EDGES, X), np.arange(50) >= 20))
    assert graph.names([0]).tolist() == ["20"]
    save_store(as_graph(Data(X, EDGES, time=YEARS)), tmp_path / "store")
    assert as_of(open_store(tmp_path / "store"), 1980).num_nodes == 10
    with pytest.raises(InputError, match="no node exists before 1900, as the first is of 1970"):
        as_of(graph, 1900)


def test_each_type_and_relation_of_a_hetero_data_may_have_times():
    def data(kept):
        found = HeteroData()
        found["user"].x, found["item"].x = X, X
        found["user", "buys", "item"].edge_index, found["user", "buys", "item"].time = (
            EDGES[:, kept],
            TIMES[kept],
        )
        found["user", "knows", "user"].edge_index = EDGES
        return found

    graph, expected = as_of(as_graph(data(TIMES >= 0)), 60), as_graph(data(TIMES < 60))
    for one, other in zip(graph.relations, expected.relations, strict=True):
        np.testing.assert_array_equal(one.indices, other.indices)


@pytest.mark.parametrize(
    ("data", "window", "complaint"),
    [
        (Data(X, EDGES), None, "the graph has no times"),
        (Data(X, EDGES, time=YEARS), 5, "--window needs those of its edges"),
        (Data(X, EDGES, AMOUNTS, time=YEARS), None, "features come from all its edges"),
        (TemporalData(src=EDGES[0], dst=EDGES[1], t=TIMES[:5]), None, r"t has shape \[5\] for 400 events"),
    ],
)
def test_a_graph_that_cannot_be_cut_is_refused(data, window, complaint):
    with pytest.raises(InputError, match=complaint):
        as_of(as_graph(data), 2000, window)
