"""The demo bank as the files that a bank would export."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pyarrow import csv, parquet

from ocgnn_scale.datasets.demo_bank import CONFIRMED, SCHEMA, TRUTH, honest, rings, truth_of_edges
from ocgnn_scale.datasets.demo_bank.ledger import (
    CUSTOMERS,
    DAYS,
    FIRST_DAY,
    HISTORY,
    HONEST,
    MERCHANTS,
    Array,
    Ledger,
)

_CONFIRMED_SHARE = 0.35  # of the members of the rings that were found out before May
_REVIEWED_DAYS, _DISMISSED = 7, 40
_CHANNELS = {"transfer": ("app", "web", "branch"), "purchase": ("card", "online", "phone")}
# For each relation: the column of its sources, that of its targets, and the targets' type.
_RELATIONS = {
    "transfer": ("payer", "payee", "customer"),
    "purchase": ("customer_id", "merchant_id", "merchant"),
    "login": ("customer_id", "device_id", "device"),
}


def write_whole(folder: Path) -> None:
    """Write each table as one file, with the schema, the confirmed cases and the truth."""
    bank = Bank()
    folder.mkdir()
    for name, table in bank.tables.items():
        parquet.write_table(table, folder / f"{name}s.parquet")
    _write_schema(folder, bank.tables, lambda name: f"{name}s.parquet")
    bank.write_lists(folder)


def write_by_day(folder: Path) -> None:
    """Write March and April as one export and each day of May as another, with a schema for each and all."""
    bank = Bank()
    periods = {"history": (-np.inf, HISTORY)}
    periods |= {f"days/{_dates(day)}": (day, day + 1) for day in range(HISTORY, DAYS)}
    for place, (start, end) in periods.items():
        names = [name for name, days in bank.days.items() if ((days >= start) & (days < end)).any()]
        for name in names:
            rows = bank.tables[name].filter((bank.days[name] >= start) & (bank.days[name] < end))
            _write_csv(folder / place / f"{name}s.csv", rows)
        _write_schema(folder / place, names, lambda name: f"{name}s.csv")
    _write_schema(
        folder,
        bank.tables,
        lambda name: [f"history/{name}s.csv", *[f"days/*/{name}s.csv"] * (name != "merchant")],
    )
    bank.write_lists(folder)


class Bank:
    """The tables, by node type or relation, and in `days` the time of each of their rows."""

    def __init__(self) -> None:
        self.ledger = ledger = Ledger(seed=0)
        honest.live(ledger)
        rings.plant(ledger)
        # Devices are numbered at random, since the order in which they were made would give the rings away.
        self._device_numbers = ledger.rng.permutation(ledger.devices)
        customers = {
            "customer_id": self._ids("customer", np.arange(CUSTOMERS)),
            "segment": ledger.segment,
            "age": ledger.age,
            "income": ledger.income.astype(int),
            "opened": _dates(ledger.opened),
        }
        merchants = {"merchant_id": self._ids("merchant", np.arange(MERCHANTS)), "trade": ledger.trade}
        self.tables = {"customer": pa.table(customers), "merchant": pa.table(merchants)}
        self.days = {"customer": ledger.opened, "merchant": np.zeros(MERCHANTS)}
        self.fraud: dict[str, pa.Table] = {}
        for relation in _RELATIONS:
            self._add(relation)

    def write_lists(self, folder: Path) -> None:
        """The truth, what was confirmed before May, and the verdicts as they stand a week into May."""
        rng = np.random.default_rng(1)
        members, kinds, numbers, starts = map(np.array, zip(*self.ledger.members, strict=True))
        ids = self._ids("customer", members)
        truth = {"customer_id": ids, "pattern": kinds, "ring": numbers, "start": _times(starts)}
        _write_csv(folder / TRUTH, pa.table(truth))
        for relation, rows in self.fraud.items():
            _write_csv(folder / truth_of_edges(relation), rows)

        found_out = np.ceil(starts + rng.uniform(4, 12, len(starts)))
        is_confirmed = rng.random(len(starts)) < _CONFIRMED_SHARE
        cases = pa.table({"customer_id": ids, "date": _dates(found_out)})
        _write_csv(folder / CONFIRMED, cases.filter(is_confirmed & (found_out < HISTORY)))
        reviewed = HISTORY + _REVIEWED_DAYS
        is_new = (found_out >= HISTORY) & (found_out < reviewed)
        _write_csv(
            folder / "verdicts" / CONFIRMED, cases.filter(is_new | is_confirmed & (found_out < HISTORY))
        )

        # The alerts that come to nothing are those on honest customers who have just made a large transfer.
        payers, _, days, amounts, _ = self.ledger.rows("transfer")
        rows = np.flatnonzero((days >= HISTORY) & (days < reviewed - 2) & ~np.isin(payers, members))
        rows = rows[np.argsort(-amounts[rows], kind="stable")]
        rows = rows[np.sort(np.unique(payers[rows], return_index=True)[1])[:_DISMISSED]]
        dismissed = {"customer_id": self._ids("customer", payers[rows]), "date": _dates(days[rows] + 1)}
        _write_csv(folder / "verdicts" / "dismissed.csv", pa.table(dismissed))

    def _add(self, relation: str) -> None:
        sources, targets, days, amounts, numbers = self.ledger.rows(relation)
        source, target, target_type = _RELATIONS[relation]
        columns: dict[str, Any] = {
            f"{relation}_id": self._ids(relation, np.arange(len(days))),
            source: self._ids("customer", sources),
            target: self._ids(target_type, targets),
            "time": _times(days),
        }
        if relation in _CHANNELS:
            columns["amount"] = np.maximum(0.5, amounts).round(2)
            columns["channel"] = self.ledger.rng.choice(_CHANNELS[relation], len(days), p=[0.6, 0.32, 0.08])
        self.tables[relation], self.days[relation] = pa.table(columns), days
        listed = {f"{relation}_id": columns[f"{relation}_id"], "ring": numbers.astype(int)}
        self.fraud[relation] = pa.table(listed).filter(numbers != HONEST)

    def _ids(self, kind: str, numbers: Array) -> list[str]:
        """Such as C0017 for a customer and T00042 for a transfer."""
        numbers = self._device_numbers[numbers.astype(int)] if kind == "device" else numbers.astype(int)
        digits = 5 if kind in _RELATIONS else 4
        return [f"{kind[0].upper()}{number + 1:0{digits}}" for number in numbers.tolist()]


def _times(days: ArrayLike) -> Array:
    return np.asarray(FIRST_DAY + np.floor(np.multiply(days, 86_400)).astype("timedelta64[s]"))


def _dates(days: ArrayLike) -> Array:
    return _times(days).astype("datetime64[D]")


def _write_csv(path: Path, table: pa.Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(f"{','.join(table.column_names)}\n".encode())
        csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))


def _write_schema(folder: Path, names: Iterable[str], files: Callable[[str], str | list[str]]) -> None:
    sections = []
    for name in names:
        lines = [
            f"[{'edges' if name in _RELATIONS else 'nodes'}.{name}]",
            f"file = {json.dumps(files(name))}",
            f'id = "{name}_id"',
        ]
        if name in _RELATIONS:
            source, target, target_type = _RELATIONS[name]
            lines.append(f'source = {{ column = "{source}", type = "customer" }}')
            lines.append(f'target = {{ column = "{target}", type = "{target_type}" }}')
        elif name == "customer":
            lines.append('time = "opened"')
        sections.append("".join(f"{line}\n" for line in lines))
    (folder / SCHEMA).write_text("\n".join(sections))
