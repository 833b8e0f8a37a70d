"""Time each feature through the command and through the API, on a small and a large generated input.

    python -m bench.features [--only 'tables*'] [--size small]

Nothing is tuned on these inputs: the rows are there to show a feature that costs far more than its fellows.
A command counts from the interpreter's start to its exit. The API's calls run in this process, after a
rehearsal that imports and compiles, and count from reading the input to the result in memory.
"""

import argparse
import json
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from pyarrow import parquet

import ocgnn_scale
from bench import tables
from bench.speed.outcome import RESULTS
from bench.watch import COMMAND, watch
from ocgnn_scale import OCGNN, load_dataset, load_tables
from ocgnn_scale.benchmark.machine import describe_host
from ocgnn_scale.datasets import append_export, prepare_dataset
from ocgnn_scale.graph import save_store

# A graph's nodes, undirected edges and features; and the accounts and transactions of a pair of tables.
SIZES = {
    "rehearsal": ("1500,9000,48", (300, 4_000)),
    "small": ("20000,300000,48", (5_000, 80_000)),
    "large": ("400000,6000000,48", (100_000, 1_600_000)),
}
_UNTIL, _LAST_DAYS = "2024-03-01", "2024-03-27"


class Feature(NamedTuple):
    name: str
    command: str
    call: Callable[[], object]


def on_a_graph(size: str, folder: Path) -> Iterator[Feature]:
    """Later features read the store and the run that the first two leave."""
    source, store, run, nodes = (
        f"synthetic:{size}",
        folder / "store",
        folder / "run",
        list(range(0, 1000, 50)),
    )
    (listed := folder / "nodes.txt").write_text("".join(f"{node}\n" for node in nodes))
    data = f"--dataset {store}"

    def trained(name: str, **settings: Any) -> Feature:
        flags = " ".join(f"--{key} {value}" for key, value in settings.items())
        return Feature(
            name,
            f"train {data} {flags} --out {folder / 'other' if settings else run} --overwrite",
            lambda: OCGNN(**settings).fit(load_dataset(store), label_use="evaluate"),
        )

    def applied(name: str, command: str, method: str, *arguments: object) -> Feature:
        return Feature(
            name,
            f"{command} {run} {data}",
            lambda: getattr(OCGNN.load(run), method)(load_dataset(store), *arguments),
        )

    yield Feature(
        "prepare",
        f"prepare --dataset {source} --out {store}",
        lambda: prepare_dataset(source, folder / "copy"),
    )
    yield trained("train")
    yield trained("train, paper recipe", recipe="paper")
    for encoder in ("gat", "gin", "sage-max"):
        yield trained(f"train, {encoder}", encoder=encoder)
    for objective in ("classify", "similarity"):
        yield trained(f"train, {objective}", objective=objective)
    yield applied("score", f"score --out {folder / 'scores.csv'}", "score_table")
    yield applied(
        "score 20 nodes", f"score --nodes {listed} --out {folder / 'few.csv'}", "score_table", nodes
    )
    yield applied("embed", f"embed --out {folder / 'embeddings.npy'}", "embed")
    yield applied("explain 20 nodes", f"explain --nodes {listed}", "explain", nodes)
    yield Feature(
        "evaluate, one seed",
        f"evaluate {data} --seeds 1",
        lambda: ocgnn_scale.evaluate(load_dataset(store), OCGNN(), seeds=1),
    )


def on_tables(size: tuple[int, int], folder: Path) -> Iterator[Feature]:
    edges, accounts = tables.files(folder, *size, ".parquet")
    cases = parquet.read_table(accounts)["id"][:40].to_pylist()
    (listed := folder / "cases.txt").write_text("\n".join(cases))
    truth = dict.fromkeys(cases, _LAST_DAYS)
    (dated := folder / "truth.csv").write_text(
        "id,time\n" + "".join(f"{one},{_LAST_DAYS}\n" for one in cases)
    )
    data, run, edge_run = f"--edges {edges} --features {accounts}", folder / "table-run", folder / "edge-run"

    def scored(model: Path, **options: Any) -> object:
        detector = OCGNN.load(model)
        return detector.score_table(load_tables(edges, accounts, encoding=detector.encoding_), **options)

    yield Feature(
        "tables: train with cases, until a date",
        f"train {data} --anomalies {listed} --until {_UNTIL} --out {run}",
        lambda: OCGNN().fit(load_tables(edges, accounts, until=_UNTIL), anomalies=cases),
    )
    yield Feature(
        "tables: the day's top 50",
        f"score {run} {data} --top 50 --out {folder / 'alerts.csv'}",
        lambda: scored(run, top=50),
    )
    yield Feature(
        "tables: the same with a report",
        f"score {run} {data} --top 50 --out {folder / 'alerts.csv'} --report {folder / 'alerts.html'}",
        lambda: scored(run, top=50, report=folder / "same.html"),
    )
    yield Feature(
        "tables: prepare all but four days",
        f"prepare {data} --until {_LAST_DAYS} --out {folder / 'growing'}",
        lambda: save_store(load_tables(edges, accounts, until=_LAST_DAYS), folder / "grown"),
    )
    yield Feature(
        "tables: append the whole export",
        f"prepare {data} --append --out {folder / 'growing'}",
        lambda: append_export(folder / "grown", edges, accounts),
    )
    yield Feature(
        "tables: back-test four days",
        f"backtest {data} --from {_LAST_DAYS} --top 50 --truth {dated}",
        lambda: ocgnn_scale.backtest(load_tables(edges, accounts), from_=_LAST_DAYS, top=50, truth=truth),
    )
    yield Feature(
        "tables: train on edges",
        f"train {data} --entity edges --out {edge_run}",
        lambda: OCGNN(entity="edges").fit(load_tables(edges, accounts, entity="edges")),
    )
    yield Feature(
        "tables: score edges",
        f"score {edge_run} {data} --out {folder / 'edges.csv'}",
        lambda: scored(edge_run),
    )


def measure(size: str, patterns: list[str]) -> dict[str, dict[str, float]]:
    graph, table_sizes = SIZES[size]
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for feature in (*on_a_graph(graph, Path(folder)), *on_tables(table_sizes, Path(folder))):
            if any(fnmatch(feature.name, pattern) for pattern in patterns):
                usage, began = watch(*COMMAND, *shlex.split(feature.command)), time.perf_counter()
                feature.call()
                found[feature.name] = {
                    "command": round(usage.seconds, 2),
                    "api": round(time.perf_counter() - began, 2),
                    "peak_gib": round(usage.resident / 2**30, 2),
                }
                print(f"{size:<10}{feature.name:<42}{found[feature.name]}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", default=["*"], help="names, or patterns with *")
    parser.add_argument("--size", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--out", type=Path, default=RESULTS.with_name("features.json"))
    options = parser.parse_args()
    sizes = {size: measure(size, options.only) for size in options.size}
    sizes.pop("rehearsal", None)
    options.out.write_text(json.dumps({"hardware": describe_host(), "seconds": sizes}, indent=1) + "\n")


if __name__ == "__main__":
    main()
