"""Time the preparation of an analyst's tables.

    python bench/tables.py FOLDER [--nodes 1000000] [--edges 10000000] [--suffix .csv]

The tables are generated into FOLDER unless they are there. Only `load_tables` is timed, in a fresh process.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

START, DAYS = np.datetime64("2024-01-01T00:00:00"), 90

MEASURE = """
import json, resource, sys, time
from ocgnn_scale.datasets.tables import load_tables
start, cpu = time.perf_counter(), time.process_time()
graph = load_tables(*sys.argv[1:])
print(json.dumps({
    "seconds": round(time.perf_counter() - start, 1), "cpu_seconds": round(time.process_time() - cpu, 1),
    "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    "nodes": graph.num_nodes, "edges": graph.num_edges, "features": graph.num_features,
}))
"""


def generate(nodes: int, edges: int, seed: int = 0, days: int = DAYS) -> tuple[pa.Table, pa.Table]:
    """Transactions between accounts of heavy-tailed popularity, and the accounts, both in random order."""
    rng = np.random.default_rng(seed)
    numbers = pa.array(rng.permutation(nodes) * 97 + 10**9).cast(pa.string())
    ids = pc.binary_join_element_wise("ACC", numbers, "")

    def pick(values: list[str], count: int) -> pa.Array:
        return pa.array(values).take(rng.zipf(1.7, count) % len(values))

    transactions = {
        "from": ids.take((nodes * rng.random(edges) ** 2).astype(np.int64)),
        "to": ids.take((nodes * rng.random(edges) ** 3).astype(np.int64)),
        "amount": rng.lognormal(4, 1.5, edges).round(2),
        "time": START + rng.integers(0, days * 86_400, edges),
    }
    accounts = {
        "id": ids,
        "balance": rng.lognormal(7, 2, nodes).round(2),
        "age": pa.array(rng.integers(18, 90, nodes), mask=rng.random(nodes) < 0.05),
        "logins": rng.poisson(12, nodes),
        "country": pick([a + b for a in "ABCDEFGH" for b in "KLMNO"], nodes),
        "plan": pick(["business", "free", "plus"], nodes),
        "verified": rng.random(nodes) < 0.8,
        "opened": np.datetime64("2015-01-01") + rng.integers(0, 9 * 365, nodes),
    }
    return pa.table(transactions), pa.table(accounts)


def files(folder: Path, nodes: int, edges: int, suffix: str = ".csv") -> list[Path]:
    """The transactions and the accounts, which are generated into the folder unless they are there."""
    paths = [folder / f"{name}-{nodes}-{edges}{suffix}" for name in ("transactions", "accounts")]
    if not all(path.exists() for path in paths):
        folder.mkdir(parents=True, exist_ok=True)
        write = csv.write_csv if suffix == ".csv" else parquet.write_table
        for table, path in zip(generate(nodes, edges), paths, strict=True):
            write(table, path)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--suffix", choices=[".csv", ".parquet"], default=".csv")
    options = parser.parse_args()

    paths = files(options.folder, options.nodes, options.edges, options.suffix)
    run = subprocess.run([sys.executable, "-c", MEASURE, *paths], check=True, stdout=subprocess.PIPE)
    print(json.dumps({**json.loads(run.stdout), "file_mib": sum(p.stat().st_size for p in paths) >> 20}))


if __name__ == "__main__":
    main()
