"""Floors a little below the figures in docs/edges.md."""

import numpy as np
import pytest

from bench.edge_quality import TRAINED, labels_of, quality, read
from ocgnn_scale import OCGNN, load_tables

# AUROC and average precision, with nothing known and with the past's labels.
FLOORS = {"bitcoin_otc": [(0.77, 0.3), (0.85, 0.42)], "sffsd": [(0.78, 0.75), (0.95, 0.93)]}


@pytest.mark.parametrize("name", FLOORS)
def test_the_last_edges_of_a_public_table_are_ranked_well(shared_data, name):
    table = read(shared_data / "tables", name)
    labels, end = labels_of(table), table.time[int(TRAINED * len(table))]
    graph = load_tables(table.drop(columns="label"), entity="edges")
    past = np.where(table.time < end, labels, -1)
    told = {"normals": np.flatnonzero(past == 0), "anomalies": np.flatnonzero(past == 1)}
    for known, (auroc, average_precision) in zip([{}, told], FLOORS[name], strict=True):
        detector = OCGNN(entity="edges", device="cpu").fit(graph, until=end, **known)
        found = quality(detector.decision_function(graph), labels)
        assert found["AUROC"] > auroc
        assert found["AP"] > average_precision
