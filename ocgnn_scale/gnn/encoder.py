"""The network g: a stack of layers of one kind, with ReLU between them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.inference import layerwise
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.sampling.blocks import Batch
from ocgnn_scale.gnn.stages import Attention, Convolution, Linear, Stage
from ocgnn_scale.graph import Graph
from ocgnn_scale.kernels import Masks, Neighbors
from ocgnn_scale.kernels.neighbors import Reduce
from ocgnn_scale.settings import Settings


@dataclass(frozen=True)
class Kind:
    layer: Callable[[int, int, int], list[Stage]]  # from the input width, the output width and the heads
    normalization: str | None = None  # the default; None where the layer has no use for one
    self_loops: bool = False


ENCODERS = {
    "sage": Kind(lambda i, o, _: [Convolution(i, o, root=True)], "random-walk"),
    "sage-max": Kind(lambda i, o, _: [Convolution(i, o, "max", root=True)]),
    "gcn": Kind(lambda i, o, _: [Convolution(i, o)], "symmetric", self_loops=True),
    # GIN's own sum is the normalization "none". Under it, distances measure mostly the degree.
    "gin": Kind(lambda i, o, _: [Convolution(i, o), Linear(o, o)], "random-walk", self_loops=True),
    "gat": Kind(lambda i, o, heads: [Linear(i, o, relu=False), Attention(o, heads)]),
    "mlp": Kind(lambda i, o, _: [Linear(i, o)]),
}

_DROPOUT_STREAMS = 64  # the streams below this one are the sampler's


class BaseEncoder(nn.Module):
    """What a network needs of its encoder. `forward(batch)` gives the [seeds, width] embeddings."""

    width: int
    fanout: list[int]
    """For the sampler, the seeds' own hop first. 0 is a stage that reads only the node itself."""
    reach: int
    """How many hops away a node can be and still change an embedding."""
    normalization: str | None = None
    self_loops = False
    first_reduce: Reduce | None = None
    """How the first layer aggregates, where that does not depend on the weights."""
    capture_obstacle: str | None = None

    def distance(self, batch: Batch, center: Tensor) -> Tensor:
        """[seeds] squared distances of the embeddings from the centre."""
        distances: Tensor = (self(batch) - center).square().sum(1)
        return distances

    def infer(self, inputs: Inputs, center: Tensor | None = None) -> Tensor:
        """For all nodes and from all neighbours: [N, width] embeddings, or [N] distances from a centre."""
        raise NotImplementedError

    def input_gradient(self, batch: Batch, center: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of `batch.x` that the seeds' distances depend on, and the gradient at each of them."""
        raise NotImplementedError

    def stages_by_depth(self) -> list[list[Stage]]:
        """From the first on; a typed graph has several at each depth. A user's own module has none."""
        return []

    def batch_bytes(self, seeds: int, graph: Graph, inputs: int) -> int:
        """A bound on the memory for a batch's rows and their gradients."""
        size, rows = 0, seeds
        for hop, fanout in enumerate(self.fanout):
            entries = rows * fanout if fanout >= 0 else min(graph.num_edges, rows * int(graph.degrees.max()))
            size += 8 * entries + 8 * rows * (self._width_at(hop) + inputs * (hop == len(self.fanout) - 1))
            rows = min(rows + entries, seeds + graph.num_nodes)
        return size

    def _width_at(self, hop: int) -> int:
        return self.width


class Encoder(BaseEncoder):
    """Maps feature rows of width `inputs` to embeddings of width `outputs`, on the fused kernels.

    Encoders that train side by side take different `stream`s, which gives each its own weights and dropout.
    """

    def __init__(self, settings: Settings, inputs: int, outputs: int, stream: int = 0) -> None:
        super().__init__()
        kind, depth = ENCODERS[settings.encoder], len(settings.fanout)
        if settings.normalization and not kind.normalization:
            raise InputError(f"the {settings.encoder} encoder takes no normalization; leave it unset")
        self.normalization, self.self_loops = settings.normalization or kind.normalization, kind.self_loops
        self.dropout, self._stream = settings.dropout or 0.0, _DROPOUT_STREAMS * (stream + 1)

        self.stages: list[Stage] = []
        self.fanout: list[int] = []  # of each stage, the last first, as the sampler wants them
        self.layer_starts = set()
        for layer, (i, o) in enumerate(pairwise([inputs, *[settings.hidden] * (depth - 1), outputs])):
            self.layer_starts.add(len(self.stages))
            for stage in kind.layer(i, o, settings.heads if layer < depth - 1 else 1):
                self.add_module(f"stage{len(self.stages)}", stage)
                self.stages.append(stage)
                self.fanout.insert(0, settings.fanout[depth - 1 - layer] if stage.reads_neighbors else 0)
        first, self.precomputes = self.stages[0], settings.precompute == "auto"
        first.bf16_product = settings.precision == "bf16"
        self.stages[-1].relu, self.width, self.reach = False, outputs, sum(map(bool, self.fanout))
        self.first_reduce = first.reduce if isinstance(first, Convolution) and first.reads_neighbors else None

        generator = torch.Generator().manual_seed((settings.seed + 0x9E3779B9 * stream) % 2**32)
        for weight in self.parameters():
            bound = len(weight) ** -0.5  # as in torch.nn.Linear
            nn.init.uniform_(weight, -bound, bound, generator)

    def forward(self, batch: Batch) -> Tensor:
        """[seeds, outputs] embeddings."""
        return self.stages[-1].forward(
            *self._last_inputs(batch), masks=self._masks(batch, len(self.stages) - 1)
        )

    def distance(self, batch: Batch, center: Tensor) -> Tensor:
        """[seeds] squared distances of the embeddings from the centre, through the fused op."""
        if len(self.stages) == 1 and self.training and self.dropout:  # the fused op takes no masks
            return super().distance(batch, center)
        return self.stages[-1].distance(*self._last_inputs(batch), center)

    def infer(self, inputs: Inputs, center: Tensor | None = None) -> Tensor:
        return layerwise(self.stages, inputs, center, self.precomputes)

    def input_gradient(self, batch: Batch, center: Tensor) -> tuple[Tensor, Tensor]:
        first = batch.blocks[0]
        read = torch.cat([first.indices, first.own]).clamp(min=0).unique()
        x = batch.x[read].float().requires_grad_()  # the gradient of all of x would be as large as x
        indices, own = (torch.searchsorted(read, part).masked_fill(part < 0, -1) for part in first[2:4])
        scale = None if first.column_scale is None else first.column_scale[read]
        first = first._replace(indices=indices.int(), own=own.int(), num_sources=len(x), column_scale=scale)
        distances = self.distance(batch._replace(x=x, blocks=[first, *batch.blocks[1:]]), center)
        return read, torch.autograd.grad(distances.sum(), x)[0]

    def stages_by_depth(self) -> list[list[Stage]]:
        return [[stage] for stage in self.stages]

    def _width_at(self, hop: int) -> int:
        return self.stages[-1 - hop].width

    def _last_inputs(self, batch: Batch) -> tuple[Tensor, Neighbors, Tensor]:
        """Run every stage but the last, and return what that one takes."""
        x, own = batch.x if batch.first_hop is None else batch.first_hop, batch.x
        for index, stage in enumerate(self.stages[:-1]):
            x = own = stage.forward(x, batch.blocks[index], own, masks=self._masks(batch, index))
        return x, batch.blocks[-1], own

    def _masks(self, batch: Batch, index: int) -> Masks | None:
        """A stage's dropout: on the aggregated features, and on its output where a layer ends."""
        input_stream = self._stream if index == 0 else None
        output_stream = self._stream + index + 2 if index + 1 in self.layer_starts else None
        if not (self.training and self.dropout) or input_stream is output_stream is None:
            return None
        return Masks(batch.nodes[index], self.dropout, batch.key, input_stream, output_stream)
