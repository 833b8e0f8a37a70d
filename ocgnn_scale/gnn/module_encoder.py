"""A researcher's own encoder: any `nn.Module` with PyG's `forward(x, edge_index)`."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from ocgnn_scale.errors import InputError
from ocgnn_scale.gnn.encoder import BaseEncoder
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.sampling import Batch
from ocgnn_scale.kernels import Neighbors
from ocgnn_scale.settings import Settings

Forward = Callable[[Tensor, Tensor], Tensor]

_MESSAGE_VALUES = 1 << 28  # in one call: PyG's layers write a message for every edge
_PROBED_NODES = 8


class ModuleEncoder(BaseEncoder):
    """Trains a copy of `module`, which is given each batch as PyG's `NeighborLoader` would give it."""

    capture_obstacle = "the encoder is your own"

    def __init__(self, module: nn.Module, settings: Settings, inputs: int, outputs: int | None) -> None:
        super().__init__()
        self.module, self.fanout = copy.deepcopy(module).cpu().float().eval(), list(settings.fanout)
        self.depth = max(len(self.fanout), getattr(module, "num_layers", 0))
        self.reach = self.depth + 1  # a layer such as GCN's also reads its neighbours' degrees
        try:
            with (
                _seeded(settings.seed, torch.device("cpu")),
                torch.no_grad(),
            ):  # lazy modules get weights here
                probe = self.module(torch.ones(2, inputs), torch.tensor([[0, 1], [1, 0]]))
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"the encoder must take forward(x, edge_index), where x has the {inputs} prepared features "
                f"(PyG's in_channels=-1 adapts to that), but it failed: {error}"
            ) from error
        if not isinstance(probe, Tensor) or probe.ndim != 2 or len(probe) != 2:
            raise InputError("the encoder must return a tensor with one row for each row of x")
        self.width = probe.shape[1]
        if outputs not in (None, self.width):
            raise InputError(f"the encoder gives {self.width} values a node, but there are {outputs} classes")
        if not any(weight.requires_grad for weight in self.parameters()):
            raise InputError("the encoder has no weights to train")

    def forward(self, batch: Batch) -> Tensor:
        subgraph = batch.subgraph()
        with _seeded(int(batch.key), batch.x.device):
            embeddings: Tensor = self.module(subgraph.gather(batch.x).float(), subgraph.edge_index)
        return embeddings[: subgraph.batch_size]

    def input_gradient(self, batch: Batch, center: Tensor) -> tuple[Tensor, Tensor]:
        subgraph = batch.subgraph()
        x = subgraph.gather(batch.x).float().requires_grad_()
        distances = (self.module(x, subgraph.edge_index)[: subgraph.batch_size] - center).square()
        return subgraph.n_id, torch.autograd.grad(distances.sum(), x)[0]

    def infer(self, inputs: Inputs, center: Tensor | None = None) -> Tensor:
        """In one call where that fits. Else in chunks: a layer at a time for PyG's own models, or whole."""
        x, neighbors = inputs.x, inputs.neighbors
        widest = max(x.shape[1], *(max(weight.shape, default=1) for weight in self.parameters()))
        most_edges = _MESSAGE_VALUES // widest
        if len(neighbors.indices) + len(x) <= most_edges:
            x = _exact(self.module, x, neighbors, 1, len(x) + most_edges, neighbors.own)
        elif hasattr(self.module, "inference_per_layer") and getattr(self.module, "jk_mode", None) is None:
            for layer in range(self.depth):
                x = _in_chunks(partial(self._layer, layer), x, inputs, 1, most_edges)
        else:
            x = _in_chunks(self.module, x, inputs, self.depth, most_edges)
        return (
            x
            if center is None
            else inputs.map_rows("Scoring", lambda rows: (x[rows] - center).square().sum(1))
        )

    def _layer(self, layer: int, x: Tensor, edge_index: Tensor) -> Tensor:
        found: Tensor = self.module.inference_per_layer(layer, x, edge_index, len(x))  # type: ignore[operator]
        return found


def _in_chunks(forward: Forward, x: Tensor, inputs: Inputs, hops: int, most_edges: int) -> Tensor:
    """`forward` of all nodes. A trial on a few shows whether it reads degrees, and so needs one more hop."""
    probed = inputs.neighbors.own[inputs.neighbors.count.nonzero()[:_PROBED_NODES, 0]]
    near, far = (_exact(forward, x, inputs.neighbors, k, most_edges, probed) for k in (hops, hops + 1))
    hops += not torch.allclose(near, far, rtol=1e-4, atol=1e-6)

    def chunk(rows: slice) -> Tensor:
        return _exact(forward, x, inputs.neighbors, hops, most_edges, inputs.neighbors.own[rows])

    return inputs.map_rows("Layers", chunk, near.shape[1])


def _exact(
    forward: Forward, x: Tensor, neighbors: Neighbors, hops: int, most_edges: int, seeds: Tensor
) -> Tensor:
    """`forward` at the seeds, on their whole neighbourhoods. With too many edges, half of them at a time."""
    inner = nodes = seeds.long()
    for _ in range(hops):
        inner, rows = nodes, neighbors.select(nodes)
        if len(seeds) > 1 and rows.count.sum() > most_edges:
            return torch.cat(
                [_exact(forward, x, neighbors, hops, most_edges, half) for half in seeds.chunk(2)]
            )
        targets, places = rows.entries()
        sources = neighbors.indices[places].long()
        nodes = torch.cat([inner, sources]).unique()
    edge_index = torch.searchsorted(nodes, torch.stack([sources, inner[targets]]))
    return forward(x[nodes].float(), edge_index)[torch.searchsorted(nodes, seeds.long())]


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """The module's own dropout follows the step, and the caller's random state is left alone."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(hash((seed,)))  # which spreads a key's high bits: it keeps 32
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield
