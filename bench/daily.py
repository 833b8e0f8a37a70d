"""Time a day's work on a large store: `prepare --append`, and then `score --top 50`, as whole commands.

    python -m bench.daily FOLDER [--nodes 1000000] [--edges 10000000] [--days 3]

The store holds 90 days of the transfers of bench/tables.py, and the model reads all 90. A day's export is two
CSV files: its transfers, and the hundredth of the accounts whose balance has changed. Each export is also
appended to a store of only the last nine days, which shows whether that time follows the new rows.
The history, its stores and the model are made in FOLDER unless they are there, and are not timed.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from pyarrow import csv, parquet

from bench import tables
from bench.watch import COMMAND, watch

STORES = {"store": tables.DAYS, "short store": tables.DAYS // 10}
"""The days that each holds."""

_OPEN = "import sys; from ocgnn_scale.graph import open_store; open_store(sys.argv[1])"


def set_up(folder: Path, nodes: int, edges: int, days: int) -> None:
    length = tables.DAYS + days
    transfers, accounts = tables.generate(nodes, edges * length // tables.DAYS, days=length)
    day = (transfers["time"].to_numpy() - tables.START) // np.timedelta64(1, "D")
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(days):
        changed = accounts.take(np.arange(number, nodes, 100))
        changed = changed.set_column(1, "balance", pc.add(changed["balance"], 10))
        csv.write_csv(changed, folder / f"accounts-{number}.csv")
        csv.write_csv(transfers.filter(day == tables.DAYS + number), folder / f"transfers-{number}.csv")
    history, listed = folder / "history.parquet", folder / "accounts.parquet"
    parquet.write_table(accounts, listed)
    for store, held in STORES.items():
        parquet.write_table(transfers.filter((day >= tables.DAYS - held) & (day < tables.DAYS)), history)
        watch(*COMMAND, "prepare", "--edges", history, "--features", listed, "--out", folder / store)
    # The number of steps does not change what scoring costs.
    watch(*COMMAND, "train", "--dataset", folder / "store", "--steps", 20, "--out", folder / "run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--days", type=int, default=3)
    options = parser.parse_args()
    folder = options.folder.resolve() / f"daily-{options.nodes}-{options.edges}-{options.days}"
    if not (folder / "run" / "metrics.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        set_up(folder, options.nodes, options.edges, options.days)

    print("day  append s  score s  both s  peak GiB  append to the short store s")
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        for store in STORES:
            shutil.copytree(folder / store, work / store)
            watch(sys.executable, "-c", _OPEN, work / store)  # a copy is checked when it is first opened
        for number in range(options.days):
            export = ["--edges", folder / f"transfers-{number}.csv"]
            export += ["--features", folder / f"accounts-{number}.csv"]
            append, short = (
                watch(*COMMAND, "prepare", *export, "--out", work / store, "--append") for store in STORES
            )
            alerts = ["--top", 50, "--exclude", work / "alerts", "--out", work / "alerts" / f"{number}.csv"]
            score = watch(*COMMAND, "score", folder / "run", "--dataset", work / "store", *alerts)
            both, peak = append.seconds + score.seconds, max(append.resident, score.resident) / 2**30
            print(
                f"{number + 1:3}{append.seconds:10.1f}{score.seconds:9.1f}{both:8.1f}{peak:10.2f}"
                f"{short.seconds:29.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
