"""The network's distance from the centre of the normal nodes."""

import math

import torch
from torch import Tensor

from ocgnn_scale.detectors.detector import Detector, Drivers
from ocgnn_scale.engine import Chunk
from ocgnn_scale.gnn.networks.one_class import OneClass
from ocgnn_scale.gnn.sampling import BlockSampler

_TRACED = 1 << 16  # nodes that the gradient is traced to; beyond that, neighbours are sampled


class Hypersphere(OneClass, Detector):
    """The one-class network as a base detector."""

    reason = "The network places it far from the normal nodes"
    prior = 0.1
    # It has seen the nodes that it would be judged on. The discriminant learns the same from the same nodes.
    judged_by = "contrast"
    # Training normals lie far nearer to the centre than unseen ones, so no distance counts as blatant.
    knee = math.inf

    def on_scale(self, values: Tensor) -> Tensor:
        return values.sqrt()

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
            chunk["x"] @ gradient[0], torch.linalg.vecdot(gradient[1:], inputs.x[neighbors].float())
        )
