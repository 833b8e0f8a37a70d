"""The network's distance from the centre of the normal nodes."""

import numpy as np
import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Drivers, LearnedDetector
from ocgnn_scale.engine import Chunk, Executor, Nodes
from ocgnn_scale.engine.split import SAMPLE, fold_of
from ocgnn_scale.gnn.networks.one_class import OneClass
from ocgnn_scale.gnn.sampling import BlockSampler

_EXACT = 5 * SAMPLE  # nodes; in a larger graph, held-out values come from sampled neighbours
_TRACED = 1 << 16  # nodes that the gradient is traced to; beyond that, neighbours are sampled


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
        inputs = self.inputs(chunk.run)
        most = min(256, int(_TRACED ** (1 / max(1, sum(map(bool, self.encoder.fanout))))))
        sampler = BlockSampler(inputs.neighbors, inputs.x, [most * bool(hop) for hop in self.encoder.fanout])
        node = torch.as_tensor(chunk.rows)
        rows, found = self.encoder.input_gradient(
            sampler(node, torch.zeros(1, dtype=torch.int64)), self.sphere.center
        )
        rows, order = rows.long().sort()
        wanted = torch.cat([node, neighbors])
        places = torch.searchsorted(rows, wanted).clamp(max=len(rows) - 1)
        gradient = found[order[places]] * (rows[places] == wanted)[:, None]
        return Drivers(
            chunk[self.gathers[0]] @ gradient[0],
            torch.linalg.vecdot(gradient[1:], inputs.x[neighbors].float()),
        )
