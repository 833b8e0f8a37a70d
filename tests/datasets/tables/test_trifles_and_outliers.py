"""In an analyst's tables, a gross outlier is flagged and a trifle is not."""

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import OCGNN, load_tables

COUNT = 1500
IDS = np.array([f"c{at:04}" for at in range(COUNT)])
GOOD, ODD, RING = IDS[200::2], slice(100, 110), slice(110, 120)


def tables(seed):
    rng = np.random.default_rng(seed)
    ends = IDS[rng.integers(COUNT, size=(2, 8 * COUNT))]
    edges = pd.DataFrame({"payer": ends[0], "payee": ends[1], "amount": rng.lognormal(4, 1, 8 * COUNT)})
    columns = {"age": rng.uniform(18, 80, COUNT), "region": rng.choice(list("NSW"), COUNT), "state": "open"}
    return edges.assign(currency="EUR"), pd.DataFrame({"id": IDS, **columns})


def with_ring(edges):
    rng = np.random.default_rng(5)
    payer, payee = rng.choice(IDS[RING], (2, 60))
    ring = {"payer": payer, "payee": payee, "amount": rng.uniform(7000, 9900, 60), "currency": "EUR"}
    return pd.concat([edges, pd.DataFrame(ring)])


@pytest.fixture(scope="module")
def trained():
    return OCGNN(steps=30).fit(load_tables(*tables(0)), GOOD)


@pytest.mark.parametrize("when", ["in training", "later"])
@pytest.mark.parametrize(
    ("column", "value"), [("age", np.nan), ("region", None), ("region", "E"), ("state", "shut")]
)
def test_a_blank_or_a_rare_category_counts_but_less_than_a_ring(trained, when, column, value):
    edges, nodes = tables(1)
    nodes.loc[100:109, column] = value
    if when == "later":
        scores = trained.decision_function(load_tables(with_ring(edges), nodes, encoding=trained.encoding_))
    else:
        scores = OCGNN(steps=30).fit(load_tables(with_ring(edges), nodes), GOOD).decision_scores_
    assert (
        np.quantile(scores, 0.6)
        < np.median(scores[ODD])
        < np.quantile(scores, 0.99)
        < np.median(scores[RING])
    )


def test_two_unseen_values_are_flagged_and_named(trained):
    edges, nodes = tables(1)
    nodes.loc[100:109, "state"] = "shut"
    edges.loc[edges.drop_duplicates("payer").query("payer in @IDS[100:110]").index, "currency"] = "XMR"
    graph = load_tables(edges, nodes, encoding=trained.encoding_)
    assert trained.predict(graph)[ODD].all()
    assert graph.new_categories == {"currency": {"XMR": 10}, "state": {"shut": 10}}
    assert "never saw, in state and 1 more of its columns" in trained.explain(graph, ["c0100"])[0].reasons[0]


@pytest.mark.parametrize("when", ["in training", "later"])
@pytest.mark.parametrize("with_normals", [False, True])
def test_a_pair_with_thousands_of_repeated_rows_is_flagged_at_both_ends(when, with_normals):
    edges = tables(0)[0][["payer", "payee"]].drop_duplicates()
    repeated = pd.concat([edges, pd.DataFrame({"payer": [IDS[100]] * 3000, "payee": IDS[101]})])
    detector = OCGNN(steps=10).fit(
        load_tables(edges if when == "later" else repeated), GOOD if with_normals else None
    )
    assert detector.predict(load_tables(repeated, encoding=detector.encoding_), IDS[100:102]).all()
