"""The detector, in the manner of PyOD and scikit-learn."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ocgnn_scale import progress
from ocgnn_scale.datasets import as_graph, as_of
from ocgnn_scale.datasets.alignment import Alignment
from ocgnn_scale.datasets.lists import locate_lists
from ocgnn_scale.datasets.protocol import Protocol, choose_protocol
from ocgnn_scale.decision.budget import checked_top, locate_excluded
from ocgnn_scale.decision.calibration import Cut
from ocgnn_scale.decision.explanation import Explanation
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.edge_fitting import EdgeTraining, for_edges
from ocgnn_scale.edge_model import EdgeModel
from ocgnn_scale.edge_scoring import EdgeScoring
from ocgnn_scale.errors import InputError
from ocgnn_scale.fitting import Training, new_model
from ocgnn_scale.gnn.module_encoder import ModuleEncoder
from ocgnn_scale.gnn.networks.one_class import Loss
from ocgnn_scale.gnn.training.loop import EpochCallback
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph, for_entity
from ocgnn_scale.graph.times import Moment
from ocgnn_scale.model import Model
from ocgnn_scale.ranks import SOLO, Ranks
from ocgnn_scale.report.alerts import Alerts, check_report
from ocgnn_scale.report.findings import Known
from ocgnn_scale.scoring import Scoring
from ocgnn_scale.settings import SHARE, Settings, checked
from ocgnn_scale.storage.checkpoint import as_checkpointed, is_format_1
from ocgnn_scale.storage.modelfile import load_model, save_model
from ocgnn_scale.storage.run_folder import model_folder


@contextmanager
def _plain_torch() -> Iterator[None]:
    """Undo, for the length of a call, what the caller has set for their own models."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with (
            torch.inference_mode(False),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield
    finally:
        torch.set_default_dtype(dtype)


