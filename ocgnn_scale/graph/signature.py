"""The kind of graph that a model was trained on."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.settings import Settings


@dataclass(frozen=True)
class Signature:
    """What a model remembers of its training graph, in order to read other graphs in the same way."""

    num_features: int
    feature_names: Sequence[str] | None = None
    class_names: Sequence[str] | None = None
    encoding: dict[str, Any] | None = None
    weighted: bool = False
    structure: int | None = None  # a checksum of the edges, for a model that belongs to one graph
    num_nodes: int = 0
    classes: Sequence[int] = ()  # those that a classifier was trained on

    @classmethod
    def of(cls, graph: Graph, settings: Settings) -> "Signature":
        structure = (
            zlib.crc32(graph.indices.data, zlib.crc32(graph.indptr.data)) if settings.node_vectors else None
        )
        weighted = graph.weights is not None
        return cls(
            graph.num_features,
            graph.feature_names,
            graph.class_names,
            graph.encoding,
            weighted,
            structure,
            graph.num_nodes,
        )

    @property
    def labels(self) -> list[str]:
        """What the features are called in explanations."""
        return list(self.feature_names or (f"feature {j}" for j in range(self.num_features)))

    def check(self, graph: Graph, settings: Settings) -> None:
        """Refuse a graph on which the model's scores would mean nothing."""
        found = Signature.of(graph, settings)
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
