"""The preset for edges, and its model, which computes their columns a block at a time."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ocgnn_scale import progress
from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.decision.activity import Story
from ocgnn_scale.decision.calibration import Calibrator, Cut
from ocgnn_scale.decision.edge_drift import EdgeReference
from ocgnn_scale.decision.edge_split import split_edges
from ocgnn_scale.decision.edge_sum import EdgeSum
from ocgnn_scale.decision.edge_usual import EdgeUsual
from ocgnn_scale.decision.explanation import Explanation
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.decision.partners import Names
from ocgnn_scale.detectors.edge_history import Burst, LargeAmount, Strangers
from ocgnn_scale.detectors.edge_rows import (
    EdgeDiscriminant,
    EdgeForest,
    EdgeHypersphere,
    EdgeMahalanobis,
    LoneHypersphere,
)
from ocgnn_scale.engine import Chunk, Executor, Nodes
from ocgnn_scale.errors import InputError
from ocgnn_scale.features.edges.blocks import Block, blocks, side_by_side
from ocgnn_scale.features.edges.history import History, as_graph
from ocgnn_scale.features.edges.layout import Layout
from ocgnn_scale.features.edges.scaling import Clipped, Logarithms, RowByRow
from ocgnn_scale.features.projection import PrincipalComponents
from ocgnn_scale.features.scaling import RobustScale
from ocgnn_scale.gnn.networks.one_class import Loss
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph, for_entity, of_edges
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.graph.times import format_duration
from ocgnn_scale.model import Model, Specification
from ocgnn_scale.presets import PRESETS, Preset
from ocgnn_scale.ranks import CPU, SOLO, Ranks
from ocgnn_scale.settings import CUSTOM_ENCODER, Settings
from ocgnn_scale.system import memory

PRESET = "edges"


def edges(spec: Specification) -> Model:
    """Detectors of bursts, strangers and large amounts beside those for any rows, weighted by evidence."""
    settings, signature, saved = spec.settings, spec.signature, spec.signature.edges or {}
    layout, roles = Layout.from_json(saved["layout"]), saved["roles"]
    projection = PrincipalComponents(signature.num_features)
    features = [
        Logarithms(saved["units"]),
        RobustScale("scaled", Logarithms.name, "standardize", signature.labels),
        projection,
        RowByRow(),
        Clipped(spec.dtype),
    ]
    width = projection.width
    detectors = [
        (EdgeHypersphere if signature.supervised else LoneHypersphere)(
            spec.encoder(width), settings, spec.loss, cross_fit=signature.supervised
        ),
        *([EdgeDiscriminant(), EdgeForest(width)] if signature.supervised else []),
        EdgeMahalanobis(),
        Burst(layout, roles),
        Strangers(roles),
        *([LargeAmount(roles)] if layout.amount else []),
    ]
    head, calibrator = EdgeSum(detectors), Calibrator(settings.false_alarm_rate)
    split = partial(split_edges, repeats=roles.index(f"pair {layout.recent}"))
    return EdgeModel(spec, [*features, *detectors], head, calibrator, split)


EDGE_PRESETS = {PRESET: Preset(edges, PRESETS["default"].defaults)}


def new_edge_model(
    settings: Settings, graph: EdgeGraph, roles: Roles, loss: Loss | None = None
) -> "EdgeModel":
    """The untrained model for these edges."""
    settings = settings.filled({})
    unsuited = {
        f"the {settings.objective} objective": settings.objective != "one-class",
        f"the {settings.recipe} recipe": settings.recipe != "default",
        "inductive training": settings.inductive,
        "an encoder of your own": settings.encoder == CUSTOM_ENCODER,
        f"the {settings.encoder} encoder": settings.encoder not in (Settings().encoder, "mlp"),
        "a normalization": settings.normalization is not None,
        "a choice of scaling": settings.scaling not in (None, "standardize"),
    }
    if found := next((name for name, is_set in unsuited.items() if is_set), None):
        raise InputError(
            f"{found} is for nodes, but the entity {graph.key[1]!r} is a relation; leave it unset"
        )
    # An edge has no neighbours: its history is in its columns.
    settings = replace(settings, entity=graph.key[1], directed=graph.directed, encoder="mlp")
    layout = Layout.fit(graph, graph.whole.window if settings.window is None else settings.window)
    columns = History(layout, graph).columns(np.empty(0, np.int64))
    signature = Signature(
        len(columns),
        [column.label for column in columns],
        num_nodes=graph.num_nodes,
        supervised=roles.normals is not None or len(roles.anomalies) > 0,
        has_cases=len(roles.anomalies) > 0,
        edges={
            "layout": asdict(layout),
            "units": [column.unit for column in columns],
            "roles": [column.role for column in columns],
            "encoding": graph.encoding,
            "is_typed": graph.whole.is_typed,
        },
    )
    model = EDGE_PRESETS[PRESET](Specification(PRESET, settings, signature, None, loss))
    assert isinstance(model, EdgeModel)
    return model


class EdgeModel(Model):
    """Its operators work on small graphs without links, whose features are the columns of some edges."""

    reference: EdgeReference

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.reference = EdgeReference()

    @property
    def layout(self) -> Layout:
        return Layout.from_json(self._saved["layout"])

    @property
    def entity(self) -> str:
        return self.layout.key[1]

    @property
    def encoding(self) -> dict[str, Any] | None:
        return self._saved["encoding"]  # type: ignore[no-any-return]

    @property
    def is_typed(self) -> bool:
        return bool(self._saved["is_typed"])

    def conform(self, graph: Graph, warn: Callable[[str], None]) -> EdgeGraph:
        if isinstance(graph, EdgeGraph) and graph.key == self.layout.key:
            found = graph
        elif graph.names_relation(self.entity):
            found = for_entity(graph, self.entity)  # type: ignore[assignment]
        else:
            raise InputError(
                f"the model ranks the edges of {self.entity!r}, and the graph has no such relation"
            )
        if found.key != self.layout.key:
            raise InputError(f"the model ranks the relation {self.layout.key}, but the graph has {found.key}")
        if None not in (found.encoding, self.encoding) and found.encoding != self.encoding:
            raise InputError(
                "the graph's tables were encoded on their own scale, not the model's; "
                "score the tables themselves, or load them with encoding=detector.encoding_"
            )
        if found is not graph:
            if found.whole.window not in (None, self.layout.window):
                warn(f"The window that was given is not used. {self._window_note}")
            present = {events.key for events in found.whole.events}
            for key in (key for key in self.layout.timed if key not in present):
                warn(f"The graph lacks the relation {key}, which counts as having no edges.")
        return found

    def describe(self, graph: EdgeGraph, positions: Nodes) -> Graph:
        """A graph without links, with a node for each of these edges and its columns as features."""
        x = memory.allocate((len(positions), self.signature.num_features), np.float32)
        for rows, values in blocks(self.layout, graph, positions):
            x[rows] = values.T
        return self._as_graph(x)

    def over_edges(
        self, graph: EdgeGraph, positions: Nodes | None, compute: Callable[[Chunk], Columns], ranks: Ranks
    ) -> Columns:
        """The columns that `compute` gives for each block, at these positions or at all.

        A block is one chunk, so each column is computed once and none is held. The history has to be read in
        order, so every rank does all of it.
        """
        count, found = graph.num_nodes if positions is None else len(positions), {}
        with progress.hidden():
            run = self.executor(self._as_graph(np.zeros((1, self.signature.num_features), np.float32)), ranks)
        for operator in run.operators.values():
            run.fit(operator)

        def work(block: Block) -> tuple[Nodes | slice, Columns]:
            rows, values = block
            chunk = Chunk(run, slice(0, values.shape[1]))
            chunk.known["raw"] = torch.from_numpy(values).to(run.device).T
            with run.computing():
                return rows, compute(chunk)

        given = blocks(self.layout, graph, positions)
        results = side_by_side(work, given) if run.device == CPU else (work(block) for block in given)
        with progress.bar("Scoring edges", count) as advance, closing(results):
            for rows, columns in results:
                for name, column in columns.items():
                    if name not in found:
                        found[name] = memory.allocate((count, *column.shape[1:]), column.dtype)
                    found[name][rows] = column
                advance(len(column))
        return found

    def scores(self, graph: EdgeGraph, positions: Nodes | None, ranks: Ranks = SOLO) -> NDArray[np.float32]:
        def score(chunk: Chunk) -> Columns:
            return {"score": self.head.table(chunk[self.head.name].cpu())["score"]}

        return self.over_edges(graph, positions, score, ranks)["score"]

    def table(
        self, graph: EdgeGraph, positions: Nodes | None, cut: Cut | None, ranks: Ranks = SOLO
    ) -> Columns:
        """The `results` at these positions, or at all."""
        cut = cut or self.calibrator.cut()
        return self.over_edges(graph, positions, lambda rows: self.results(rows[self.head.name], cut), ranks)

    def explain(
        self,
        run: Executor,
        nodes: Sequence[int],
        names: Names,
        cut: Cut | None = None,
        stories: Sequence[Sequence[Story]] = (),
    ) -> list[Explanation]:
        if not (positions := np.array(nodes, np.int64)).size:
            return []
        run = self._at(run, positions)
        return super().explain(run, range(len(nodes)), lambda rows: names(positions[rows]), cut, stories)

    def usual(self) -> EdgeUsual:
        return EdgeUsual(self.signature, self.reference, self.layout, self.encoding)

    def sampled_embeddings(self, run: Executor, nodes: Nodes) -> torch.Tensor:
        return self.network.embeddings(self._at(run, nodes)).cpu()

    def summary(self, scores: NDArray[np.float32]) -> list[str]:
        """What the user should know about the fit, given the scores of some edges that are no known cases."""
        notes = [*self.head.describe(), *self.calibrator.describe(scores)]
        return [self._window_note, *map(of_edges, notes)]

    @property
    def _window_note(self) -> str:
        window = format_duration(self.layout.window, self.layout.in_steps, rounded=True)
        return f"Each edge is judged by the {window} before it."

    @property
    def _saved(self) -> dict[str, Any]:
        return self.signature.edges or {}

    def _at(self, run: Executor, positions: Nodes) -> Executor:
        assert isinstance(run.graph, EdgeGraph)
        with progress.hidden():
            return self.executor(self.describe(run.graph, positions))

    def _as_graph(self, x: NDArray[np.float32]) -> Graph:
        return as_graph(x, self.signature.labels, self.settings.directed)
