"""`evaluate`: how well the model, each of its detectors and some baselines rank the anomalies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale import progress
from ocgnn_scale.datasets import as_graph, as_of
from ocgnn_scale.datasets.alignment import Alignment
from ocgnn_scale.datasets.dated import as_learned, as_tested, including
from ocgnn_scale.datasets.lists import locate_lists
from ocgnn_scale.datasets.protocol import Nodes, Protocol, choose_protocol, default_label_use
from ocgnn_scale.edge_model import EdgeModel
from ocgnn_scale.errors import InputError
from ocgnn_scale.estimator import OCGNN
from ocgnn_scale.evaluation import edge_trials, trials
from ocgnn_scale.evaluation.baselines import Baselines, classifiers
from ocgnn_scale.evaluation.metrics import precision_at, ranking_metrics
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph, for_entity
from ocgnn_scale.settings import COUNT, checked

WITHOUT_NETWORK = "without the network"

_HEADINGS = {
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "precision_at_k": "Precision in top {}",
}


@dataclass(frozen=True)
class Evaluation:
    """Printing it gives the table."""

    runs: dict[str, list[dict[str, float]]]
    """By method, for each seed: "auroc", "average_precision" and "precision_at_k"."""
    top: int
    """The K of "precision_at_k"."""
    notes: tuple[str, ...]

    def summary(self) -> dict[str, dict[str, dict[str, float]]]:
        """By method and metric, the "mean" and the standard deviation "std" over the seeds."""
        return {
            method: {metric: _mean_and_spread([run[metric] for run in runs]) for metric in _HEADINGS}
            for method, runs in self.runs.items()
        }

    def __str__(self) -> str:
        rows = [["Method", *(heading.format(self.top) for heading in _HEADINGS.values())]]
        for method, metrics in self.summary().items():
            rows.append([method, *("{mean:.3f} ± {std:.3f}".format(**cell) for cell in metrics.values())])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*self.notes, "", *lines])


def evaluate(
    graph: Any,
    detector: OCGNN | None = None,
    *,
    seeds: int = 5,
    known_normals: float | None = None,
    known_anomalies: float | None = None,
    baselines: bool = False,
    top: int | None = None,
    normals: Any = None,
    anomalies: Any = None,
    dismissed: Any = None,
    label_use: str | None = None,
    normal_class: int | str | None = None,
    label_column: int | None = None,
    hide_labels: bool = False,
) -> Evaluation:
    """Fit a copy of `detector` for each seed, and test it on nodes whose labels it was not told.

    `known_normals` and `known_anomalies` reveal that share, or that number, of the labelled nodes. Without
    them, a run is told what `ocgnn-scale train` would be. Where that leaves nothing to test on, the known
    nodes are cross-validated. `top` is the K of precision in the top K; unset, the test's anomalies.
    Edges are not cross-validated: the latest are tested, and only earlier ones are known.
    """
    detector = OCGNN() if detector is None else detector
    entity = detector.values()["entity"]
    given = as_graph(graph, directed=detector.directed, entity=entity)
    graph = for_entity(as_of(given, None, detector.values()["window"], entity=entity), entity)
    known = {"normals": normals, "anomalies": anomalies, "dismissed": dismissed}
    lists, notes = _located(given, graph, known)
    if "departed" in lists:  # cases that have left the window are tested too
        graph = including(graph, [name for name, *_ in lists["departed"]])
        lists, notes = _located(given, graph, known)
    reveals = known_normals is not None or known_anomalies is not None
    if reveals and label_use == "train":
        raise InputError("known_normals and known_anomalies keep labels back, so label_use cannot be train")
    if detector.objective != "one-class":
        raise InputError(f"evaluate ranks anomalies, and so is not for the {detector.objective} objective")

    def trial(run: int) -> Protocol:
        protocol = choose_protocol(
            graph,
            **lists,
            label_use=label_use or default_label_use(graph, detector),
            normal_class=normal_class,
            label_column=label_column,
            reveal_labels=not (hide_labels or reveals),
            seed=detector.seed + run,
        )
        if isinstance(graph, EdgeGraph):
            amounts = (known_normals or 0, known_anomalies or 0) if reveals else None
            return edge_trials.in_time(graph, protocol, amounts, detector.seed + run)
        if reveals:
            return trials.revealed(protocol, known_normals or 0, known_anomalies or 0, detector.seed + run)
        if protocol.out_of_fold or not len(protocol.test):
            return trials.cross_validated(graph, protocol.roles, run, detector.seed)
        return protocol

    found = _compare(graph, detector, trial, checked("seeds", seeds, COUNT), baselines, top)
    return replace(found, notes=(*notes, *found.notes))


def model_scores(detector: OCGNN, graph: Graph, protocol: Protocol) -> dict[str, NDArray[Any]]:
    """Fit the detector. At the test nodes: its score, that without the network, and each base detector's."""
    detector.fit(graph, protocol=protocol)
    return ablations(detector, *as_tested(graph, protocol, detector.seed))


