"""How well single edges are ranked, with one set of defaults.

    python -m bench.edge_quality [FOLDER]     FOLDER holds bitcoin_otc/, sffsd/ and darpa/

A model is fitted on the first 70% of a table by time, and tested on the labelled edges of the last 15%.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ocgnn_scale import OCGNN, load_tables
from ocgnn_scale.evaluation.metrics import ranking_metrics

FOLDER = Path("../shared/data/tables")
GRAPHS = ("bitcoin_otc", "sffsd", "darpa")
TRAINED, TESTED = 0.7, 0.85  # where the first part ends, and where the last begins


def read(folder: Path, name: str) -> Any:
    return pd.read_parquet(folder / name / "edges.parquet").sort_values(
        "time", kind="stable", ignore_index=True
    )


def labels_of(table: Any) -> NDArray[np.int64]:
    """-1 is no label."""
    return np.asarray(table.label.astype(float).fillna(-1), np.int64)


def quality(
    scores: NDArray[Any], labels: NDArray[np.int64], start: float = TESTED
) -> dict[str, float | None]:
    tested = (labels >= 0) & (np.arange(len(labels)) >= int(start * len(labels)))
    found = ranking_metrics(scores[tested], labels[tested])
    return {
        "share of anomalies": labels[tested].mean(),
        "AUROC": found["auroc"],
        "AP": found["average_precision"],
    }


def measure(table: Any, seeds: int) -> Iterator[dict[str, Any]]:
    labels, past = labels_of(table), load_tables(table[: int(TRAINED * len(table))], entity="edges")
    whole = load_tables(table.drop(columns="label"), encoding=past.encoding)
    later_normals = (labels == 0) & (np.arange(len(labels)) >= int(TESTED * len(labels)))
    for known, label_use in {"nothing": None, "the past's labels": "train"}.items():
        for seed in range(seeds):
            found = OCGNN(entity="edges", seed=seed).fit(past, label_use=label_use).score_table(whole)
            alarms = {"normals flagged": found["flagged"][later_normals].mean()}
            yield {"known": known, "test": "last 15%", **quality(found["score"], labels), **alarms}
            if label_use is None:
                yield {"known": known, "test": "all edges", **quality(found["score"], labels, 0)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=FOLDER)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for name in options.graphs:
        runs = pd.DataFrame(measure(read(options.folder, name), options.seeds)).groupby(
            ["known", "test"], sort=False
        )
        print(
            name,
            runs.mean().assign(**{"least AUROC": runs.AUROC.min()}).round(3).to_string(),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
