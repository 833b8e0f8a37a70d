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
from ocgnn_scale.backtesting.outcome import MODEL
from ocgnn_scale.datasets import demo_bank
from ocgnn_scale.graph.times import DAY

BUDGETS = (50, 10)


def month(data: list[Any], cases: Path, seeds: int) -> Iterator[dict[str, Any]]:
    """A row for each method, budget and seed, with the confirmed cases and with nothing known."""
    budgets = [f"--top={top}" for top in BUDGETS]
    for known, flags in {"With cases": ["--anomalies", cases], "Nothing known": []}.items():
        for seed in range(seeds):
            with tempfile.TemporaryDirectory(prefix="ocgnn-scale-") as out:
                usage = watch(
                    *COMMAND, "backtest", *data, *flags, *budgets, "--seed", seed, "--out", out, "--json"
                )
            found = json.loads(usage.output)
            for outcome in found["outcomes"]:
                yield outcome | {"known": known, "seed": seed, "of": found["cases"], "seconds": usage.seconds}


def markdown(rows: pd.DataFrame) -> str:
    """The table of docs/alerts.md. Its last rows say more of the model's own alerts."""
    settings = list(rows.groupby(["known", "top"], sort=False))
    lines = [["Method", *(f"{known}, {top} a day" for (known, top), _ in settings)]]
    lines.append(["---"] * len(lines[0]))
    for method in rows.method.unique():
        lines.append([method, *(_caught(part.caught[part.method == method]) for _, part in settings)])
    ours = [part[part.method == MODEL] for _, part in settings]
    lines += [
        [f"{MODEL}: too early", *(f"{part.too_early.mean():.1f}" for part in ours)],
        [f"{MODEL}: precision", *(f"{part.precision.mean():.0%}" for part in ours)],
        [f"{MODEL}: median delay", *(f"{part.median_delay.mean() / DAY:.1f} days" for part in ours)],
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _caught(counts: pd.Series) -> str:
    if counts.empty:
        return "-"
    return f"{counts.mean():.1f}" + f" ({counts.min():.0f} to {counts.max():.0f})" * (counts.nunique() > 1)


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
        bank, start = options.folder.resolve() / "bank", "2026-03-01"
        truth, cases = bank / "truth_customers.parquet", bank / "confirmed.txt"
    data = ["--dataset", bank / "bank.toml", "--from", start, "--truth", truth]
    rows = pd.DataFrame(month(data, cases, options.seeds))
    print(f"Of {rows.of[0]} new cases, those caught: the mean of {options.seeds} seed(s), and the range\n")
    print(markdown(rows))
    print("\nSeconds of the whole command, with the baselines")
    print(rows.groupby("known").seconds.agg(["median", "max"]).round(1).to_string())


if __name__ == "__main__":
    main()
