"""Detection quality: both recipes beside PyGOD's OCGNN and DOMINANT, and an isolation forest.

    python -m bench.quality --data FOLDER            run what the results file lacks, then print the tables
    python -m bench.quality                          print the tables

FOLDER holds NAME.npz files with `x`, `edge_index` and `y`. Each run adds a line to the results file.
"""

import argparse
import csv
import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from bench.quality_scenarios import SCENARIOS, Trial
from bench.quality_tables import tables
from ocgnn_scale import OCGNN, Graph, load_dataset
from ocgnn_scale.evaluation.metrics import ranking_metrics

RESULTS = Path(__file__).parent / "results" / "quality.csv"
SEEDS = range(5)

NORMAL_CLASSES = {"cora": (2, 0, 3), "citeseer": (3, 1), "pubmed": (2, 0), "photo": (1, 4, 6)}
"""Graphs with classes. The first is the usual choice; the others show that nothing hangs on it."""


class Run(NamedTuple):
    scenario: str
    graph: str
    normal_class: str  # empty where the labels are 0/1
    method: str
    seed: int


FIGURES = ("auroc", "average_precision", "held_out", "test_normals", "false_alarms_1", "false_alarms_5")


def planned(names: list[str]) -> Iterator[Run]:
    for scenario, name in itertools.product(SCENARIOS, names):
        classes = NORMAL_CLASSES.get(name, ("",))
        if scenario == "no labels" and name in NORMAL_CLASSES:
            continue  # most of such a graph is anomalous
        methods = ["default", "paper", "isolation-forest", "pygod-ocgnn", "pygod-dominant"]
        if scenario not in ("known normals", "no labels"):
            methods = methods[: 1 if scenario == "known anomalies" else 2]
        for normal_class in classes if scenario == "known normals" else classes[:1]:
            yield from (
                Run(scenario, name, str(normal_class), *rest) for rest in itertools.product(methods, SEEDS)
            )


def measure(run: Run, data: Path, cache: Path) -> dict[str, Any]:
    graph = _load(data / f"{run.graph}.npz")
    trial = SCENARIOS[run.scenario](graph, run.normal_class or None, run.seed)
    figures: dict[str, Any] = {}
    if run.method in ("default", "paper"):
        detector = OCGNN(recipe=run.method, seed=run.seed, device="cpu").fit(
            trial.seen, protocol=trial.protocol
        )
        table = detector.score_table(graph)
        scores = table["score"]
        if "p_value" in table:
            normal = table["p_value"][trial.test[~trial.truth]]
            figures = {f"false_alarms_{percent}": int((normal <= percent / 100).sum()) for percent in (1, 5)}
            figures |= {
                "held_out": len(trial.protocol.roles.hold_out(run.seed)[1]),
                "test_normals": len(normal),
            }
    elif run.method == "isolation-forest":
        scores = _isolation_forest(graph, trial, run.seed)
    else:
        path = cache / f"{run.graph}-{run.method}-{run.seed}.npy"
        scores = _cached(path, partial(_pygod, graph, run.method, run.seed))
    return figures | {
        name: f"{value:.4f}" for name, value in ranking_metrics(scores[trial.test], trial.truth).items()
    }


def _isolation_forest(graph: Graph, trial: Trial, seed: int) -> NDArray[Any]:
    """On the features alone, fitted on the known normals if there are any."""
    from sklearn.ensemble import IsolationForest

    roles = trial.protocol.roles
    known = graph.x if roles.normals is None else graph.x[np.union1d(roles.normals, roles.validation)]
    scores: NDArray[Any] = -IsolationForest(random_state=seed).fit(known).score_samples(graph.x)
    return scores


def _pygod(graph: Graph, method: str, seed: int) -> NDArray[Any]:
    from bench.quality_peers import PEERS

    edges = np.stack([np.arange(graph.num_nodes).repeat(graph.degrees), graph.indices])
    torch.manual_seed(seed)
    return PEERS[method](torch.tensor(graph.x), torch.from_numpy(edges)).numpy()


def _cached(path: Path, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, compute())
    scores: NDArray[Any] = np.load(path)
    return scores


@lru_cache(maxsize=1)
def _load(path: Path) -> Graph:
    return load_dataset(path)


def read(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder of .npz graphs")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new file to measure afresh")
    parser.add_argument(
        "--cache", type=Path, default=Path("runs/peers"), help="where PyGOD's scores are kept"
    )
    options = parser.parse_args()
    if options.data:
        names = sorted(path.stem for path in options.data.glob("*.npz"))
        if not names:
            parser.error(f"{options.data} holds no .npz file")
        done = {tuple(row[field] for field in Run._fields) for row in read(options.results)}
        options.results.parent.mkdir(parents=True, exist_ok=True)
        with options.results.open("a", newline="", buffering=1) as file:
            writer = csv.DictWriter(file, [*Run._fields, *FIGURES], lineterminator="\n")
            if not file.tell():
                writer.writeheader()
            for run in planned(names):
                if tuple(map(str, run)) not in done:
                    writer.writerow(run._asdict() | measure(run, options.data, options.cache))
    print(tables(read(options.results)))


if __name__ == "__main__":
    main()
