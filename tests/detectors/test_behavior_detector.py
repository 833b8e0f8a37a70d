"""The base detector that watches the columns of behaviour."""

import numpy as np
import pandas as pd
import pytest
import torch

from ocgnn_scale import OCGNN, load_tables
from ocgnn_scale.features.ranks import tail_cuts
from ocgnn_scale.features.relations import signal_columns

ACCOUNTS, DAYS = 1500, 60
LARGE, MULE, PAYER, PAYEE = range(20), 700, 701, 702


def transfers(extra_columns=0):
    """Twenty accounts are large all along. In the last hours, one ordinary account passes a sum on."""
    rng = np.random.default_rng(0)
    size = np.where(np.arange(ACCOUNTS) < len(LARGE), 15.0, 1.0)
    source, target = rng.choice(ACCOUNTS, (2, 12_000), p=size / size.sum())
    amount = rng.lognormal(4, 0.5, len(source)) * size[source]
    rows = pd.DataFrame({"source": source, "target": target, "amount": amount})
    rows["time"] = rng.uniform(0, DAYS, len(rows))
    rows.loc[len(rows)], rows.loc[len(rows) + 1] = (
        (PAYER, MULE, 2000, DAYS - 0.3),
        (MULE, PAYEE, 1950, DAYS - 0.2),
    )
    rows["time"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(rows.time, "D")
    nodes = pd.DataFrame(rng.normal(size=(ACCOUNTS, extra_columns))).add_prefix("column ")
    return load_tables(rows.astype({"source": int, "target": int}), nodes.assign(id=range(ACCOUNTS)))


@pytest.fixture(scope="module")
def fitted():
    graph = transfers()
    return graph, OCGNN(steps=20).fit(graph)


def test_it_puts_a_change_in_a_small_account_above_accounts_that_are_always_large(fitted):
    graph, detector = fitted
    at = graph.locate(list(range(ACCOUNTS)))
    with torch.no_grad():
        values = detector.model_.executor(graph)["behavior"].numpy()[at]
    assert values[[MULE, PAYER]].min() > values[LARGE].max() and values[PAYEE] > np.median(values[LARGE])
    # In the score the large ones come first all the same, since their totals are gross outliers.
    others = np.argsort(-detector.decision_scores_[at][len(LARGE) :]) + len(LARGE)
    assert set(others[:2]) == {MULE, PAYER} and PAYEE in others[:10]
    [why] = detector.explain(graph, [MULE])
    assert next(iter(why.views)) == "behavior"
    assert any("passed straight through" in feature["name"] for feature in why.features)


def test_its_value_follows_the_sum_of_the_columns_tail_shares(fitted):
    graph, detector = fitted
    rows = pd.DataFrame(graph.x[:, signal_columns(detector.model_.signature)])
    wanted = (-np.log(rows.rank(ascending=False, method="max") / len(rows)) - 3).clip(lower=0).sum(axis=1)
    with torch.no_grad():
        found = detector.model_.executor(graph)["behavior"].numpy()
    assert np.corrcoef(found, wanted)[0, 1] > 0.97 and np.abs(found - wanted).mean() < 0.2


def test_a_wide_model_with_cases_keeps_the_detector_and_its_scores_when_saved(tmp_path):
    graph = transfers(extra_columns=70)
    detector = OCGNN(steps=5).fit(graph, anomalies=list(LARGE))
    head = detector.model_.head
    assert "signals" in detector.model_.operators and head.weights[head.weighted.index("behavior")] > 0.1
    detector.save(tmp_path / "run")
    np.testing.assert_allclose(
        OCGNN.load(tmp_path / "run").decision_function(graph), detector.decision_scores_, atol=1e-4
    )
    assert detector.explain(graph, [MULE])[0].flagged


def test_each_tenfold_step_into_the_tail_gets_as_many_cuts():
    cuts = tail_cuts(torch.arange(10_000.0)[:, None], 255)[0]
    assert cuts[-1] == torch.inf and (cuts.diff() >= 0).all()
    assert abs(((cuts > 9_900) & (cuts < 9_990)).sum() - ((cuts > 9_000) & (cuts < 9_900)).sum()) <= 3
