"""How fast single edges are scored.

    python -m bench.edge_speed peer [FOLDER]     beside snapml's GraphFeaturePreprocessor with XGBoost
    python -m bench.edge_speed scale [FOLDER]    train on DARPA, and on ten times as many edges, under 4 GiB

`peer` builds an environment for snapml with micromamba. Both sides learn from the labels of the first 70% of
a table. They are then timed from all its edges in memory to their scores, and judged on the last 15%.
"""

import argparse
import json
import os
import resource
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray
from pyarrow import parquet

from bench import environments
from bench.edge_peer import WINDOWS, Timing, timed
from bench.edge_quality import FOLDER, GRAPHS, TRAINED, labels_of, quality, read
from bench.speed.turns import KEEPING_ALLOCATOR
from bench.watch import COMMAND, watch
from ocgnn_scale import OCGNN, load_tables

Row = dict[str, Any]
Scorer = Callable[[], NDArray[Any]]

_MOST_EDGES = 120_000  # snapml's time grows with the square of a flood, so DARPA is thinned evenly to this
_GIB = 2**30


def ours(table: Any) -> Scorer:
    past = load_tables(table[: int(TRAINED * len(table))], entity="edges")
    detector = OCGNN(entity="edges", device="cpu").fit(past, label_use="train")
    whole = load_tables(table.drop(columns="label"), encoding=detector.encoding_)
    return lambda: detector.decision_function(whole)


def snapml_with_xgboost(table: Any) -> Iterator[tuple[str, Timing]]:
    """A run for each of its windows, in a process of its own."""
    ends = pd.factorize(pd.concat([table.source, table.target]))[0].reshape(2, -1)
    times = table.time - table.time[0]
    times = times.dt.total_seconds() if times.dtype.kind == "m" else times
    own = table.drop(columns=["source", "target", "time", "label"])
    columns = [own[name] if own[name].dtype.kind == "f" else pd.factorize(own[name])[0] for name in own]
    edges = np.column_stack([np.arange(len(table)), *ends, times, *columns]).astype(np.float64)
    with tempfile.TemporaryDirectory(prefix="ocgnn-scale-") as folder:
        given, out = Path(folder, "edges.npz"), Path(folder, "out.npz")
        labels = labels_of(table)[: int(TRAINED * len(table))]
        np.savez(given, edges=edges, labels=labels, has_amount="amount" in own)
        program = environments.python("snapml"), "-m", "bench.edge_peer"
        watch(*program, given, out, torch.get_num_threads(), env=KEEPING_ALLOCATOR)
        found = dict(np.load(out))
    for at, fraction in enumerate(WINDOWS):
        name = f"snapml, 1/{fraction} of the span, {found['threads'][at]} thread(s)"
        yield name, Timing(*(found[field][at] for field in Timing._fields))


def beside_the_peer(table: Any) -> Iterator[Row]:
    table = table[:: -(-len(table) // _MOST_EDGES)].reset_index(drop=True)
    labels, own = labels_of(table), timed(ours(table), 5)
    for name, (seconds, cpu_seconds, scores) in [("ocgnn-scale", own), *snapml_with_xgboost(table)]:
        yield {
            "method": name,
            "edges a second": round(len(table) / seconds),
            "times our time": seconds / own.seconds,
            "times our CPU time": cpu_seconds / own.cpu_seconds,
            **quality(scores, labels),
        }


def at_scale(folder: Path, copies: int, cap_gib: float, flags: list[str]) -> Row:
    """`train`, from the table to written scores. Each copy of DARPA follows the last, with new hosts."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (int(cap_gib * _GIB),) * 2)

    table = read(folder, "darpa")
    span, hosts = table.time.max() - table.time.min(), 1 + max(table.source.max(), table.target.max())
    with tempfile.TemporaryDirectory(prefix="ocgnn-scale-") as name:
        edges, run = Path(name, "edges.parquet"), Path(name, "run")
        with parquet.ParquetWriter(edges, pa.Schema.from_pandas(table, preserve_index=False)) as writer:
            for copy in range(copies):
                moved = {end: table[end] + np.int32(copy * hosts) for end in ("source", "target")}
                rows = table.assign(time=table.time + copy * span, **moved)
                writer.write_table(pa.Table.from_pandas(rows, writer.schema))
        arguments = "train", "--edges", edges, "--entity", "edges", "--out", run, "--json"
        before = os.times()
        usage = watch(*COMMAND, *arguments, *flags, setup=cap)
        cpu_seconds = sum(os.times()[2:4]) - sum(before[2:4])  # of child processes
    metrics = json.loads(usage.output)
    cost = {"seconds": usage.seconds, "CPU seconds": cpu_seconds}
    cost |= {"private GiB": usage.private / _GIB, "disk GiB": usage.disk / _GIB}
    return {"edges": metrics["nodes"], **cost, **metrics["seconds"], "AUROC": metrics["auroc"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["peer", "scale"])
    parser.add_argument("folder", type=Path, nargs="?", default=FOLDER)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS, help="for peer")
    parser.add_argument("--copies", nargs="+", type=int, default=[1, 10], help="of DARPA, for scale")
    parser.add_argument("--cap-gib", type=float, default=4)
    parser.add_argument("--hide-labels", action="store_true", help="for scale; unset, all are trained on")
    options = parser.parse_args()
    if options.task == "peer":
        for name in options.graphs:
            rows = pd.DataFrame(beside_the_peer(read(options.folder, name)))
            print(name, rows.round(3).to_string(index=False), sep="\n", flush=True)
        return
    flags = ["--hide-labels"] * options.hide_labels
    rows = pd.DataFrame(at_scale(options.folder, copies, options.cap_gib, flags) for copies in options.copies)
    print(rows.assign(**{"times the first": rows.seconds / rows.seconds[0]}).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
