"""A small shop's tables with times, for the tests of `until`, windows and appending."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-01-01")
DAYS = 30
QUICK = {"steps": 3, "hidden": 8, "embedding_dim": 4, "device": "cpu"}

SCHEMA = {
    "customers": '[nodes.customer]\nfile = "customers.csv"\nid = "id"\ntime = "opened"\n',
    "transfers": """[edges.transfer]
file = "transfers.csv"
source = { column = "payer", type = "customer" }
target = { column = "payee", type = "customer" }
""",
    "logins": """[edges.login]
file = "logins.csv"
source = { column = "customer", type = "customer" }
target = { column = "device", type = "device" }
""",
}


def day(number):
    return START + pd.Timedelta(days=number)


def tables(seed=0, rows=900):
    """Customers keep joining, and the channel "phone" is only used in the second half."""
    rng = np.random.default_rng(seed)

    def moments(count):
        return START + pd.to_timedelta(np.sort(rng.integers(0, DAYS * 86_400, count)), "s")

    def known_at(times):
        return rng.integers(0, 40 + (times - START).days.to_numpy()).astype(str).astype(object)

    times = moments(rows)
    channels = np.where(
        (times > day(15)) & (rng.random(rows) < 0.5), "phone", rng.choice(["app", "web"], rows)
    )
    transfers = {"transaction_id": [f"T{at}" for at in range(rows)], "payer": "c" + known_at(times)}
    transfers |= {"payee": "c" + known_at(times), "time": times, "amount": rng.lognormal(3, 1, rows).round(2)}
    transfers |= {"channel": channels, "is_fraud": (rng.random(rows) < 0.1).astype(int)}
    times = moments(rows // 4)
    logins = {"customer": "c" + known_at(times), "device": "d" + known_at(times), "time": times}
    customers = {"id": [f"c{at}" for at in range(69)], "opened": [day(at - 39) for at in range(69)]}
    customers |= {"plan": rng.choice(["free", "plus"], 69), "age": rng.integers(18, 80, 69)}
    found = {"customers": customers, "transfers": transfers, "logins": logins}
    return {name: pd.DataFrame(columns) for name, columns in found.items()}


def between(frames, start, end):
    """The export of those days. The first has the customers who joined before, too."""
    found = {}
    for name, frame in frames.items():
        times = frame["opened" if name == "customers" else "time"]
        found[name] = frame[((times >= day(start)) | (start == 0)) & (times < day(end))]
    return found


def write_schema(folder, frames):
    """Tables without rows are left out."""
    folder.mkdir(parents=True)
    names = [name for name, frame in frames.items() if len(frame)]
    for name in names:
        frames[name].to_csv(folder / f"{name}.csv", index=False)
    (folder / "shop.toml").write_text("".join(SCHEMA[name] for name in names))
    return folder / "shop.toml"


def assert_same_graph(found, expected):
    assert (found.encoding, list(found.types)) == (expected.encoding, list(expected.types))
    for name, part in expected.types.items():
        assert found.types[name].ids.equals(part.ids)
        for field in ("x", "y", "indptr", "indices", "weights", "row_counts", "unseen"):
            np.testing.assert_array_equal(getattr(found.types[name], field), getattr(part, field), field)
    for one, other in zip(found.relations, expected.relations, strict=True):
        np.testing.assert_array_equal(one.indptr, other.indptr)
        np.testing.assert_array_equal(one.indices, other.indices)
    for one, other in zip(found.events, expected.events, strict=True):
        for field in ("key", "sources", "targets", "times", "y"):
            np.testing.assert_array_equal(getattr(one, field), getattr(other, field), field)
        np.testing.assert_equal(one.columns, other.columns)
        assert one.ids == other.ids
