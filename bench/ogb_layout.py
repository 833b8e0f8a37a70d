"""Write a generated graph in the layout of an OGB archive, to exercise the real path with no download.

    python -m bench.ogb_layout FOLDER      writes FOLDER/arxiv.zip, as large as ogbn-arxiv

Its edges, features and labels are generated, so its AUROC says nothing about the real data set.
"""

import gzip
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from ocgnn_scale.datasets import generated

ARXIV = generated.PRESETS["arxiv"]


def write_csv(path: Path, rows: Any) -> None:
    """Rows of numbers as OGB writes them: gzipped, with no header."""
    rows = np.asarray(rows)
    columns = rows.T if rows.ndim == 2 else [rows]
    table = pa.table({str(number): column for number, column in enumerate(columns)})
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wb", compresslevel=4) as file:
        csv.write_csv(table, file, csv.WriteOptions(include_header=False))


def write_folder(folder: Path, size: generated.Size = ARXIV) -> Path:
    """A folder like `ogbn_arxiv`, which ogb's own reader accepts."""
    graph = generated.synthetic(size)
    assert graph.features is not None
    edges: list[NDArray[Any]] = [np.stack(chunk[:2], axis=1) for chunk in graph.edges]
    write_csv(folder / "raw/edge.csv.gz", np.concatenate(edges))
    # Six decimals and a spread of 0.1, as in the real file, so that the text is about as long.
    x = (np.concatenate(list(graph.features)).astype(np.float64) / 10).round(6)
    write_csv(folder / "raw/node-feat.csv.gz", x)
    write_csv(folder / "raw/node-label.csv.gz", graph.fields["y"])
    write_csv(folder / "raw/num-node-list.csv.gz", [size.nodes])
    write_csv(folder / "raw/num-edge-list.csv.gz", [size.edges])

    order = np.random.default_rng(0).permutation(size.nodes)
    parts = np.split(order, [size.nodes * share // ARXIV.nodes for share in (90_941, 90_941 + 29_799)])
    years = np.empty(size.nodes, np.int64)
    for name, nodes, year in zip(("train", "valid", "test"), parts, (2017, 2018, 2019), strict=True):
        write_csv(folder / f"split/time/{name}.csv.gz", np.sort(nodes))
        years[nodes] = year
    write_csv(folder / "raw/node_year.csv.gz", years)
    (folder / "RELEASE_v1.txt").write_text("A generated graph in the layout of ogbn-arxiv.\n")
    (folder / "processed").mkdir(exist_ok=True)
    return folder


def write_archive(directory: Path, size: generated.Size = ARXIV) -> Path:
    """`directory/arxiv.zip`. Serve `directory` and point `OCGNN_MIRROR` at it, or use it as `--data-dir`."""
    folder = write_folder(directory / "arxiv", size)
    archive = shutil.make_archive(str(folder), "zip", directory, folder.name)
    shutil.rmtree(folder)
    return Path(archive)


if __name__ == "__main__":
    print(write_archive(Path(sys.argv[1])))