@dataclass(kw_only=True, eq=False)
class OCGNN(Settings):
    """A one-class graph neural network. Its arguments are the settings of `ocgnn-scale train`.

    A graph is a `Graph`, a PyG `Data` or `HeteroData`, a NetworkX graph or a sparse adjacency matrix. Nodes
    are given as a boolean mask or as ids, and are of the type `entity`. Under torchrun, every rank makes the
    same call with `ranks` from `join_ranks()`. Where `entity` names a relation with times, its edges take
    the place of the nodes throughout, in the order of their table.

    With `until`, a method reads nothing from that moment on, and the model reads only its `window`. Results
    still follow the nodes of the graph that was given, with a score of NaN for one that does not exist then.
    Where edges are ranked, the results cover only those before `until`, and from `since` on.

    `encoder` may also be any `nn.Module` with PyG's `forward(x, edge_index)`, of which a copy is trained.
    `loss(distances, radius2)` takes the place of the one-class loss; both of its arguments are squared.

    After `fit`, `decision_scores_` and `labels_` hold the training graph's scores and flags, `threshold_` is
    the score above which a node is flagged, and `history_` has the loss and squared radius at each step.
    `test_scores_` are those of the nodes `protocol_.test`, out of fold where their labels were trained on.
    After `predict`, `score_table` or `explain`, `drift_` says how that graph differs from the training graph.
    """

    loss: Loss | None = None

    @_plain_torch()
    def fit(
        self,
        graph: Any,
        normals: Any = None,
        anomalies: Any = None,
        *,
        dismissed: Any = None,
        until: Moment | None = None,
        label_use: str | None = None,
        protocol: Protocol | None = None,
        callback: EpochCallback | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        ranks: Ranks = SOLO,
    ) -> Self:
        """Train on what is known: normal nodes, confirmed cases (`anomalies`) and `dismissed` alerts.

        Without normals, all nodes are taken as mostly normal. A one-class model reads the graph's labels only
        if `label_use` is "train" or "evaluate", or through a `protocol` from `choose_protocol`.
        `callback` gets a dict of metrics after each epoch. It may use the detector, which then holds the
        model as it stands, and it stops the training by raising `StopIteration`.
        Training is saved to the file `checkpoint` as it goes, and goes on from there if the file exists.
        """
        # Release 0.1.0 read every graph as a plain one, so its checkpoints go on with that.
        typed = checkpoint is None or not is_format_1(Path(checkpoint))
        entity = self.values()["entity"]
        given = as_graph(graph, directed=self.directed, typed=typed, entity=entity)
        graph = for_entity(as_of(given, until, self.values()["window"], entity=entity), entity)
        graph = graph if typed else graph.entity_alone()
        graph = graph if checkpoint is None else as_checkpointed(graph, Path(checkpoint), ranks)
        aligned = Alignment(given, graph)
        if protocol is not None and aligned.positions is not None:
            raise InputError("the protocol counts nodes that are left out; choose it on as_of(graph, ...)")
        known = {"normals": normals, "anomalies": anomalies, "dismissed": dismissed}
        lists, notes = locate_lists(graph, {name: aligned.nodes(nodes) for name, nodes in known.items()})
        for note in notes:
            warnings.warn(note, stacklevel=3)
        if protocol is None:
            protocol = choose_protocol(
                graph,
                self.objective,
                **lists,
                label_use=label_use or "evaluate",
                reveal_labels=label_use is not None,
                seed=self.seed,
            )
        elif lists or label_use is not None:
            raise InputError("a protocol already says who is normal; give it or the nodes, not both")
        saved_to = None if checkpoint is None else Path(checkpoint)
        if isinstance(graph, EdgeGraph):
            protocol = for_edges(graph, protocol)
            training: Training = EdgeTraining(self, graph, protocol, ranks, saved_to, self.loss)
        else:
            module = self.encoder if isinstance(self.encoder, nn.Module) else None
            model = new_model(self, graph, protocol.roles, module, self.loss)
            training = Training(model, graph, protocol, ranks, saved_to)

        def on_epoch(metrics: dict[str, float]) -> None:
            assert callback is not None
            self._snapshot = cache(training.snapshot)
            try:
                callback(metrics)
            finally:
                del self._snapshot

        found = training.run(on_epoch if callback else None)
        self.model_, self.history_ = found.model, found.history
        self.protocol_, self.test_scores_ = protocol, found.tested["score"]
        columns = _spread(aligned, found.columns)
        self.decision_scores_, self.labels_ = columns["score"], _labels(columns)
        return self

    @_plain_torch()
    def score_table(
        self,
        graph: Any,
        nodes: Any = None,
        *,
        false_alarm_rate: float | None = None,
        top: int | None = None,
        exclude: Any = None,
        anomalies: Any = None,
        dismissed: Any = None,
        since: Any = None,
        until: Moment | None = None,
        report: str | os.PathLike[str] | None = None,
        ranks: Ranks = SOLO,
    ) -> Columns:
        """The columns of `scores.csv`, in the order of the graph's nodes, or of `nodes`.

        The graph is compared with the training graph, and where ordinary nodes have moved, the threshold is
        set again. `drift_` then says what was found. Given `nodes`, the results are those of the full pass,
        except that `top` and the column "group" are of those nodes alone.

        `top` flags exactly that many, the highest, in place of the threshold. `exclude` are never flagged:
        ids, a mask, or the path of a list, of earlier results or of a folder of those.
        Nor are confirmed cases (`anomalies`) and `dismissed` alerts, which the HTML file `report` marks.
        Where edges are ranked, `since` keeps those from that time on, and the earlier ones are their history.
        """
        if report is not None:
            check_report(Path(report), self._model())
        aligned, lists = self._aligned(graph, until), {"anomalies": anomalies, "dismissed": dismissed}
        alerts = self._alerts(aligned, nodes, false_alarm_rate, top, exclude, since, lists, ranks)
        if report is not None and ranks.rank == 0:
            alerts.write_report(Path(report))
        return _spread(aligned, alerts.columns) if nodes is None else alerts.columns

    @_plain_torch()
    def decision_function(
        self, graph: Any, nodes: Any = None, *, since: Any = None, until: Moment | None = None
    ) -> NDArray[np.float32]:
        """Scores, on any graph with the same features. Higher is more anomalous.

        Given `nodes`, only their neighbourhoods are read, and the scores are those of the full pass.
        """
        aligned = self._aligned(graph, until)
        scores = self._scoring(aligned, nodes, SOLO, flags=False, since=since).scores()
        return aligned.spread(scores) if nodes is None else scores

    @_plain_torch()
    def predict(
        self,
        graph: Any,
        nodes: Any = None,
        *,
        false_alarm_rate: float | None = None,
        top: int | None = None,
        exclude: Any = None,
        since: Any = None,
        until: Moment | None = None,
    ) -> NDArray[np.int64]:
        """1 for a flagged node, else 0. Under the classify objective, the class."""
        aligned = self._aligned(graph, until)
        columns = self._alerts(aligned, nodes, false_alarm_rate, top, exclude, since, {}, SOLO).ungrouped
        return _labels(_spread(aligned, columns) if nodes is None else columns)

    @_plain_torch()
    def embed(
        self, graph: Any, nodes: Any = None, *, until: Moment | None = None, ranks: Ranks = SOLO
    ) -> NDArray[np.float32]:
        """[nodes, embedding_dim] exact embeddings. Under the classify objective, the logits."""
        aligned = self._aligned(graph, until)
        embeddings = self._scoring(aligned, nodes, ranks, flags=False).embeddings()
        return aligned.spread(embeddings) if nodes is None else embeddings

    @_plain_torch()
    def explain(
        self, graph: Any, nodes: Any, *, until: Moment | None = None, ranks: Ranks = SOLO
    ) -> list[Explanation]:
        """For each of `nodes`, the base detectors, the features and the neighbours that drive its score."""
        scoring = self._scoring(self._aligned(graph, until), nodes, ranks, flags=True)
        return scoring.explain(self._compare(scoring))

    def graph_for(self, graph: Any, until: Moment | None = None) -> Graph:
        """The graph as the model reads it. Its nodes are those that get a score, and may be edges."""
        return self._aligned(graph, until).seen

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a folder. It replaces a saved model, but a finished run's only if asked."""
        with model_folder(path, overwrite) as folder:
            save_model(self._model(), folder)

    @classmethod
    @_plain_torch()
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        encoder: nn.Module | None = None,
        device: str = "auto",
        backend: str = "auto",
    ) -> Self:
        """Open a folder that `save` or `ocgnn-scale train` wrote. An encoder of your own is given again."""
        model = load_model(Path(path), encoder, device=device, backend=backend)
        detector = cls(**model.settings.values())
        detector.encoder = detector.encoder if encoder is None else encoder
        detector.model_ = model
        return detector

    @property
    def threshold_(self) -> float | None:
        return self._fitted.calibrator.threshold()

    @property
    def encoder_(self) -> nn.Module:
        """The trained encoder. Where `encoder` is a module, this is the trained copy of it."""
        encoder = self._fitted.network.encoder
        return encoder.module if isinstance(encoder, ModuleEncoder) else encoder

    @property
    def encoding_(self) -> dict[str, Any] | None:
        """Give this to `load_tables`, so that new tables are read as the training tables were."""
        return self._fitted.encoding

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {setting.name: getattr(self, setting.name) for setting in fields(self)}

    def set_params(self, **settings: Any) -> Self:
        """Change settings for the next `fit`. Of a fitted model, only `device` and `backend` change."""
        if unknown := settings.keys() - self.get_params().keys():
            raise InputError(f"there is no setting {min(unknown)!r}")
        vars(self).update(replace(self, **settings).get_params())
        return self

    @property
    def _fitted(self) -> Model:
        """Inside a callback, the model as it stands. Before `fit`, an AttributeError."""
        return self._snapshot() if hasattr(self, "_snapshot") else self.model_

    def _model(self) -> Model:
        if not (hasattr(self, "model_") or hasattr(self, "_snapshot")):
            raise InputError("the detector has no model yet; call fit, or use OCGNN.load")
        model = self._fitted
        model.settings = replace(model.settings, device=self.device, backend=self.backend)
        return model

    def _aligned(self, graph: Any, until: Moment | None) -> Alignment:
        model = self._model()
        encoding = model.encoding or {}
        given = as_graph(graph, directed=model.settings.directed, encoding=encoding, typed=model.is_typed)
        window = model.settings.window if given.window is None and not isinstance(model, EdgeModel) else None
        return Alignment(given, model.conform(as_of(given, until, window, encoding), warnings.warn))

    def _scoring(
        self, aligned: Alignment, nodes: Any, ranks: Ranks, *, flags: bool, since: Any = None
    ) -> Scoring | EdgeScoring:
        model, whole = self._model(), aligned.seen
        if isinstance(model, EdgeModel) and isinstance(whole, EdgeGraph):
            return EdgeScoring(model, whole, whole.chosen(nodes, since), ranks)
        if since is not None:
            raise InputError("since chooses among edges, but this model ranks nodes; see until and window")
        return Scoring(
            model, whole, None if nodes is None else whole.locate(aligned.nodes(nodes)), ranks, flags=flags
        )

    def _alerts(
        self,
        aligned: Alignment,
        nodes: Any,
        false_alarm_rate: float | None,
        top: int | None,
        exclude: Any,
        since: Any,
        lists: dict[str, Any],
        ranks: Ranks,
    ) -> Alerts:
        top = checked_top(top, false_alarm_rate)
        if false_alarm_rate is not None:
            self._model().calibrator.threshold(checked("false_alarm_rate", false_alarm_rate, SHARE))
        scoring = self._scoring(aligned, nodes, ranks, flags=True, since=since)
        lists, notes = locate_lists(scoring.graph, {name: aligned.nodes(ids) for name, ids in lists.items()})
        for note in notes:
            warnings.warn(note, stacklevel=4)
        known = Known.of(lists, locate_excluded(scoring.graph, aligned.nodes(exclude)))
        cut = self._compare(scoring, false_alarm_rate)
        return Alerts(scoring, cut, self.drift_, known, top)

    def _compare(self, scoring: Scoring | EdgeScoring, false_alarm_rate: float | None = None) -> Cut:
        cut, self.drift_ = scoring.compare(false_alarm_rate)
        for note in self.drift_.notes:
            progress.say(note)
        return cut


def _spread(aligned: Alignment, columns: Columns) -> Columns:
    found = {name: aligned.spread(values) for name, values in columns.items()}
    return found | {"group": found["group"].clip(min=0)} if "group" in found else found


def _labels(columns: Columns) -> NDArray[np.int64]:
    return columns.get("class", columns["flagged"]).astype(np.int64)
