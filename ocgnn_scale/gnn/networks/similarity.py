"""Embeddings without labels: neighbours close, and random pairs apart."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize, softplus

from ocgnn_scale.engine import Executor
from ocgnn_scale.errors import InputError
from ocgnn_scale.features.peers import random_neighbors, random_peers, typed_degrees
from ocgnn_scale.gnn.networks.network import Network
from ocgnn_scale.gnn.sampling import Batch, Seeds, ShuffledSeeds
from ocgnn_scale.gnn.sampling.seeds import Nodes
from ocgnn_scale.graph import Graph
from ocgnn_scale.ranks import Ranks

_SHARPNESS = 4.0  # turns a cosine into a logit


class Similarity(Network):
    """loss = -log σ(4 cos(v, neighbour)) - log σ(-4 cos(v, stranger)), after GraphSAGE's own."""

    def seed_groups(self, run: Executor) -> list[Seeds]:
        graph, seed = run.graph, run.settings.seed
        linked = np.flatnonzero(typed_degrees(graph) if graph.relations else graph.degrees)
        if not len(linked):
            raise InputError("the similarity objective learns from edges, and the graph has none")
        assert run.settings.batch_size is not None
        anchors = ShuffledSeeds(linked, run.settings.batch_size, seed)
        return [anchors, *(Partners(graph, anchors, seed, neighbors) for neighbors in (True, False))]

    def loss(self, batch: Batch, weights: Sequence[Tensor], ranks: Ranks) -> Tensor:
        anchor, neighbor, stranger = normalize(self.encoder(batch)).chunk(3)
        near, far = (_SHARPNESS * (anchor * other).sum(1) for other in (neighbor, stranger))
        return (softplus(-near) + softplus(far)) @ weights[0]


class Partners:
    """For each node of another group, a random neighbour (on a typed graph, a peer) or a random stranger."""

    def __init__(self, graph: Graph, anchors: Seeds, seed: int, neighbors: bool) -> None:
        self.graph, self.anchors, self.seed, self.neighbors = graph, anchors, seed, neighbors
        self.batch_size, self.steps_per_epoch = anchors.batch_size, anchors.steps_per_epoch

    def at(self, step: int) -> Nodes:
        nodes, random = self.anchors.at(step), np.random.default_rng([self.seed, 1 + self.neighbors, step])
        if not self.neighbors:
            return random.integers(self.graph.num_nodes, size=len(nodes))
        return (random_peers if self.graph.relations else random_neighbors)(self.graph, nodes, random)
