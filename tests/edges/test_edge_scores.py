import numpy as np
import pandas as pd
import pytest
import torch

from ocgnn_scale import OCGNN, InputError, kernels, load_dataset, load_tables
from ocgnn_scale.detectors.edge_trees import average_trees_by_column
from ocgnn_scale.evaluation.metrics import ranking_metrics
from ocgnn_scale.features.edges import blocks
from ocgnn_scale.graph import open_store, save_store
from tests.edges import payments
from tests.edges.payments import QUICK, hours

FRAMES = payments.tables()
TRANSFERS = FRAMES["transfers"]
PLAIN = TRANSFERS.drop(columns="transfer_id").rename(columns={"payer": "source", "payee": "target"})


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    graph = load_dataset(payments.write(tmp_path_factory.mktemp("bank"), FRAMES), entity="transfer")
    return OCGNN(entity="transfer", window="10d", **QUICK).fit(graph, label_use="train")


@pytest.fixture(scope="module")
def plain():
    return OCGNN(entity="edges", **QUICK).fit(load_tables(PLAIN, entity="edges"))


def read(detector, folder, frames):
    return load_dataset(payments.write(folder, frames), entity="transfer", encoding=detector.encoding_)


def results(detector, folder, frames):
    table = detector.score_table(read(detector, folder, frames))
    columns = {name: table[name] for name in ("score", "flagged", "p_value")}
    return pd.DataFrame(columns, index=frames["transfers"].transfer_id)


