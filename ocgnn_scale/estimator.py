"""The detector, in the manner of PyOD and scikit-learn."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets import as_graph
from ocgnn_scale.datasets.protocol import Protocol, choose_protocol
from ocgnn_scale.errors import InputError
from ocgnn_scale.fitting import fit
from ocgnn_scale.gnn.training.loop import EpochCallback
from ocgnn_scale.graph import Graph, neighborhood
from ocgnn_scale.ranks import SOLO, Ranks
from ocgnn_scale.recipes import Columns, Recipe
from ocgnn_scale.scoring import layerwise
from ocgnn_scale.scoring.explanation import Explanation, Names
from ocgnn_scale.scoring.layerwise import Prepared
from ocgnn_scale.settings import SHARE, Settings, checked
from ocgnn_scale.storage.modelfile import load_model, save_model
from ocgnn_scale.storage.run_folder import model_folder


@dataclass(kw_only=True, eq=False)
class OCGNN(Settings):
    """A one-class graph neural network. Its arguments are the settings of `ocgnn-scale train`.

    A graph is a `Graph`, a PyG `Data`, a NetworkX graph or a sparse adjacency matrix. Nodes are given as a
    boolean mask or as ids. Under torchrun, every rank makes the same call with `ranks` from `join_ranks()`.

    After `fit`, `decision_scores_` and `labels_` hold the training graph's scores and flags, `threshold_` is
    the score above which a node is flagged, and `history_` has the loss and squared radius at each step.
    """

    def fit(
        self,
        graph: Any,
        normals: Any = None,
        anomalies: Any = None,
        *,
        protocol: Protocol | None = None,
        callback: EpochCallback | None = None,
        ranks: Ranks = SOLO,
    ) -> Self:
        """Train on the nodes known to be normal; without any, all nodes are taken as mostly normal.

        A one-class model never reads the graph's labels, unless through a `protocol` from `choose_protocol`.
        `callback` gets a dict of metrics after each epoch.
        """
        graph = as_graph(graph, directed=self.directed)
        if protocol is None:
            normals, anomalies = (
                None if part is None else graph.locate(part) for part in (normals, anomalies)
            )
            protocol = choose_protocol(
                graph,
                self.objective,
                normals=normals,
                anomalies=anomalies,
                reveal_labels=False,
                seed=self.seed,
            )
        elif normals is not None or anomalies is not None:
            raise InputError("a protocol already says who is normal; give it or the nodes, not both")
        found = fit(self, graph, protocol, ranks=ranks, on_epoch=callback)
        self.model_, self.history_ = found.recipe, found.history
        self.decision_scores_, self.labels_ = found.columns["score"], _labels(found.columns)
        return self

    def score_table(
        self, graph: Any, nodes: Any = None, *, false_alarm_rate: float | None = None, ranks: Ranks = SOLO
    ) -> Columns:
        """The columns of `scores.csv`, in the order of the graph's nodes, or of `nodes`.

        Given `nodes`, only their neighbourhoods are read, and the scores are those of the full pass.
        """
        if false_alarm_rate is not None:
            self._model().check_rate(checked("false_alarm_rate", false_alarm_rate, SHARE))
        data, rows, _ = self._prepare(graph, nodes, ranks)
        measured = self.model_.measure(data)[rows]
        if not measured.isfinite().all():
            raise InputError(
                "some scores overflow: the features are far larger than the model's training graph's"
            )
        return self.model_.columns(measured, false_alarm_rate)

    def decision_function(self, graph: Any, nodes: Any = None) -> NDArray[np.float32]:
        """Scores, on any graph with the same features. Higher is more anomalous."""
        return self.score_table(graph, nodes)["score"]

    def predict(
        self, graph: Any, nodes: Any = None, *, false_alarm_rate: float | None = None
    ) -> NDArray[np.int64]:
        """1 for a flagged node, else 0. Under the classify objective, the class."""
        return _labels(self.score_table(graph, nodes, false_alarm_rate=false_alarm_rate))

    def embed(self, graph: Any, nodes: Any = None, *, ranks: Ranks = SOLO) -> NDArray[np.float32]:
        """[nodes, embedding_dim] exact embeddings. Under the classify objective, the logits."""
        data, rows, _ = self._prepare(graph, nodes, ranks)
        return layerwise.embeddings(self.model_.objective.encoder, data)[rows].numpy()

    def explain(self, graph: Any, nodes: Any, *, ranks: Ranks = SOLO) -> list[Explanation]:
        """For each of `nodes`, the views, the features and the neighbours that drive its score."""
        data, rows, names = self._prepare(graph, nodes, ranks)
        positions = np.arange(data.graph.num_nodes)[rows].tolist()
        return self.model_.explain(data, self.model_.measure(data), positions, names)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a folder. It replaces a saved model, but a finished run's only if asked."""
        with model_folder(path, overwrite) as folder:
            save_model(self._model(), folder)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto", backend: str = "auto") -> Self:
        """Open a folder that `save` or `ocgnn-scale train` wrote."""
        model = load_model(Path(path), device=device, backend=backend)
        detector = cls(**model.settings.values())
        detector.model_ = model
        return detector

    @property
    def threshold_(self) -> float | None:
        return self.model_.threshold()

    @property
    def encoding_(self) -> dict[str, Any] | None:
        """Give this to `load_tables`, so that new tables are read as the training tables were."""
        return self.model_.schema.encoding

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {setting.name: getattr(self, setting.name) for setting in fields(self)}

    def set_params(self, **settings: Any) -> Self:
        """Change settings for the next `fit`. Of a fitted model, only `device` and `backend` change."""
        if unknown := settings.keys() - self.get_params().keys():
            raise InputError(f"there is no setting {min(unknown)!r}")
        vars(self).update(replace(self, **settings).get_params())
        return self

    def _model(self) -> Recipe:
        if not hasattr(self, "model_"):
            raise InputError("the detector has no model yet; call fit, or use OCGNN.load")
        self.model_.settings = replace(self.model_.settings, device=self.device, backend=self.backend)
        return self.model_

    def _prepare(self, graph: Any, nodes: Any, ranks: Ranks) -> tuple[Prepared, Any, Names]:
        """As much of the graph as bears on `nodes`, their rows in it, and the way from its rows to ids."""
        model = self._model()
        whole: Graph = as_graph(graph, directed=model.settings.directed)
        model.schema.check(whole, model.settings)
        rows = slice(None) if nodes is None else whole.locate(nodes)
        if nodes is None or model.settings.node_vectors:
            return model.prepare(whole, ranks), rows, whole.names
        part, rows, ball = neighborhood(whole, rows, model.reach)
        return model.prepare(part, ranks), rows, lambda positions: whole.names(ball[positions])


def _labels(columns: Columns) -> NDArray[np.int64]:
    return columns.get("class", columns["flagged"]).astype(np.int64)
