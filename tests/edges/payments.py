"""A small bank whose transfers are ranked. Its times are whole hours, so that many edges share a moment."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-01-01")
QUICK = {"steps": 20, "hidden": 8, "embedding_dim": 4, "device": "cpu"}

SCHEMA = """
[nodes.customer]
file = "customers.csv"
id = "customer_id"

[edges.transfer]
file = "transfers.csv"
id = "transfer_id"
source = { column = "payer", type = "customer" }
target = { column = "payee", type = "customer" }

[edges.login]
file = "logins.csv"
source = { column = "customer_id", type = "customer" }
target = { column = "device", type = "device" }

[edges.holds]
file = "cards.csv"
source = { column = "customer_id", type = "customer" }
target = { column = "card", type = "card" }
"""


def hours(values):
    return START + pd.to_timedelta(values, unit="h")


def tables(seed=0, count=1500, customers=60, days=30):
    """Every third day, one customer sends eight large transfers within an hour. Those have the label 1."""
    rng = np.random.default_rng(seed)
    payer, moments = rng.integers(customers, size=count), rng.integers(24 * days, size=count)
    payee, amount = (payer + rng.integers(-4, 5, count)) % customers, rng.lognormal(4, 0.6, count)
    label = np.zeros(count, int)
    for number, day in enumerate(range(2, days, 3)):
        rows = slice(8 * number, 8 * number + 8)
        payer[rows], payee[rows] = rng.integers(customers), rng.integers(customers, size=8)
        moments[rows], label[rows] = 24 * day + 3, 1
        amount[rows] *= 10
    amount[rng.random(count) < 0.02] = np.nan
    transfers = pd.DataFrame(
        {"payer": payer, "payee": payee, "time": hours(moments), "amount": amount.round(2)}
    )
    transfers = transfers.assign(channel=rng.choice(["app", "web", "branch"], count), label=label)
    transfers = transfers.sort_values("time", kind="stable", ignore_index=True)
    transfers.insert(0, "transfer_id", [f"T{number:04}" for number in range(count)])
    users, everyone = rng.integers(customers, size=count // 3), np.arange(customers)
    return {
        "transfers": transfers,
        "logins": pd.DataFrame(
            {
                "customer_id": users,
                "device": users // 2,
                "time": hours(rng.integers(24 * days, size=len(users))),
            }
        ),
        "cards": pd.DataFrame({"customer_id": users[:customers], "card": everyone}),
        "customers": pd.DataFrame(
            {
                "customer_id": everyone,
                "income": rng.lognormal(10, 0.5, customers).round(),
                "opened": hours(-24 * rng.integers(1, 900, customers)),
            }
        ),
    }


def write(folder, frames):
    """Returns the schema's path."""
    folder.mkdir(exist_ok=True)
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    (folder / "bank.toml").write_text(SCHEMA)
    return folder / "bank.toml"
