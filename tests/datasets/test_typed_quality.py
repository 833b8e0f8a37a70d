"""What types and relations add to detection."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from bench import relations
from ocgnn_scale import OCGNN, Graph
from tests.commands import run_here


def test_an_explanation_names_the_shared_device(tmp_path, capsys):
    rng, ring = np.random.default_rng(0), np.arange(7)
    logins = np.hstack([[np.arange(300), np.arange(300) // 2], [ring, np.full(7, 4711)]])
    pd.DataFrame(logins.T, columns=["who", "on"]).to_csv(tmp_path / "logins.csv", index=False)
    pays = rng.integers(300, size=(2, 900))
    pd.DataFrame(pays.T, columns=["payer", "payee"]).to_csv(tmp_path / "pays.csv", index=False)
    (tmp_path / "bank.toml").write_text(
        """edges.pays = { file = "pays.csv", source.type = "customer", target.type = "customer" }
        edges.login = { file = "logins.csv", source.type = "customer", target.type = "device" }"""
    )
    sentence = "shares device 4711 with 6 other customers (login)"
    flags = ["--dataset", tmp_path / "bank.toml", "--steps", 20, "--out", tmp_path / "run"]
    assert not run_here(capsys, "train", *flags).status
    page = (tmp_path / "run" / "report.html").read_text()
    assert sentence in page and "login to device: 2" in page

    edges = {("customer", "pays", "customer"): pays, ("customer", "login", "device"): logins}
    graph = Graph.from_relations({}, edges)
    member, bystander = OCGNN(steps=20).fit(graph, normals=np.arange(20, 200)).explain(graph, [3, 250])
    assert any(sentence in reason for reason in member.reasons)
    assert not any("shares" in reason for reason in bystander.reasons)
    assert member.neighbors
    for entry in member.neighbors:
        links = {"customer": pays[::-1].T.tolist() + pays.T.tolist(), "device": logins.T.tolist()}
        assert [3, int(entry["node"])] in links[entry["type"]]
        assert entry["relation"] == {"customer": "pays", "device": "login"}[entry["type"]]


def test_on_the_bank_forty_cases_beat_a_forest_on_aggregates_made_by_hand(shared_data):
    found = relations.bank(shared_data / "tables" / "bank", seed=0)
    assert found["ocgnn-scale"] > found["forest on aggregates"] > 0.3


def test_where_an_entity_has_no_edges_of_its_own_its_peers_inform_the_score():
    """Anomalies look ordinary, but the other users of their devices have a high first feature."""
    rng, devices = np.random.default_rng(0), np.arange(1200) // 4
    x, is_odd = rng.standard_normal((1200, 3)), (devices < 40) & (np.arange(1200) % 4 == 0)
    x[(devices < 40) & ~is_odd, 0] += 2
    graph = Graph.from_relations({"user": x}, {("user", "uses", "device"): [np.arange(1200), devices]})
    detector = OCGNN(encoder="mlp", steps=5).fit(graph, anomalies=np.flatnonzero(is_odd)[:20])
    tested = (devices >= 40) | ((devices >= 20) & is_odd)
    assert roc_auc_score(is_odd[tested], detector.decision_scores_[tested]) > 0.9
    found = [why.score for why in detector.explain(graph, [0, 700])]
    np.testing.assert_allclose(found, detector.decision_scores_[[0, 700]], atol=1e-3)
    np.testing.assert_allclose(detector.decision_function(graph, [0, 700]), found, atol=1e-3)
