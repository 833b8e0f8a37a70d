"""From a bank's tables to a ranked list of accounts, today and again tomorrow.

    python examples/analyst.py FOLDER

The bank is generated, with ten money mules among its accounts. Its tables are left in FOLDER, so that you can
try the command on them too.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from ocgnn_scale import OCGNN, load_tables
from ocgnn_scale.datasets.tables import read_nodes

ACCOUNTS, PAYMENTS = 2_000, 16_000
IDS = np.array([f"AC{number:05}" for number in range(ACCOUNTS)])


def export(folder: Path, month: str, seed: int) -> set[str]:
    """Write a month's tables, and return its mules: young accounts that pass large sums among themselves."""
    rng = np.random.default_rng(seed)
    start, mules = np.datetime64(f"{month}-01T00:00"), rng.choice(ACCOUNTS, 10, replace=False)
    ends, amounts = rng.integers(ACCOUNTS, size=(2, PAYMENTS)), rng.lognormal(4, 1, PAYMENTS)
    ends[:, :60], amounts[:60] = rng.choice(mules, (2, 60)), rng.uniform(7_000, 9_900, 60)
    ages = rng.integers(10, 3_000, ACCOUNTS)
    ages[mules] = rng.integers(5, 40, len(mules))

    folder.mkdir(parents=True, exist_ok=True)
    times = start + rng.integers(28 * 24 * 60, size=PAYMENTS)
    payments = {"from": IDS[ends[0]], "to": IDS[ends[1]], "amount": amounts.round(2), "time": times}
    pd.DataFrame(payments).to_csv(folder / "transactions.csv", index=False)
    accounts = {
        "account_id": IDS,
        "balance": rng.lognormal(7, 1.5, ACCOUNTS).round(2),
        "country": rng.choice(["DE", "FR", "NL", ""], ACCOUNTS, p=[0.5, 0.3, 0.15, 0.05]),
        "opened": start.astype("datetime64[D]") - ages,
    }
    pd.DataFrame(accounts).to_csv(folder / "accounts.csv", index=False)
    (folder / "good.txt").write_text("\n".join(rng.choice(np.delete(IDS, mules), 800, replace=False)))
    return set(IDS[mules])


def main(folder: Path) -> None:
    today, later = folder / "march", folder / "april"
    export(today, "2024-03", seed=0)
    mules = export(later, "2024-04", seed=1)

    graph = load_tables(today / "transactions.csv", today / "accounts.csv")
    print(*graph.notes, sep="\n")
    good = graph.names(read_nodes(today / "good.txt", graph))
    OCGNN().fit(graph, normals=good).save(folder / "model")

    # The model's encoding reads the new tables as it read the old ones.
    detector = OCGNN.load(folder / "model")
    graph = load_tables(later / "transactions.csv", later / "accounts.csv", encoding=detector.encoding_)
    scores = pd.DataFrame(detector.score_table(graph, false_alarm_rate=0.01), index=graph.ids.to_pylist())
    top = scores.nlargest(10, "score")
    print(top[["score", "flagged", "p_value"]])
    print(f"Flagged {scores.flagged.sum()} of {len(scores)} accounts")
    print(f"{len(mules & set(top.index))} of the 10 highest scores are mules")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
