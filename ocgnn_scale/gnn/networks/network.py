"""What the trainer and the executor need of a network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ocgnn_scale.engine import Executor, Nodes, Operator
from ocgnn_scale.features.neighbors import FirstHop
from ocgnn_scale.gnn.encoder import BaseEncoder
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.relational.encoder import RelationalEncoder
from ocgnn_scale.gnn.sampling import Batch, Seeds, ShuffledSeeds
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.settings import Settings


class Network(Operator):
    """An operator that is fitted by gradient descent. Unless a subclass says otherwise, its column holds the
    exact embeddings of the column `source`. Its `state_dict` is all that training changes."""

    name, whole_graph = "embeddings", True
    least_steps, most_steps = 400, 2_000

    def __init__(
        self, encoder: BaseEncoder, settings: Settings, num_nodes: int = 0, source: str = "x"
    ) -> None:
        """`num_nodes` matters only under `node_vectors`, where learned rows stand in for the features."""
        super().__init__()
        self.encoder = encoder
        self.node_vectors: nn.Parameter | None = None
        self.first_hop: FirstHop | None = None
        if settings.node_vectors:
            generator = torch.Generator().manual_seed(settings.seed + 1)
            vectors = torch.randn(num_nodes, settings.hidden, generator=generator) * 0.1
            self.node_vectors = nn.Parameter(vectors)
        else:
            self.gathers = (source,)
        self.gather_hops = encoder.reach
        precomputes = settings.precompute == "auto" and not settings.node_vectors
        if isinstance(encoder, RelationalEncoder):
            self.gathers += tuple(other.name for other in encoder.other_types)
            self.fits_on = encoder.precompute(source) if precomputes else ()
        elif precomputes and encoder.first_reduce is not None:
            self.first_hop = FirstHop(source, encoder.normalization, encoder.self_loops, encoder.first_reduce)
            self.fits_on = (self.first_hop.name,)

    def inputs(self, run: Executor) -> Inputs:
        """The graph as the encoder reads it, with the first hop if that is held."""
        x = run[self.gathers[0]] if self.node_vectors is None else self.node_vectors.detach().to(run.device)
        if isinstance(self.encoder, RelationalEncoder):
            return self.encoder.inputs(run, x)
        first_hop = None if self.first_hop is None else run.columns.get(self.first_hop.name)
        neighbors = run.adjacency(self.encoder.normalization, self.encoder.self_loops)
        return Inputs(x, neighbors, first_hop, run.ranks)

    def seed_groups(self, run: Executor) -> list[Seeds]:
        """What a batch is made of. An epoch is a pass over the first group."""
        assert run.settings.batch_size is not None
        return [ShuffledSeeds(run.split.train, run.settings.batch_size, run.settings.seed)]

    def default_steps(self, steps_per_epoch: int) -> int:
        """How long to train where the user has not said: three epochs, within bounds."""
        return min(max(self.least_steps, 3 * steps_per_epoch), self.most_steps)

    def before_training(self, run: Executor) -> None:
        """Set what the loss takes from the untrained network. A resumed run skips this."""

    def loss(self, batch: Batch, weights: Sequence[Tensor], ranks: Ranks) -> Tensor:
        """This rank's part of the loss: the parts add up to the whole.

        The batch's seeds are its groups one after another, and `weights` has a tensor for each group. A seed
        weighs one over its group's size on all ranks, and padding nothing. Unless `capture_obstacle` says
        so, a loss must not wait for the device or change a shape, so that it can be replayed as a CUDA graph.
        """
        raise NotImplementedError

    def capture_obstacle(self) -> str | None:
        """Why its step cannot be captured as a CUDA graph, if it cannot."""
        return self.encoder.capture_obstacle

    def after_training(self, run: Executor) -> None:
        """Set what depends on the trained network's exact outputs."""

    def compute(self, run: Executor) -> Tensor:
        return self.embeddings(run)

    def embeddings(self, run: Executor) -> Tensor:
        """[N, width] from all neighbours, with no sampling."""
        with run.computing():
            return self.encoder.to(run.device).infer(self.inputs(run))

    def sampled_embeddings(self, run: Executor, nodes: Nodes) -> Tensor:
        """[nodes, width] on the host, from sampled neighbours: the cost of batches, and not of a pass."""
        sampler = self.inputs(run).sampler(self.encoder.fanout)
        key = torch.zeros(1, dtype=torch.int64, device=run.device)
        batches = torch.tensor(nodes).to(run.device).split(run.settings.batch_size or len(nodes))
        with run.computing():
            return torch.cat([self.encoder.to(run.device)(sampler(seeds, key)) for seeds in batches]).cpu()

    def radius(self) -> Tensor:
        """The squared radius, where there is a sphere."""
        return next(self.parameters()).new_full((), torch.nan)

    def metrics(self) -> dict[str, float]:
        """What it has counted over the training batches so far."""
        return {}
