"""The network's distance from the centre of the normal nodes."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Drivers, LearnedDetector
from ocgnn_scale.engine import Chunk, Executor, Nodes
from ocgnn_scale.engine.split import SAMPLE, fold_of
from ocgnn_scale.gnn.networks.one_class import OneClass
from ocgnn_scale.gnn.relational.encoder import RelationalEncoder

_EXACT = 5 * SAMPLE  # nodes; in a larger graph, held-out values come from sampled neighbours
_TRACED = 1 << 13  # nodes that the gradient is traced to; beyond that, neighbours are sampled


class Hypersphere(OneClass, LearnedDetector):
    """The one-class network as a base detector."""

    reason = "The network places it far from the normal nodes"
    prior = 0.1

    @property
    def judged_by(self) -> str | None:  # type: ignore[override]
        """A single network has seen the nodes that would judge it. The discriminant learns from the same."""
        return None if self.folds else "contrast"

    def on_scale(self, values: Tensor) -> Tensor:
        return values.sqrt()

    def held_out_values(self, run: Executor, nodes: Nodes) -> Tensor:
        if self.folds is None:
            return super().held_out_values(run, nodes)
        if run.graph.num_nodes <= _EXACT:
            embeddings = self.embeddings(run).cpu()[nodes]
        else:
            embeddings = self.sampled_embeddings(run, nodes)
        distances = self.folds.distances(embeddings, self.sphere.center.cpu())
        return self.on_scale(distances[np.arange(len(nodes)), fold_of(nodes) % self.folds.count])

    def drivers(self, chunk: Chunk, neighbors: Tensor) -> Drivers:
        """Gradient times input. Of a hub's neighbours only a sample is reached, and the others count as 0."""
        inputs, encoder, center = self.inputs(chunk.run), self.encoder, self.sphere.center
        most = min(256, int(_TRACED ** (1 / max(1, sum(map(bool, encoder.fanout))))))
        node, graph, related = torch.as_tensor(chunk.rows), chunk.run.graph, None
        sampler = inputs.sampler([most * bool(hop) for hop in encoder.fanout], precomputed=False)
        batch = sampler(node, torch.zeros(1, dtype=torch.int64))
        if isinstance(encoder, RelationalEncoder):
            by_type, related = encoder.typed_gradient(batch, center), {}
            for relation in graph.incoming(graph.node_type):
                if relation.source in by_type:
                    partners = torch.tensor(relation.neighbors(int(node)), dtype=torch.int64)
                    related[relation.key] = _effects(
                        by_type[relation.source], batch.x[relation.source], partners
                    )
            gradient = by_type[graph.node_type]
        else:
            gradient = encoder.input_gradient(batch, center)
        own = chunk[self.gathers[0]] @ _gradient_at(gradient, node)[0]
        return Drivers(own, _effects(gradient, inputs.x, neighbors), related)


def _effects(gradient: tuple[Tensor, Tensor], x: Tensor, nodes: Tensor) -> Tensor:
    effects: Tensor = torch.linalg.vecdot(_gradient_at(gradient, nodes), x[nodes].float())
    return effects


def _gradient_at(gradient: tuple[Tensor, Tensor], nodes: Tensor) -> Tensor:
    """From some rows and the gradient at them, the gradient at `nodes`. It is 0 at all other rows."""
    (rows, order), found = gradient[0].long().sort(), gradient[1]
    if not len(rows):
        return found.new_zeros(len(nodes), found.shape[1])
    places = torch.searchsorted(rows, nodes).clamp(max=len(rows) - 1)
    return found[order[places]] * (rows[places] == nodes)[:, None]
