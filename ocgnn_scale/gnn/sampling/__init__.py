"""Mini-batches: which seeds a step takes, and the blocks of neighbours around them."""

from ocgnn_scale.gnn.sampling.blocks import Batch, BlockSampler, Sampler
from ocgnn_scale.gnn.sampling.loader import NeighborLoader
from ocgnn_scale.gnn.sampling.relations import TypedBatch
from ocgnn_scale.gnn.sampling.seeds import Seeds, ShuffledSeeds
from ocgnn_scale.gnn.sampling.subgraph import Subgraph

__all__ = [
    "Batch",
    "BlockSampler",
    "NeighborLoader",
    "Sampler",
    "Seeds",
    "ShuffledSeeds",
    "Subgraph",
    "TypedBatch",
]
