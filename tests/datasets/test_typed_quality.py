"""What types and relations add to detection."""

import numpy as np
import pandas as pd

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
