"""The statistics of a node's edges, each against its definition in pandas."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from ocgnn_scale import InputError, load_tables
from ocgnn_scale.datasets.tables import features, histories
from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.datasets.tables.encoding import Encoding
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.graph import generations

NODES, END, PERIOD = 40, 240, 8
KEY = ("node", "edges", "node")
FIELDS = [Field("time", "date"), Field("amount", "number"), Field("fee", "number")]


def ledger(seed, size=700):
    """It has a hub, idle nodes, rows of one moment, refunds and empty cells."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "source": rng.zipf(1.3, size) % (NODES - 3),
            "target": rng.integers(2, NODES - 1, size=size),
            "time": rng.integers(END + 1, size=size) * rng.choice([1] * 19 + [np.nan], size),
            "amount": rng.lognormal(3, 1, size) * rng.choice([1] * 8 + [-1, np.nan], size),
            "fee": rng.normal(size=size) * rng.choice([1, 1, np.nan], size),
        }
    )
    rows.loc[:9, "time"] = [0, END] * 5
    return rows


def computed(rows):
    ends, values = (
        rows[["source", "target"]].to_numpy(np.int32).T,
        rows[["time", "amount", "fee"]].to_numpy().T,
    )
    encoding = Encoding({}, [], False, [], FIELDS, [])
    [relation] = features.describe_relations(
        {KEY: EdgeRows(ends, None, FIELDS, values)}, {KEY: encoding}, {"node": NODES}, False, True
    )
    return pd.DataFrame({measure.name: measure.values for side in relation.measures for measure in side})


def burst(count, usual):
    return (count - usual) / np.sqrt(usual + 0.3)


def within(rows, start):
    return rows[(rows.time >= start) & (rows.time < start + PERIOD)]


def of_own_rows(rows):
    """Of one node's rows, in which `size` is the amount without its sign."""
    dated, latest = rows.dropna(subset="time"), rows[rows.time > END - PERIOD]
    periods = [within(dated, start) for start in np.unique(dated.time)] or [dated]
    peak, most = max(map(len, periods)), max(period["size"].sum() for period in periods)
    total, typical = rows["size"].sum(), rows["size"].median() or np.nan
    once = rows[~rows.partner.duplicated(keep=False)]
    return {
        "start": [period.time.min() for period in periods if len(period) == peak][-1],
        "main": rows.groupby("partner")["size"].sum().idxmax(),
        "number of edges": len(rows),
        "number of partners": rows.partner.nunique(),
        "total amount": rows.amount.sum(),
        "mean amount": rows.amount.mean(),
        "largest amount": rows.amount.max(),
        "smallest amount": rows.amount.min(),
        "spread of amount": rows.amount.std(ddof=0),
        "first time": dated.time.min() / END,
        "last time": dated.time.max() / END,
        "spread of time": dated.time.std(ddof=0) / END,
        "median amount": rows.amount.median(),
        "median fee": rows.fee.median(),
        "most edges in a period": peak,
        "burst of edges": burst(peak, len(dated) / 30),
        "most amount in a period": most,
        "share of amount in its busiest period": most / total if total else 0,
        "most amount in a period, over its median": most / typical,
        "burst of edges in the latest period": burst(len(latest), (len(dated) - len(latest)) / 29),
        "amount in the latest period, over all before": latest["size"].sum()
        / (total - latest["size"].sum() + typical),
        "new partners in the latest period": (dated.groupby("partner").time.min() > END - PERIOD).sum(),
        "largest amount with a one-time partner, over its median": max(once["size"], default=0) / typical,
    }


def of_partners(rows, theirs):
    shown = theirs.loc[rows.partner].set_index(rows.index)
    degrees = theirs["number of partners"][rows.partner.unique()]
    joined = shown["burst of edges"][(rows.time >= shown.start) & (rows.time < shown.start + PERIOD)]
    latest = shown["burst of edges in the latest period"][rows.time > END - PERIOD]
    return {
        "partners' mean degree": degrees.mean(),
        "partners' largest degree": degrees.max(),
        "partner's burst that it took part in": max([0, *joined]),
        "partner's burst in the latest period": max([0, *latest]),
    }


