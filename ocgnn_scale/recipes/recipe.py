"""What every recipe provides. A recipe, once fitted, is the model."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ocgnn_scale.datasets.protocol import Roles
from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.sampling import Seeds
from ocgnn_scale.gnn.training.placement import place_graph
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.features import scaled_features
from ocgnn_scale.graph.normalization import adjacency
from ocgnn_scale.graph.statistics import Statistics
from ocgnn_scale.objectives.objective import Objective
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.scoring.explanation import Explanation, Names
from ocgnn_scale.scoring.layerwise import Prepared
from ocgnn_scale.settings import Settings

Columns = dict[str, NDArray[Any]]
"""The table of results, a row a node. It begins with "score" and "flagged"."""


@dataclass(frozen=True)
class Schema:
    """What a model remembers of its training graph, in order to read other graphs in the same way."""

    num_features: int
    feature_names: Sequence[str] | None = None
    class_names: Sequence[str] | None = None
    encoding: dict[str, Any] | None = None
    weighted: bool = False
    structure: int | None = None  # a checksum of the edges, for a model that belongs to one graph

    @classmethod
    def of(cls, graph: Graph, settings: Settings) -> "Schema":
        structure = (
            zlib.crc32(graph.indices.data, zlib.crc32(graph.indptr.data)) if settings.node_vectors else None
        )
        weighted = graph.weights is not None
        return cls(
            graph.num_features, graph.feature_names, graph.class_names, graph.encoding, weighted, structure
        )

    def check(self, graph: Graph, settings: Settings) -> None:
        """Refuse a graph on which the model's scores would mean nothing."""
        found = Schema.of(graph, settings)
        if found.structure != self.structure:
            raise InputError(
                "the model learned a vector for each node of its training graph, and fits no other"
            )
        if found.num_features != self.num_features:
            raise InputError(
                f"the graph has {found.num_features} features, but the model takes {self.num_features}"
            )
        for have, want in zip(found.feature_names or (), self.feature_names or (), strict=False):
            if have != want:
                raise InputError(f"the graph has the feature {have!r} where the model takes {want!r}")
        if found.encoding is not None and self.encoding is not None and found.encoding != self.encoding:
            raise InputError(
                "the graph's tables were encoded on their own scale, not the model's; "
                "score the tables themselves, or load them with encoding=detector.encoding_"
            )
        for name, have_it, want_it in (
            ("directed", graph.directed, settings.directed),
            ("weighted", found.weighted, self.weighted),
        ):
            if have_it != want_it:
                kinds = {True: name, False: f"un{name}"}
                raise InputError(
                    f"the graph is {kinds[have_it]}, but the model is for {kinds[want_it]} graphs"
                )


class Recipe(ABC):
    """`fitting.fit` calls the methods in the order in which they stand here."""

    defaults: ClassVar[dict[str, Any]]
    """For the settings that the user left unset."""

    objective: Objective

    def __init__(self, settings: Settings, schema: Schema) -> None:
        self.settings, self.schema = settings.filled(self.defaults), schema
        self.statistics = Statistics()
        self.input_shape: Sequence[int] | None = None  # of the training graph's prepared features
        self.notes: list[str] = []  # what the user should know about the fit

    def check(self, graph: Graph, roles: Roles) -> None:
        """Refuse what this recipe cannot use, before any work is done."""
        if len(roles.anomalies):
            raise InputError("known anomalies are used only by the default one-class recipe")
        self.check_rate(self.settings.false_alarm_rate)

    def prepare(self, graph: Graph, ranks: Ranks) -> Prepared:
        """The graph as the encoder reads it. The first graph that a recipe meets sets its statistics."""
        learned = self.settings.node_vectors
        x = torch.empty(graph.num_nodes, self.settings.hidden) if learned else self.features(graph, ranks)
        return self.placed(graph, x, ranks)

    def placed(self, graph: Graph, x: Tensor, ranks: Ranks) -> Prepared:
        """Prepared features `x` and the encoder's adjacency, where whole-graph passes run."""
        if self.input_shape is None:
            self.create_objective(x.shape)
        encoder, vectors = self.objective.encoder, self.objective.node_vectors
        neighbors = adjacency(graph, encoder.normalization, encoder.self_loops)
        data = Prepared(
            graph, x if vectors is None else vectors.detach(), neighbors, self.settings.backend, ranks
        )
        x, neighbors, backend = place_graph(data.x, neighbors, self.settings, ranks)
        return replace(data, x=x, neighbors=neighbors, backend=backend)

    def features(self, graph: Graph, ranks: Ranks) -> Tensor:
        """[N, width] on the host."""
        assert self.settings.scaling is not None
        return scaled_features(graph, self.settings.scaling, self.settings.precision, self.statistics, ranks)

    def create_objective(self, input_shape: Sequence[int]) -> None:
        self.input_shape = list(input_shape)
        self.objective = self.new_objective(input_shape[1]).eval()
        if self.settings.node_vectors:
            generator = torch.Generator().manual_seed(self.settings.seed + 1)
            self.objective.node_vectors = nn.Parameter(torch.randn(*input_shape, generator=generator) * 0.1)

    @abstractmethod
    def new_objective(self, width: int) -> Objective:
        """Untrained, for prepared features of this width."""

    @abstractmethod
    def groups(self, data: Prepared, roles: Roles) -> list[Seeds]:
        """What a batch is made of. An epoch is a pass over the first group."""

    def start(self, data: Prepared, roles: Roles) -> None:  # noqa: B027
        """Set what the objective takes from the untrained network. A resumed run skips this."""

    def steps(self, steps_per_epoch: int) -> int:
        """How long to train where the user has not said: three epochs, but from 400 to 2,000 steps."""
        return min(max(400, 3 * steps_per_epoch), 2_000)

    @abstractmethod
    def measure(self, data: Prepared) -> Tensor:
        """The exact pass over a graph: for each node, all that its score is made from."""

    def conclude(self, data: Prepared, roles: Roles) -> Tensor:
        """`measure` on the training graph, fitting on the way whatever comes after the network."""
        return self.measure(data)

    def calibrate(self, data: Prepared, roles: Roles, measured: Tensor) -> None:  # noqa: B027
        """Set the threshold on the whole graph, of which inductive training saw only a part."""

    @abstractmethod
    def columns(self, measured: Tensor, false_alarm_rate: float | None = None) -> Columns:
        """Results for any rows of `measure`. A rate of None is the model's own."""

    def threshold(self, false_alarm_rate: float | None = None) -> float | None:
        """Scores above this are flagged. None where nothing ever is."""
        return None

    def check_rate(self, false_alarm_rate: float | None) -> None:
        """Refuse a rate that this model cannot keep."""
        if false_alarm_rate is not None:
            raise InputError("only the default one-class recipe holds normals out to set a false-alarm rate")

    def explain(
        self, data: Prepared, measured: Tensor, nodes: Sequence[int], names: Names
    ) -> list[Explanation]:
        """Why each of `nodes` scores as it does. It makes no call that other ranks must join."""
        raise InputError(
            f"only one-class models can explain a score, and this one is for {self.settings.objective}"
        )

    @property
    def reach(self) -> int:
        """How many hops away a node can be and still change a score."""
        return sum(map(bool, self.objective.encoder.fanout)) + (self.schema.num_features == 0)
