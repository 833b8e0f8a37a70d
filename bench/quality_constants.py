"""How much the constants of the forest and of the weighting matter: each is halved, and then doubled.

    python -m bench.quality_constants --data FOLDER

The network and the fixed detectors are fitted once for each graph and setting, with seed 0.
"""

import argparse
import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.quality import graphs_in, load
from bench.quality_scenarios import SCENARIOS
from bench.quality_tables import FRAUD_GRAPHS, SETTINGS, table
from ocgnn_scale import OCGNN
from ocgnn_scale.decision import safeguard, weighting
from ocgnn_scale.decision.weighted_sum import WeightedSum
from ocgnn_scale.detectors import detector, forest
from ocgnn_scale.evaluation.metrics import ranking_metrics
from ocgnn_scale.fitting import Fit, fit

OF_TREES = {
    "Trees": (forest.Forest, "num_trees"),
    "Depth": (forest, "_DEPTH"),
    "Rows in a tree": (forest, "_ROWS"),
    "Negatives for each positive": (forest, "_NEGATIVES"),
    "Least leaf, with cases": (forest, "_LEAF"),
    "Least leaf, without": (forest, "_NOISY_LEAF"),
    "Columns tried at a split": (forest, "_CANDIDATES"),
}
OF_WEIGHTS = {
    "The unit of z": (weighting, "_SIGNIFICANT"),
    "The power of z": (weighting, "_POWER"),
    "A learned detector's promise": (detector.LearnedDetector, "promise"),
    "Cases that make a prior of 1": (detector, "_CASES"),
    "The forest's prior from normals": (forest, "_NORMALS_PRIOR"),
    "The normals that this takes": (forest, "_ENOUGH_NORMALS"),
    "The safeguard's fence": (safeguard, "_FENCE"),
}


def rescored(found: Fit, new_trees: bool) -> Any:
    """The scores with the head fitted again, and the trees too if asked."""
    operators = dict(found.model.operators.items())
    if new_trees:
        operators["forest"] = forest.Forest("x", operators["forest"].width // 3, operators["forest"].tails)
    detectors = [operators[name] for name in found.model.head.detectors]
    head = WeightedSum(detectors, safeguard=True, heavy_tails="behavior" in operators)
    run = found.run.with_operators([operators["forest"], head])
    run.columns.pop(head.name)
    if new_trees:
        run.columns.pop("forest")
    return head.table(run[head.name])["score"]


def hold(found: Fit) -> None:
    """Keep what no constant changes, so that it is computed once."""
    run, nodes = found.run, np.unique(found.run.split.compared)
    for name in found.model.head.weighted:
        values = run.operators[name].held_out_values(run, nodes)
        run.operators[name].held_out_values = lambda run, nodes, values=values: values
    run.compute(*found.model.head.detectors, run.operators["forest"].inputs.first_hop.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a folder of graphs")
    paths, constants = graphs_in(parser.parse_args().data), OF_TREES | OF_WEIGHTS
    changes = defaultdict(list)
    for name, setting in itertools.product(FRAUD_GRAPHS, SETTINGS):
        trial = SCENARIOS[setting](load(paths[name]), None, 0)
        found = fit(OCGNN(device="cpu"), trial.seen, trial.protocol)
        usual = np.array(list(ranking_metrics(found.tested["score"], trial.truth).values()))
        hold(found)
        for (label, (owner, constant)), factor in itertools.product(constants.items(), (0.5, 2)):
            value = getattr(owner, constant)
            with patch.object(owner, constant, type(value)(factor * value)):
                metrics = ranking_metrics(rescored(found, label in OF_TREES)[trial.test], trial.truth)
            changes[label, factor, setting].append(list(metrics.values()) - usual)

    def largest(label: str, factor: float) -> str:
        means = np.array([np.mean(changes[label, factor, setting], 0) for setting in SETTINGS])
        return " / ".join(f"{max(column, key=abs):+.3f}" for column in means.T)

    lines = (
        [label, f"{getattr(*at):g}", largest(label, 0.5), largest(label, 2)]
        for label, at in constants.items()
    )
    print(table(["Constant", "Value", "Halved", "Doubled"], lines))


if __name__ == "__main__":
    main()
