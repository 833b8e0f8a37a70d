"""What types and relations add to detection."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score

from ocgnn_scale import OCGNN, Graph, load_dataset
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


@pytest.fixture
def bank(shared_data):
    return shared_data / "tables" / "bank"


def by_hand(folder):
    """The aggregates that an analyst who knows the patterns of fraud would write."""
    customers, transfers, purchases, logins = (
        pd.read_parquet(folder / f"{name}.parquet")
        for name in ("customers", "transfers", "purchases", "logins")
    )

    def amounts(rows, own, other):
        groups = rows.groupby(own)
        table = groups.amount.agg(["size", "sum", "max", "mean"]).assign(partners=groups[other].nunique())
        return table.reindex(customers.customer_id, fill_value=0).reset_index(drop=True)

    sent, received = amounts(transfers, "payer", "payee"), amounts(transfers, "payee", "payer")
    users = logins.groupby("device_id").customer_id.transform("nunique")
    totals = np.stack([sent["sum"], received["sum"]])
    return np.column_stack(
        [
            *(sent, received, amounts(purchases, "customer_id", "merchant_id")),
            users.groupby(logins.customer_id).agg(["size", "max"]),
            *(customers.income, customers.segment == "business"),
            *(sent["max"] / customers.income, received["max"] / customers.income),
            totals.min(0) / (1 + totals.max(0)),
        ]
    )


def test_on_the_bank_forty_cases_beat_a_forest_on_aggregates_made_by_hand(bank):
    graph, cases = load_dataset(bank / "bank.toml"), np.loadtxt(bank / "confirmed.txt", int)
    customers = graph.names(np.arange(graph.num_nodes)).astype(int)
    is_fraud = np.isin(customers, pd.read_parquet(bank / "truth_customers.parquet").customer_id)
    others, x = ~np.isin(customers, cases), by_hand(bank)[customers]
    forest = RandomForestClassifier(200, min_samples_leaf=5, class_weight="balanced", random_state=0)
    theirs = forest.fit(x, ~others).predict_proba(x)[:, 1]
    ours = OCGNN().fit(graph, anomalies=cases).decision_scores_
    precisions = [average_precision_score(is_fraud[others], scores[others]) for scores in (ours, theirs)]
    assert precisions[0] > precisions[1] > 0.3
