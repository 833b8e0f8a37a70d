"""How well the groups of a month's alerts match the rings that were planted in two generated banks.

python -m bench.groups FOLDER     FOLDER holds bank/, with bank.toml, confirmed.txt and the truth
python -m bench.groups --demo     demo:bank
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ocgnn_scale import OCGNN, Graph, load_dataset
from ocgnn_scale.datasets import as_of, demo_bank
from ocgnn_scale.decision.groups import group_periods

BUDGETS = (50, 10)


@dataclass(frozen=True)
class Bank:
    graph: Graph
    start: pd.Timestamp
    cases: list[str]
    rings: pd.Series
    """The ring of each customer that is in one, by id."""

    @classmethod
    def shared(cls, folder: Path) -> "Bank":
        truth, cases = pd.read_parquet(folder / "truth_customers.parquet"), folder / "confirmed.txt"
        return cls._of(folder, "2026-03-01", cases.read_text().split(), truth)

    @classmethod
    def demo(cls) -> "Bank":
        folder = demo_bank.cached_folder()
        truth, cases = (pd.read_csv(folder / name) for name in (demo_bank.TRUTH, demo_bank.CONFIRMED))
        return cls._of(folder, "2026-05-01", cases.customer_id.tolist(), truth)

    @classmethod
    def _of(cls, folder: Path, start: str, cases: list[str], truth: pd.DataFrame) -> "Bank":
        rings = truth.ring.set_axis(truth.customer_id.astype(str))
        return cls(load_dataset(folder / "bank.toml"), pd.Timestamp(start), cases, rings)


class Match(NamedTuple):
    whole: int
    """Of the `rings`, those whose alerted members are all in one group."""
    rings: int
    """Those with two or more alerted members."""
    most: int
    """The most rings in one group."""

    @classmethod
    def of(cls, alerts: pd.DataFrame, within: Sequence[str], group: str) -> "Match":
        """Alerts are compared where they agree in the columns `within`."""
        members = alerts.dropna(subset="ring")
        rings = members.groupby([*within, "ring"])[group].agg(["size", "nunique"]).query("size > 1")
        most = members.groupby([*within, group]).ring.nunique().max()
        return cls(int((rings["nunique"] == 1).sum()), len(rings), int(most))

    def __str__(self) -> str:
        return f"{self.whole} of {self.rings} ({self.whole / self.rings:.0%}) | {self.most}"


def replay(
    bank: Bank, detector: OCGNN, cases: list[str] | None, tops: Sequence[int], days: int = 31
) -> dict[int, pd.DataFrame]:
    """For each budget its alerts, with the day's "group" and the "month_group" that a back-test gives."""
    found: dict[int, list[pd.DataFrame]] = {top: [] for top in tops}
    for day in range(days):
        end = bank.start + pd.Timedelta(days=day + 1)
        graph = detector.graph_for(as_of(bank.graph, end, detector.window, detector.encoding_))
        for top, earlier in found.items():
            exclude = [name for alerts in earlier for name in alerts.node]
            columns: Any = detector.score_table(graph, top=top, exclude=exclude, anomalies=cases)
            table = pd.DataFrame(columns).assign(node=graph.names(np.arange(graph.num_nodes)), day=day)
            earlier.append(table[table.flagged].sort_values("score", ascending=False, kind="stable"))
    return {top: _month(bank, periods) for top, periods in found.items()}


def _month(bank: Bank, periods: list[pd.DataFrame]) -> pd.DataFrame:
    nodes = [bank.graph.locate(alerts.node.tolist()) for alerts in periods]
    groups = group_periods(bank.graph, nodes, [alerts.score.to_numpy() for alerts in periods])
    alerts = pd.concat(periods, ignore_index=True)
    return alerts.assign(month_group=groups, ring=alerts.node.map(bank.rings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/data/tables"))
    parser.add_argument("--demo", action="store_true", help="use demo:bank")
    options = parser.parse_args()
    bank = Bank.demo() if options.demo else Bank.shared(options.folder / "bank")
    print("| Known | A day | Whole in a day | Most rings | Whole in the month | Most rings |")
    print("|---|---|---|---|---|---|")
    for known, cases in {f"{len(bank.cases)} cases": bank.cases, "Nothing": None}.items():
        detector = OCGNN().fit(bank.graph, anomalies=cases, until=bank.start)
        for top, alerts in replay(bank, detector, cases, BUDGETS).items():
            daily, monthly = Match.of(alerts, ["day"], "group"), Match.of(alerts, [], "month_group")
            print(f"| {known} | {top} | {daily} | {monthly} |")


if __name__ == "__main__":
    main()
