"""Mini-batches: which seeds a step takes, and the blocks of neighbours around them."""

from ocgnn_scale.sampling.blocks import Batch, BlockSampler
from ocgnn_scale.sampling.loader import NeighborLoader
from ocgnn_scale.sampling.seeds import Seeds, ShuffledSeeds

__all__ = ["Batch", "BlockSampler", "NeighborLoader", "Seeds", "ShuffledSeeds"]
