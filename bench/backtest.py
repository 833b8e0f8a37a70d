"""A month of daily alerts on two generated banks: what is caught, and how long the whole command takes.

python -m bench.backtest FOLDER     FOLDER holds bank/, with bank.toml, confirmed.txt and the truth
python -m bench.backtest --demo     demo:bank
python -m bench.backtest --dates    demo:bank's cases with their dates and without, at two windows
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bench.watch import COMMAND, watch
from ocgnn_scale.backtesting.outcome import MODEL
from ocgnn_scale.datasets import demo_bank
from ocgnn_scale.graph.times import DAY


def months(
    data: list[Any], settings: Mapping[str, list[Any]], budgets: Sequence[int], seeds: int
) -> Iterator[dict[str, Any]]:
    """A row for each setting, seed, budget and method. `settings` has each one's flags."""
    tops = [f"--top={top}" for top in budgets]
    for setting, flags in settings.items():
        for seed in range(seeds):
            with tempfile.TemporaryDirectory(prefix="ocgnn-scale-") as out:
                usage = watch(
                    *COMMAND, "backtest", *data, *flags, *tops, "--seed", seed, "--out", out, "--json"
                )
            found = json.loads(usage.output)
            for outcome in found["outcomes"]:
                yield outcome | {"setting": setting, "of": found["cases"], "seconds": usage.seconds}


def dated_and_not(cases: Path, folder: Path) -> dict[str, list[Any]]:
    pd.read_csv(cases).iloc[:, :1].to_csv(undated := folder / "undated.csv", index=False)
    return {
        f"{name}, {window}": ["--anomalies", path, "--window", window, "--no-baselines"]
        for window in ("61d", "14d")
        for name, path in {"Dated": cases, "Undated": undated}.items()
    }


def markdown(rows: pd.DataFrame) -> str:
    """A table of docs/alerts.md. Its last rows say more of the model's own alerts."""
    columns = list(rows.groupby(["setting", "top"], sort=False))
    lines = [["Method", *(f"{setting}, {top} a day" for (setting, top), _ in columns)]]
    lines.append(["---"] * len(lines[0]))
    for method in rows.method.unique():
        lines.append([method, *(_caught(part.caught[part.method == method]) for _, part in columns)])
    ours = [part[part.method == MODEL] for _, part in columns]
    lines += [
        ["Our alerts that came too early", *(f"{part.too_early.mean():.1f}" for part in ours)],
        ["Our precision", *(f"{part.precision.mean():.0%}" for part in ours)],
        ["Our median delay, in days", *(f"{part.median_delay.mean() / DAY:.1f}" for part in ours)],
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
    parser.add_argument("--dates", action="store_true", help="measure what the dates of cases are worth")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.demo or options.dates:
        bank, start = demo_bank.cached_folder(), "2026-05-01"
        truth, cases = bank / demo_bank.TRUTH, bank / demo_bank.CONFIRMED
    else:
        bank, start = options.folder.resolve() / "bank", "2026-03-01"
        truth, cases = bank / "truth_customers.parquet", bank / "confirmed.txt"
    data = ["--dataset", bank / "bank.toml", "--from", start, "--truth", truth]
    with tempfile.TemporaryDirectory(prefix="ocgnn-scale-") as folder:
        settings: dict[str, list[Any]] = {"With cases": ["--anomalies", cases], "Nothing known": []}
        if options.dates:
            settings = dated_and_not(cases, Path(folder))
        rows = pd.DataFrame(months(data, settings, (10,) if options.dates else (50, 10), options.seeds))
    print(f"Of {rows.of[0]} new cases, those caught: the mean of {options.seeds} seed(s), and the range\n")
    print(markdown(rows))
    print("\nSeconds of the whole command")
    print(rows.groupby("setting").seconds.agg(["median", "max"]).round(1).to_string())


if __name__ == "__main__":
    main()
