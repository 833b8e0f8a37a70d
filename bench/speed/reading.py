"""Time the way from OGB's raw files to a graph that is ready to train on, beside ogb's own reader.

    python -m bench.speed.reading [--size arxiv|products|NODES,EDGES,FEATURES] [--out results.json]

Both sides end with float32 features, labels and a symmetric CSR adjacency without loops or repeats, and are
checked to agree. ogb's reader stops at an edge list, so SciPy does the rest; its time alone is reported too.
Ours also writes its store and flushes it to disk, where ogb's cache file is left out. Imports and compilation
happen in a first turn that is not counted.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bench.ogb_layout import write_folder
from ocgnn_scale.datasets import generated, prepare_dataset


def ogb_reader(folder: Path) -> tuple[dict[str, Any], Any]:
    sys.modules["outdated"] = None  # type: ignore[assignment]  # or ogb checks its version over the network
    from ogb.io.read_graph_raw import read_csv_graph_raw

    with redirect_stdout(sys.stderr):
        (graph,) = read_csv_graph_raw(str(folder / "raw"))
    return graph, pd.read_csv(folder / "raw/node-label.csv.gz", header=None).to_numpy()[:, 0]


def symmetric_csr(graph: dict[str, Any]) -> Any:
    source, target = graph["edge_index"]
    shape = (graph["num_nodes"],) * 2
    one_way = sparse.csr_array((source != target, (target, source)), shape=shape)
    return one_way + one_way.T  # a sum drops the stored zeros, which are the loops


def turn(folder: Path, store: Path) -> dict[str, float]:
    """Seconds that each side takes, once."""
    start = time.perf_counter()
    ours = prepare_dataset(folder, store)
    prepared = time.perf_counter()
    theirs, labels = ogb_reader(folder)
    read = time.perf_counter()
    adjacency = symmetric_csr(theirs)
    end = time.perf_counter()

    np.testing.assert_array_equal(ours.indptr, adjacency.indptr)
    np.testing.assert_array_equal(ours.indices, adjacency.indices)
    np.testing.assert_array_equal(ours.x, theirs["node_feat"])
    np.testing.assert_array_equal(ours.y, labels)
    shutil.rmtree(store)
    return {"ours": prepared - start, "ogb": end - prepared, "ogb_reader_alone": read - prepared}


def measure(size: generated.Size, turns: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_folder(Path(scratch, "ogbn_arxiv"), size)
        _, *timed = (turn(folder, Path(scratch, "store")) for _ in range(1 + turns))
    seconds = {side: statistics.median(times[side] for times in timed) for side in timed[0]}
    speedups = {side: seconds[side] / seconds["ours"] for side in seconds if side != "ours"}
    return {"size": size._asdict(), "turns": timed, "median_seconds": seconds, "speedup_over": speedups}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", default="arxiv", type=generated.parse_size)
    parser.add_argument("--turns", default=5, type=int)
    parser.add_argument("--out", type=Path, help="also write the JSON here")
    arguments = parser.parse_args()
    print(text := json.dumps(measure(arguments.size, arguments.turns), indent=1))
    if arguments.out:
        arguments.out.write_text(text + "\n")


if __name__ == "__main__":
    main()