def assert_alike(found, expected):
    """The last bit of a matrix product may depend on how many rows it has."""
    np.testing.assert_allclose(found.score, expected.score, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(found.p_value, expected.p_value, atol=0.004)
    assert (found.flagged != expected.flagged).sum() <= 1  # one held-out normal lies on the threshold


@pytest.mark.parametrize("seed", range(6))
def test_nothing_later_than_an_edge_changes_its_results(detector, tmp_path, seed):
    """All that follows one transfer is deleted or replaced, even within its own moment."""
    rng = np.random.default_rng(seed)
    kept = TRANSFERS[: rng.integers(100, len(TRANSFERS) - 100)]
    moment, logins = kept.time.iloc[-1], FRAMES["logins"]
    changed = FRAMES | {"transfers": kept, "logins": logins[logins.time < moment]}
    if seed % 3:
        future = payments.tables(seed + 1, count=4000, customers=80, days=60)
        later = future["transfers"].assign(
            transfer_id=lambda rows: "later " + rows.transfer_id, channel="fax"
        )
        later = later.assign(amount=later.amount * 1000, time=later.time.clip(lower=moment))
        changed["transfers"] = pd.concat([kept, later])
        changed["logins"] = pd.concat([changed["logins"], future["logins"][future["logins"].time >= moment]])
        changed["customers"] = pd.concat([future["customers"][60:], FRAMES["customers"]])
    expected = results(detector, tmp_path, FRAMES)[: len(kept)]
    assert_alike(results(detector, tmp_path, changed)[: len(kept)], expected)


def test_the_window_counts_back_from_each_edge(detector, tmp_path):
    recent = {name: FRAMES[name][FRAMES[name].time >= hours(24 * 12)] for name in ("transfers", "logins")}
    found, expected = (results(detector, tmp_path, frames) for frames in (FRAMES | recent, FRAMES))
    expected = expected.loc[found.index]
    has_whole_window = (recent["transfers"].time >= hours(24 * 22)).to_numpy()
    assert_alike(found[has_whole_window], expected[has_whole_window])
    assert (found.score != expected.score)[:100].mean() > 0.9


@pytest.mark.parametrize("table", ["logins", "cards", "customers", "transfers"])
def test_other_relations_the_ends_own_columns_and_categories_count(detector, tmp_path, table):
    frame = FRAMES[table]
    changed = {
        "customers": lambda: frame.assign(income=frame.income * 3),
        "transfers": lambda: frame.assign(channel="web"),
    }.get(table, lambda: frame[::3])()
    before, after = (results(detector, tmp_path, frames) for frames in (FRAMES, FRAMES | {table: changed}))
    assert (before.score != after.score).mean() > 0.5


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def test_blocks_chosen_edges_and_a_saved_model_give_the_scores_of_the_fit(
    detector, tmp_path, monkeypatch, threads
):
    graph, chosen = read(detector, tmp_path, FRAMES), [900, 3, 1499, 3]
    detector.save(tmp_path / "model")
    monkeypatch.setattr(blocks, "ROWS", 214)
    loaded, expected = OCGNN.load(tmp_path / "model", device="cpu"), detector.decision_scores_
    np.testing.assert_allclose(loaded.decision_function(graph), expected, rtol=1e-5)
    found = loaded.decision_function(graph, TRANSFERS.transfer_id[chosen].tolist())
    np.testing.assert_allclose(found, expected[chosen], rtol=1e-5)
    found = loaded.decision_function(graph, since="2026-01-20")
    np.testing.assert_allclose(found, expected[TRANSFERS.time >= "2026-01-20"], rtol=1e-5)
    embeddings = loaded.embed(graph)
    distances = np.square(embeddings - loaded.model_.network.sphere.center.numpy()).sum(1)
    by_rows = loaded.model_.executor(loaded.model_.describe(loaded.graph_for(graph), np.arange(1500)))
    np.testing.assert_allclose(distances, by_rows["sphere"], rtol=1e-3, atol=1e-7)
    assert torch.get_num_threads() == threads


def test_results_follow_the_tables_order_and_its_row_numbers(plain):
    order = np.argsort(-PLAIN.time.to_numpy().astype(np.int64), kind="stable")  # ties keep their order
    graph = load_tables(PLAIN.iloc[order], encoding=plain.encoding_)
    np.testing.assert_allclose(plain.decision_function(graph), plain.decision_scores_[order], rtol=1e-5)
    cut = load_tables(PLAIN.iloc[order], encoding=plain.encoding_, until="2026-01-20")
    np.testing.assert_allclose(
        plain.decision_function(cut, [1400]), plain.decision_scores_[order[1400]], rtol=1e-5
    )
    with pytest.raises(InputError, match=r"edge 5 is not in the graph; .* number of its row"):
        plain.decision_function(cut, [5])


def test_bursts_of_large_amounts_are_found_with_no_labels_and_explained(plain):
    assert ranking_metrics(plain.decision_scores_, PLAIN.label)["auroc"] > 0.9
    last = int(np.flatnonzero(PLAIN.label)[-1])
    [found] = plain.explain(load_tables(PLAIN, encoding=plain.encoding_), [last])
    assert (found.node, found.flagged) == (last, True)
    assert found.score == pytest.approx(plain.decision_scores_[last], rel=1e-4)
    assert any("part of a burst" in reason and "the source had sent" in reason for reason in found.reasons)
    assert any(f"amount is {PLAIN.amount[last]:,.0f} (typical: 5" in reason for reason in found.reasons)


def test_the_metrics_come_from_a_model_that_saw_no_label_of_the_test_period(detector, tmp_path):
    test, start = detector.protocol_.test, TRANSFERS.time[detector.protocol_.test].min()
    assert test.tolist() == np.flatnonzero(TRANSFERS.time >= start).tolist()
    labels = TRANSFERS.label.where(TRANSFERS.time < start).astype("Int8")
    graph = read(detector, tmp_path, FRAMES | {"transfers": TRANSFERS.assign(label=labels)})
    blind = OCGNN(**detector.get_params()).fit(graph, label_use="train")
    np.testing.assert_allclose(detector.test_scores_, blind.decision_scores_[test], rtol=1e-4)
    assert ranking_metrics(detector.test_scores_, detector.protocol_.truth)["auroc"] > 0.95


def test_drift_is_reported_and_leaves_the_threshold(plain):
    plain.predict(load_tables(PLAIN, encoding=plain.encoding_))
    assert not plain.drift_.notes
    flags = plain.predict(load_tables(PLAIN.assign(amount=PLAIN.amount * 1000), encoding=plain.encoding_))
    assert flags.mean() > 0.3
    assert plain.drift_.threshold == plain.threshold_
    assert [column.name for column in plain.drift_.columns] == ["amount"]
    assert "It stays" in plain.drift_.notes[0]
    plain.predict(load_tables(PLAIN[-60:], encoding=plain.encoding_))
    assert "Give the earlier edges too" in plain.drift_.notes[0]


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_tiny_table_is_scored(rows):
    graph = load_tables(PLAIN[["source", "target", "time"]][:rows], entity="edges")
    assert np.isfinite(OCGNN(entity="edges", **QUICK).fit(graph).decision_scores_).sum() == rows


def test_what_cannot_be_done_with_edges_is_refused(plain):
    with pytest.raises(InputError, match="none of those edges has a time"):
        OCGNN(entity="edges").fit(load_tables(PLAIN.drop(columns=["time", "label"])))
    with pytest.raises(InputError, match="the paper recipe is for nodes"):
        OCGNN(entity="edges", recipe="paper").fit(load_tables(PLAIN))
    with pytest.raises(InputError, match="the gat encoder is for nodes"):
        OCGNN(entity="edges", encoder="gat").fit(load_tables(PLAIN))
    with pytest.raises(InputError, match="a table of labels is for nodes"):
        load_tables(PLAIN, entity="edges", labels=PLAIN[["label"]].reset_index(names="edge"))
    with pytest.raises(InputError, match="or give 'edges' to rank edges"):
        load_tables(PLAIN, entity="edge")
    with pytest.raises(InputError, match="but the last edge is from 2026-01-30"):
        plain.predict(load_tables(PLAIN, encoding=plain.encoding_), since="2027-01-01")


def test_temporal_data_arrays_and_a_store_give_the_scores_of_their_table(tmp_path):
    from torch_geometric.data import Data, TemporalData

    rows = PLAIN.drop(columns="channel").dropna()[:500]
    table = load_tables(rows)
    detector = OCGNN(entity="edges", **QUICK).fit(table, label_use="train")
    source, target, amount, label = (torch.tensor(rows[name].to_numpy()) for name in rows if name != "time")
    seconds = torch.tensor(((rows.time - pd.Timestamp(0)) // pd.Timedelta("1s")).to_numpy())
    save_store(table, tmp_path / "store")
    for graph in (
        TemporalData(src=source, dst=target, t=seconds, msg=amount[:, None], y=label),
        Data(
            edge_index=torch.stack([source, target]),
            edge_time=seconds,
            edge_weight=amount,
            edge_label=label,
            num_nodes=60,
        ),
        open_store(tmp_path / "store"),
    ):
        other = OCGNN(entity="edges", **QUICK).fit(graph, label_use="train")
        assert other.protocol_.roles.counts()["anomalies"] == rows.label.sum()
        found = other.decision_function(graph, since="2026-01-04", until="2026-01-09")
        expected = detector.decision_scores_[rows.time.between("2026-01-04", "2026-01-09", "left")]
        np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_window_given_to_the_reader_is_kept_by_the_model(plain):
    graph = load_tables(PLAIN[:300], entity="edges", window="3d")
    detector = OCGNN(entity="edges", **QUICK).fit(graph)
    assert (detector.model_.layout.window, len(detector.decision_scores_)) == (3 * 86400, 300)
    with pytest.warns(UserWarning, match="window that was given is not used. .* the 30d before it"):
        plain.decision_function(load_tables(PLAIN, encoding=plain.encoding_, window="3d"))


@pytest.mark.parametrize("placeholder", ["1970-01-01", "2199-12-31"])
def test_a_placeholder_date_does_not_stretch_the_window(plain, placeholder):
    rows = PLAIN.assign(time=PLAIN.time.mask(PLAIN.index == 700, pd.Timestamp(placeholder)))
    detector = OCGNN(entity="edges", **QUICK).fit(load_tables(rows, entity="edges"))
    assert detector.model_.layout.periods == plain.model_.layout.periods


def test_the_entity_that_was_given_to_the_reader_is_ranked(plain):
    detector = OCGNN(**QUICK).fit(load_tables(PLAIN, entity="edges"))
    np.testing.assert_allclose(detector.decision_scores_, plain.decision_scores_)


def test_normals_beyond_the_sample_allow_a_low_false_alarm_rate():
    """A sample has 4,000 held-out normals, which allow no rate below 1 in 4,001."""
    rng = np.random.default_rng(0)
    source, target = rng.integers(500, size=(2, 40_000))
    rows = pd.DataFrame({"source": source, "target": target, "step": np.arange(40_000)})
    graph, normals = load_tables(rows, entity="edges"), np.arange(40_000)
    detector = OCGNN(entity="edges", false_alarm_rate=1e-4, **QUICK).fit(graph, normals)
    assert "0.01%, going by 24,000 held-out normals" in detector.model_.notes[-1]
    assert 1 <= detector.labels_.sum() <= 12
    with pytest.raises(InputError, match="there are 24,000 held out"):
        OCGNN(entity="edges", false_alarm_rate=1e-5).fit(graph, normals)


def test_trees_by_column_agree_with_trees_by_row():
    """Leaves of few values give early leaves, and splits whose two sides have the same mean."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(5, (1100, 7), generator=generator).float()
    columns = torch.randint(7, (20, 15), generator=generator, dtype=torch.int32)
    thresholds = torch.randint(5, (20, 15), generator=generator).float()
    leaves = torch.randint(2, (20, 16), generator=generator).float()
    leaves[0] = 0.25
    found = average_trees_by_column(x.T.contiguous(), columns, thresholds, leaves)
    torch.testing.assert_close(found, kernels.average_trees(x, columns, thresholds, leaves))
