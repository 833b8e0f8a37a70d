from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from bench import quality
from bench.quality_scenarios import SCENARIOS
from bench.quality_tables import tables
from ocgnn_scale import load_dataset

TARGETS = {
    "known normals": {"cora": 0.985, "citeseer": 0.92, "amazon": 0.93, "tolokers": 0.72, "facebook": 0.88},
    "30 cases": {"fdcompcn": 0.67, "amlsim20k": 0.9},
    "no labels": {"amazon": 0.87, "inj_cora": 0.9},
    "anomalies absent": {"cora": 0.95},
    "high degree": {"amazon": 0.9},
    "contaminated": {"amazon": 0.85},
}
"""Floors for the mean AUROC of two seeds, a little below the published means."""

MISSED = pytest.mark.xfail(
    raises=AssertionError, reason="on Amazon, the forest takes weight from the better Mahalanobis distance"
)
CASES = [
    pytest.param(s, g, marks=[MISSED] * (g == "amazon" and s in ("known normals", "contaminated")))
    for s, graphs in TARGETS.items()
    for g in graphs
]


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "graph"), CASES)
def test_the_default_recipe_keeps_its_quality(shared_data, tmp_path, scenario, graph):
    normal_class = str(quality.NORMAL_CLASSES.get(graph, [""])[0])
    runs = [quality.Run(scenario, graph, normal_class, "default", seed) for seed in range(2)]
    found = [
        float(quality.measure(run, quality.graphs_in(shared_data)[graph], tmp_path)[0]["auroc"])
        for run in runs
    ]
    assert np.mean(found) > TARGETS[scenario][graph]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_scenario_tests_just_the_nodes_that_it_did_not_reveal(scenario):
    graph = replace(load_dataset("demo"), ids=pa.array(map(str, range(3000))))
    trial = SCENARIOS[scenario](graph, None, 0)
    roles = trial.protocol.roles
    revealed = np.concatenate([[] if roles.normals is None else roles.normals, roles.anomalies]).astype(int)
    assert len(trial.test) + len(revealed) == graph.num_nodes
    assert not set(trial.seen.names(revealed)) & set(graph.names(trial.test))
    np.testing.assert_array_equal(trial.truth, graph.y[trial.test])


def test_the_manual_has_the_tables_of_the_committed_results():
    manual = quality.PAGE.read_text()
    for table in tables(quality.read(quality.RESULTS)).values():
        assert table in manual


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_the_sparse_form_of_dominants_loss_equals_pygods():
    pygod = pytest.importorskip("pygod.nn")
    from bench.quality_peers import dominant_errors

    torch.manual_seed(0)
    x, dense = torch.randn(40, 5), (torch.rand(40, 40) < 0.1).triu(1).float()
    dense, model = dense + dense.T, pygod.DOMINANTBase(5, 8)
    rebuilt, structure = model(x, dense.nonzero().T)
    found = dominant_errors(model, x, dense.nonzero().T, dense.to_sparse_csr())
    torch.testing.assert_close(found, model.loss_func(x, rebuilt, dense, structure))
