import pandas as pd
import pytest

from ocgnn_scale.datasets import demo_bank
from ocgnn_scale.datasets.demo_bank.exports import write_by_day
from ocgnn_scale.datasets.demo_bank.rings import KINDS
from tests.commands import run_here


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    write_by_day(folder := tmp_path_factory.mktemp("bank"))
    return folder


def joined(bank, name):
    parts = [bank / "history" / f"{name}.csv", *sorted(bank.glob(f"days/*/{name}.csv"))]
    return pd.concat(map(pd.read_csv, parts), ignore_index=True)


@pytest.mark.parametrize("name", ["customers", "merchants", "transfers", "purchases", "logins"])
def test_the_exports_add_up_to_the_data_set(bank, name):
    whole = pd.read_parquet(demo_bank.cached_folder() / f"{name}.parquet")
    assert joined(bank, name).astype(str).equals(whole.astype(str))


def test_a_days_export_holds_that_day(bank):
    days = sorted((bank / "days").iterdir())
    assert len(days) == 31
    assert all(pd.read_csv(day / "transfers.csv").time.str.startswith(day.name).all() for day in days)


def test_every_kind_of_ring_begins_both_in_the_history_and_in_may(bank):
    truth = pd.read_csv(bank / "truth.csv")
    assert truth.customer_id.is_unique
    assert truth.groupby(truth.start >= "2026-05").pattern.agg(set).tolist() == [set(KINDS)] * 2


@pytest.mark.parametrize("relation", ["transfer", "purchase", "login"])
def test_no_ring_acts_before_it_begins(bank, relation):
    rows = pd.read_csv(bank / demo_bank.truth_of_edges(relation)).merge(joined(bank, f"{relation}s"))
    rows = rows.merge(pd.read_csv(bank / "truth.csv")[["ring", "start"]])
    assert len(rows) > 100
    assert (rows.time >= rows.start).all()


def test_verdicts_are_right_and_come_after_the_fact(bank):
    truth = pd.read_csv(bank / "truth.csv").set_index("customer_id").start
    for file, known_by in (("confirmed.csv", "2026-05-01"), ("verdicts/confirmed.csv", "2026-05-08")):
        dates = pd.read_csv(bank / file).set_index("customer_id").date
        assert ((truth[dates.index] < dates) & (dates < known_by)).all()
    assert not pd.read_csv(bank / "verdicts/dismissed.csv").customer_id.isin(truth.index).any()


def test_the_command_writes_into_no_folder_that_is_in_use(capsys, tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "exists already" in run_here(capsys, "demo", tmp_path).err
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]
