"""Detection quality: both recipes and the default's detectors, beside the baselines and PyGOD.

    python -m bench.quality --data FOLDER            run what the results file lacks, then print the tables
    python -m bench.quality                          print the tables

FOLDER holds NAME.npz files with `x`, `edge_index` and `y`, and tables/NAME/ with edges.parquet and
nodes.parquet. Each run adds lines to the results file. `--again default` first removes that method's lines.
`--graph NAME` limits both to one graph.
The tables of the committed results file are also written to docs/quality.md.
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

from bench.quality_scenarios import LABELLED, SCENARIOS
from bench.quality_tables import FRAUD_GRAPHS, rewritten, tables
from ocgnn_scale import OCGNN, Graph, load_dataset, load_tables
from ocgnn_scale.evaluation.baselines import ISOLATION_FOREST, Baselines
from ocgnn_scale.evaluation.comparison import WITHOUT_NETWORK, ablations
from ocgnn_scale.evaluation.metrics import ranking_metrics

RESULTS = Path(__file__).parent / "results" / "quality.csv"
PAGE = Path(__file__).parents[1] / "docs" / "quality.md"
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


def planned(graphs: dict[str, Path]) -> Iterator[Run]:
    for scenario, (name, path) in itertools.product(SCENARIOS, graphs.items()):
        classes = NORMAL_CLASSES.get(name, ("",))
        for normal_class in classes if scenario == "known normals" else classes[:1]:
            for method, seed in itertools.product(_methods(scenario, name, path.is_dir()), SEEDS):
                yield Run(scenario, name, str(normal_class), method, seed)


def _methods(scenario: str, name: str, is_table: bool) -> list[str]:
    if name in NORMAL_CLASSES and scenario in ("no labels", *LABELLED):
        return []  # most of such a graph is anomalous
    if is_table and scenario == "no labels":
        return []
    if scenario in LABELLED:
        return ["default", "baselines"] * (name != "disney")  # which has six anomalies
    if scenario in ("known normals", "no labels"):
        return ["default", "baselines", *["paper", "pygod-ocgnn", "pygod-dominant"] * (not is_table)]
    return [] if is_table else ["default", *["paper"] * (scenario != "known anomalies")]


def measure(run: Run, path: Path, cache: Path) -> list[dict[str, Any]]:
    """The run's lines: one, or one for each baseline, or for the default recipe and each of its parts."""
    graph = load(path)
    trial = SCENARIOS[run.scenario](graph, run.normal_class or None, run.seed)
    figures: dict[str, Any] = {}
    if run.method in ("default", "paper"):
        detector = OCGNN(recipe=run.method, seed=run.seed, device="cpu")
        detector.fit(trial.seen, protocol=trial.protocol)
        if trial.seen is graph:  # which needs no second pass
            table = detector.model_.calibrator.cut().columns(detector.decision_scores_)
            table["score"] = detector.decision_scores_
        else:
            table = detector.score_table(graph)
        scores = {run.method: table["score"][trial.test]}
        if run.graph in FRAUD_GRAPHS and run.scenario in ("known normals", *LABELLED):
            scores |= ablations(detector, graph, trial.test)
        if "p_value" in table:
            normal = table["p_value"][trial.test[~trial.truth]]
            figures = {f"false_alarms_{percent}": int((normal <= percent / 100).sum()) for percent in (1, 5)}
            figures["held_out"] = len(trial.protocol.roles.hold_out(run.seed)[1])
            figures["test_normals"] = len(normal)
    elif run.method == "baselines":
        scores = _baselines(path).scores(trial.protocol.roles, trial.test, run.seed)
    else:
        file = cache / f"{run.graph}-{run.method}-{run.seed}.npy"
        scores = {run.method: _cached(file, partial(_pygod, graph, run.method, run.seed))[trial.test]}
    return [
        run._replace(method=method)._asdict()
        | {name: f"{value:.4f}" for name, value in ranking_metrics(values, trial.truth).items()}
        | (figures if method == run.method else {})
        for method, values in scores.items()
    ]


def _run_of(row: dict[str, str]) -> tuple[str, ...]:
    """The run that wrote a line."""
    method = row["method"]
    if method == WITHOUT_NETWORK or method.endswith(" alone"):
        method = "default"
    elif method in (ISOLATION_FOREST, "logistic regression", "RF-Graph", "XGB-Graph"):
        method = "baselines"
    return tuple((row | {"method": method})[field] for field in Run._fields)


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
def load(path: Path) -> Graph:
    return (
        load_tables(path / "edges.parquet", path / "nodes.parquet") if path.is_dir() else load_dataset(path)
    )


@lru_cache(maxsize=1)
def _baselines(path: Path) -> Baselines:
    return Baselines(load(path))


def graphs_in(folder: Path) -> dict[str, Path]:
    tables = (folder / "tables" / name for name in FRAUD_GRAPHS)
    return {path.stem: path for path in sorted([*folder.glob("*.npz"), *filter(Path.is_dir, tables)])}


def read(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, help="a folder of graphs")
    parser.add_argument("--results", type=Path, default=RESULTS, help="name a new file to measure afresh")
    parser.add_argument(
        "--cache", type=Path, default=Path("runs/peers"), help="where PyGOD's scores are kept"
    )
    parser.add_argument("--again", action="append", default=[], help="a method to measure afresh")
    parser.add_argument("--graph", action="append", help="measure only this graph")
    options = parser.parse_args()
    if options.data:
        if not (graphs := graphs_in(options.data)):
            parser.error(f"{options.data} holds no .npz file")
        chosen = {name: path for name, path in graphs.items() if name in (options.graph or graphs)}
        if not chosen:
            parser.error(f"{options.data} holds only {', '.join(graphs)}")
        kept = [
            row
            for row in read(options.results)
            if Run(*_run_of(row)).method not in options.again
            or row["graph"] not in (options.graph or [row["graph"]])
        ]
        done = set(map(_run_of, kept))
        options.results.parent.mkdir(parents=True, exist_ok=True)
        with options.results.open("w", newline="", buffering=1) as file:
            writer = csv.DictWriter(file, [*Run._fields, *FIGURES], lineterminator="\n")
            writer.writeheader()
            writer.writerows(kept)
            for run in planned(chosen):
                if tuple(map(str, run)) not in done:
                    writer.writerows(measure(run, graphs[run.graph], options.cache))
    sections = tables(read(options.results))
    if options.results == RESULTS:
        PAGE.write_text(rewritten(PAGE.read_text(), sections))
    print("\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items()))


if __name__ == "__main__":
    main()