def ablations(detector: OCGNN, graph: Graph, nodes: Nodes) -> dict[str, NDArray[Any]]:
    """The scores at `nodes` of a fitted detector, and of its parts where it has several."""
    model = detector.model_
    if isinstance(model, EdgeModel) and isinstance(graph, EdgeGraph):
        graph, nodes = model.describe(graph, nodes), np.arange(len(nodes))
    run, names = model.executor(graph), model.head.detectors
    run.compute(model.head.name, *names)
    terms = run[model.head.name].cpu()[nodes]
    found = {model.specification.preset: model.head.table(terms)["score"]}
    if names:
        others = [place for place, name in enumerate(names) if name != model.network.name]
        found[WITHOUT_NETWORK] = terms[:, others].sum(1).numpy()
    alone = {f"{name} alone": run[name].cpu()[nodes].numpy() for name in names}
    return found | {name: values for name, values in alone.items() if values.min() < values.max()}


def _located(given: Graph, graph: Graph, known: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    aligned = Alignment(given, graph)
    return locate_lists(graph, {name: aligned.nodes(nodes) for name, nodes in known.items()})


def _compare(
    graph: Graph,
    detector: OCGNN,
    trial: Callable[[int], Protocol],
    seeds: int,
    baselines: bool,
    top: int | None,
) -> Evaluation:
    first = trial(0)
    cases = int(first.truth.sum())
    if not 0 < cases < len(first.test):
        raise InputError(
            f"the test needs normal nodes and anomalies, and has {len(first.test) - cases:,} and {cases:,}; "
            "give the graph labels of both kinds"
        )
    top = min(cases if top is None else checked("top", top, COUNT), len(first.test))
    others = Baselines(graph) if baselines and not isinstance(graph, EdgeGraph) else None
    runs: dict[str, list[dict[str, float]]] = {}
    for run in range(seeds):
        progress.say(f"Seed {run + 1} of {seeds}")
        protocol, seed = trial(run), detector.seed + run
        scores = model_scores(fitted := replace(detector, seed=seed), graph, protocol)
        if baselines and isinstance(graph, EdgeGraph) and isinstance(fitted.model_, EdgeModel):
            scores |= edge_trials.baseline_scores(fitted.model_, graph, protocol, seed)
        if others is not None and len(protocol.roles.dated):
            scores |= _dated_baselines(graph, protocol, seed)
        elif others is not None:
            scores |= others.scores(protocol.roles, protocol.test, seed)
        for method, values in scores.items():
            metrics: Mapping[str, Any] = ranking_metrics(values, protocol.truth)
            runs.setdefault(method, []).append(
                {**metrics, "precision_at_k": precision_at(values, protocol.truth, top)}
            )
    ranked = "edges" if isinstance(graph, EdgeGraph) else "nodes"
    notes = [
        *first.describe(),
        f"The test has {len(first.test):,} {ranked}, of which {cases:,} are anomalies. "
        f"A cell is the mean ± the standard deviation of {seeds} seed{'s' * (seeds > 1)}.",
    ]
    if baselines and "XGB-Graph" not in classifiers():
        notes.append("XGB-Graph is left out, because xgboost is not installed.")
    return Evaluation(runs, top, tuple(notes))


def _dated_baselines(graph: Graph, protocol: Protocol, seed: int) -> dict[str, NDArray[Any]]:
    """The baselines learn each dated case, and are tested on it, as it looked on its date."""
    learned, places, roles = as_learned(graph, protocol.roles, seed)
    others, (tested, rows) = Baselines(learned, places), as_tested(graph, protocol, seed)
    return others.fit(roles, seed)(others.describe(tested)[rows], protocol.test)


def _mean_and_spread(values: list[float]) -> dict[str, float]:
    return {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else 0.0}