def passed_through(sent, received):
    starts = sent.time.dropna().unique() - PERIOD + 1
    most = max(
        [0, *(min(within(rows, start)["size"].sum() for rows in (sent, received)) for start in starts)]
    )
    return {
        "most amount passed straight through": most,
        "share of amount passed straight through": most / max(sent["size"].sum(), received["size"].sum()),
    }


def expected(rows):
    rows = rows.assign(size=rows.amount.abs().fillna(0))
    by_node = {
        "out": dict(list(rows.assign(partner=rows.target).groupby("source"))),
        "in": dict(list(rows.assign(partner=rows.source).groupby("target"))),
    }

    def table(side, describe):
        return pd.DataFrame({node: describe(node, part) for node, part in by_node[side].items()}).T

    sides = {side: table(side, lambda _, part: of_own_rows(part)) for side in by_node}
    sides["out"] = sides["out"].join(
        table("out", lambda v, part: passed_through(part, by_node["in"].get(v, rows[:0])))
    )
    for side, other in [("out", "in"), ("in", "out")]:
        sides[side] = sides[side].join(
            table(side, lambda _, part, other=other: of_partners(part, sides[other]))
        )
    found = pd.concat(
        [part.drop(columns=["start", "main"]).add_suffix(f" ({side})") for side, part in sides.items()],
        axis=1,
    ).reindex(range(NODES))
    found = found.fillna(dict.fromkeys(found.filter(regex="^(number of|total)"), 0))
    copies = [
        found.reindex(part["main"].astype(int)).set_index(part.index).add_prefix(f"main partner ({side}): ")
        for side, part in sides.items()
    ]
    return pd.concat([found, *copies], axis=1)


@pytest.mark.parametrize(("seed", "size", "block"), [(0, 700, 1 << 16), (1, 400, 16), (2, 60, 7)])
def test_each_statistic_is_as_pandas_gives_it(monkeypatch, seed, size, block):
    monkeypatch.setattr(histories, "_BLOCK", block)
    rows = ledger(seed, size)
    found, wanted = computed(rows), expected(rows)
    found = found.drop(columns=found.filter(regex="^(total|mean|largest|smallest|spread of) fee").columns)
    assert len(found.columns) == 2 * 25 + 2 + 22
    pd.testing.assert_frame_equal(found, wanted[found.columns], check_index_type=False, rtol=1e-5, atol=1e-5)


def test_the_order_of_the_rows_changes_nothing():
    rows = ledger(3).round({"amount": -1})  # so that partners tie, and amounts cancel
    dated = rows.dropna(subset="time")
    for table in (rows, dated):
        found = computed(table.sort_values("time"))
        for seed in range(3):
            pd.testing.assert_frame_equal(computed(table.sample(frac=1, random_state=seed)), found, rtol=1e-9)


def frame():
    rows = ledger(4).dropna(subset="time").drop(columns="fee")
    return rows.assign(time=pd.Timestamp("2026-01-01") + pd.to_timedelta(rows.time, "h"))


def test_leaving_out_the_later_columns_gives_the_first_generation(monkeypatch):
    graph = load_tables(frame())
    earlier = generations.in_first_generation(graph)
    monkeypatch.setattr(generations, "LATEST", 1)
    wanted = load_tables(frame())
    assert (graph.num_features, earlier.feature_names) == (wanted.num_features + 20, wanted.feature_names)
    assert earlier.encoding == wanted.encoding
    np.testing.assert_array_equal(earlier.x, wanted.x)


def test_an_encoding_without_columns_of_behaviour_gets_none(monkeypatch):
    monkeypatch.setattr(generations, "_PLAIN_ROWS", 100)
    earlier = generations.in_first_generation(load_tables(frame()))
    again = load_tables(frame(), encoding=earlier.encoding | {"behavior": False})
    assert again.num_features == 18 and not any("partner" in name for name in again.feature_names)
    np.testing.assert_array_equal(again.x, earlier.x)


def test_an_encoding_of_a_later_generation_is_refused():
    with pytest.raises(InputError, match="upgrade ocgnn-scale"):
        load_tables(frame(), encoding=load_tables(frame()).encoding | {"behavior": generations.LATEST + 1})


def test_reading_a_table_with_dates_does_not_wait_for_torch(tmp_path):
    frame().to_csv(tmp_path / "edges.csv", index=False)
    code = "import sys, ocgnn_scale; ocgnn_scale.load_tables(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "edges.csv"], check=True)
