import datetime

import numpy as np
import pytest

from ocgnn_scale.datasets.tables import load_tables


@pytest.fixture(scope="session")
def bank():
    """The rows, header first, of a small bank's transactions and accounts."""
    rng = np.random.default_rng(0)
    ids = [f"{number:03}" for number in range(40)]

    def day(within):
        return datetime.datetime(2024, 1, 1) + datetime.timedelta(seconds=int(rng.integers(within * 86_400)))

    transactions = [["from", "to", "amount", "time", "channel"]] + [
        [
            *rng.choice(ids, 2, replace=False),
            f"{rng.lognormal(6, 2):.2f}",
            str(day(60)),
            rng.choice(["card", "wire"]),
        ]
        for _ in range(200)
    ]
    accounts = [["account_id", "balance", "age", "country", "verified", "opened", "is_fraud"]] + [
        [
            name,
            f"{rng.lognormal(7, 2) - 300:.2f}",
            "" if at % 9 == 4 else str(rng.integers(18, 90)),
            rng.choice(["DE", "NA", "Côte d'Ivoire"]),
            rng.choice(["true", "false"]),
            str(day(300).date()),
            str(int(at % 10 == 0)),
        ]
        for at, name in enumerate(ids)
    ]
    return [[list(map(str, row)) for row in rows] for rows in (transactions, accounts)]


@pytest.fixture
def save(tmp_path):
    """Write text, or rows of cells, to a file."""

    def write(name, content):
        text = content if isinstance(content, str) else "".join(",".join(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def load(save):
    """Read a graph from the text, or the rows, of its tables."""

    def read(edges, nodes=None, **options):
        return load_tables(save("edges.csv", edges), nodes and save("nodes.csv", nodes), **options)

    return read


@pytest.fixture(scope="session")
def contents():
    """All that a graph holds, in a form that can be compared."""

    def of(graph):
        return {
            "ids": graph.ids.to_pylist(),
            "adjacency": (graph.indptr.tolist(), graph.indices.tolist()),
            "names": [name.casefold() for name in graph.feature_names],
            "x": graph.x.tolist(),
            "y": None if graph.y is None else graph.y.tolist(),
        }

    return of
