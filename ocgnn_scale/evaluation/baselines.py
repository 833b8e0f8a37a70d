"""Methods without a network, on the columns [x, Ax, A²x], where A takes the mean over the neighbours.

RF-Graph and XGB-Graph are those of GADBench (Tang et al., 2023). Each method is told what the model is told.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ocgnn_scale import kernels
from ocgnn_scale.datasets.protocol import Nodes, Roles
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.normalization import adjacency, as_tensor

Array = NDArray[Any]

ISOLATION_FOREST = "isolation forest"

_WIDE, _COMPONENTS = 128, 64  # more features than the first are projected on so many principal components
_ROWS = 20_000  # of each kind that a method is fitted on, at most
_UNLABELLED_POSITIVES = 3_000
_NEGATIVES = 1_000  # unlabelled nodes fill the known normals up to this many


Scorer = Callable[[Array, Nodes], dict[str, Array]]
"""Each method's scores for some rows. The second argument is their positions in the training graph, or -1."""


class Baselines:
    def __init__(self, graph: Graph, places: Nodes | None = None) -> None:
        """With `places`, node i is learned from the row `places[i]` of the graph, as dated cases are."""
        from sklearn.decomposition import PCA

        self.projection, self.own_only = None, not graph.num_edges
        if graph.num_features > _WIDE:
            some = graph.rows(slice(None, None, -(-graph.num_nodes // _ROWS)))
            self.projection = PCA(min(_COMPONENTS, len(some)), random_state=0).fit(some)
        self.columns = self.describe(graph)[slice(None) if places is None else places]

    def describe(self, graph: Graph) -> Array:
        """The columns of any graph with the same features."""
        x = as_tensor(graph.x).float()
        if self.projection is not None:
            x = torch.from_numpy(self.projection.transform(x.numpy())).float()
        if not x.shape[1]:
            x = as_tensor(graph.degrees).float()[:, None]
        if self.own_only:
            return x.numpy()
        neighbors = adjacency(graph, "random-walk")
        near = kernels.aggregate(x, neighbors)
        return torch.cat([x, near, kernels.aggregate(near, neighbors)], 1).numpy()

    def scores(self, roles: Roles, nodes: Nodes, seed: int) -> dict[str, Array]:
        """Each method's scores at `nodes`."""
        return self.fit(roles, seed)(self.columns[nodes], nodes)

    def fit(self, roles: Roles, seed: int) -> Scorer:
        """Fit every method. With nothing known, only the isolation forest can run."""
        from sklearn.ensemble import IsolationForest

        rng = np.random.default_rng(seed)
        unlabelled = rng.permutation(np.setdiff1d(np.arange(len(self.columns)), roles.known))
        normals = unlabelled[:0] if roles.normals is None else np.union1d(roles.normals, roles.validation)
        normals, cases = rng.permutation(normals)[:_ROWS], rng.permutation(roles.anomalies)[:_ROWS]
        usual = self.columns[normals if len(normals) else unlabelled[:_ROWS]]
        isolation = IsolationForest(random_state=seed).fit(usual)

        negatives = np.concatenate([normals, roles.dismissed])
        parts, fits = [], []
        if len(cases):
            count = max(0, _NEGATIVES - len(normals))
            parts = [part[:count] for part in np.array_split(unlabelled, 2)] if count else [unlabelled[:0]]
            fits = [(np.concatenate([negatives, part]), cases) for part in parts]
        elif len(normals) and len(unlabelled) > 1:
            parts = [part[:_UNLABELLED_POSITIVES] for part in np.array_split(unlabelled, 2)]
            fits = [(negatives, part) for part in parts]
        leaf = 10 if not len(cases) else 5 if len(parts[0]) else 1  # larger where the labels are noisy
        fitted = {
            name: [self._fitted(build(leaf, seed), *sides) for sides in fits]
            for name, build in classifiers().items()
            if fits
        }

        def scorer(rows: Array, nodes: Nodes) -> dict[str, Array]:
            found = {ISOLATION_FOREST: -isolation.score_samples(rows)}
            # An unlabelled node that one fit was trained on is scored by the other.
            unseen = np.array([~np.isin(nodes, part) for part in parts])
            for name, models in fitted.items():
                each = [model.predict_proba(rows)[:, 1] for model in models]
                found[name] = np.average(each, axis=0, weights=unseen)
            return found

        return scorer

    def _fitted(self, classifier: Any, negatives: Nodes, positives: Nodes) -> Any:
        from sklearn.utils.class_weight import compute_sample_weight

        target = np.repeat([0, 1], [len(negatives), len(positives)])
        train = self.columns[np.concatenate([negatives, positives])]
        if hasattr(classifier, "steps"):  # a pipeline
            return classifier.fit(train, target)
        return classifier.fit(train, target, sample_weight=compute_sample_weight("balanced", target))


def classifiers() -> dict[str, Callable[[int, int], Any]]:
    """By name, a function of the least leaf size and the seed. XGB-Graph needs xgboost to be installed."""
    found = {"logistic regression": _logistic_regression, "RF-Graph": _random_forest}
    return found | ({"XGB-Graph": _boosted_trees} if find_spec("xgboost") else {})


def _logistic_regression(leaf: int, seed: int) -> Any:
    """On standardised columns whose tails are compressed, which serves it better than the raw ones."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    penalty = {"alpha": 10.0} if "alpha" in LogisticRegression().get_params() else {"C": 0.1}  # before 1.10
    regression = LogisticRegression(**penalty, class_weight="balanced", max_iter=1000)
    return make_pipeline(StandardScaler(), FunctionTransformer(np.arcsinh), StandardScaler(), regression)


def _random_forest(leaf: int, seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(min_samples_leaf=leaf, random_state=seed, n_jobs=torch.get_num_threads())


def _boosted_trees(leaf: int, seed: int) -> Any:
    from xgboost import XGBClassifier

    threads = torch.get_num_threads()
    return XGBClassifier(
        learning_rate=0.1, max_bin=64, min_child_weight=leaf, random_state=seed, n_jobs=threads
    )
