"""A month of daily alerts on two generated banks: what is caught, and how long the whole command takes.

python -m bench.backtest FOLDER     FOLDER holds bank/, with bank.toml, confirmed.txt and the truth
python -m bench.backtest --demo     demo:bank
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from bench.watch import COMMAND, watch
from ocgnn_scale.datasets import demo_bank

BUDGETS = (50, 10)


def month(data: list[Any], cases: Path, seeds: int) -> Iterator[dict[str, Any]]:
    """A row for each method, budget and seed, with the confirmed cases and with nothing known."""
    budgets = [f"--top={top}" for top in BUDGETS]
    for known, flags in {"cases": ["--anomalies", cases], "nothing": []}.items():
        for seed in range(seeds):
            with tempfile.TemporaryDirectory(prefix="ocgnn-scale-") as out:
                usage = watch(
                    *COMMAND, "backtest", *data, *flags, *budgets, "--seed", seed, "--out", out, "--json"
                )
            found = json.loads(usage.output)
            for outcome in found["outcomes"]:
                yield outcome | {"known": known, "seed": seed, "of": found["cases"], "seconds": usage.seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/data/tables"))
    parser.add_argument("--demo", action="store_true", help="use demo:bank")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.demo:
        bank, start = demo_bank.cached_folder(), "2026-05-01"
        truth, cases = bank / demo_bank.TRUTH, bank / demo_bank.CONFIRMED
    else:
        bank, start = options.folder / "bank", "2026-03-01"
        truth, cases = bank / "truth_customers.parquet", bank / "confirmed.txt"
    data = ["--dataset", bank / "bank.toml", "--from", start, "--truth", truth]
    rows = pd.DataFrame(month(data, cases, options.seeds))
    table = rows.groupby(["known", "top", "method"], sort=False).agg(
        caught=("caught", "mean"),
        least=("caught", "min"),
        most=("caught", "max"),
        precision=("precision", "mean"),
        days=("median_delay", lambda delays: delays.mean() / 86_400),
    )
    print(f"Of {rows.of[0]} new cases, over {options.seeds} seed(s); days is the median delay")
    print(
        table.sort_index(level=["known", "top"], ascending=[True, False], sort_remaining=False)
        .round(2)
        .to_string()
    )
    print("\nSeconds of the whole command, with the baselines")
    print(rows.groupby("known").seconds.agg(["median", "max"]).round(1).to_string())


if __name__ == "__main__":
    main()
