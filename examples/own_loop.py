"""OCGNN in a loop of one's own, on the loader, the fused op and the streaming quantile."""

import numpy as np
import torch

from ocgnn_scale import NeighborLoader, StreamingQuantile, load_dataset
from ocgnn_scale.kernels import aggregate, aggregate_distance

BETA = 0.1

graph = load_dataset("demo")
torch.manual_seed(0)
first, first_own = (torch.randn(graph.num_features, 64).div(8).requires_grad_() for _ in range(2))
last, last_own = (torch.randn(64, 32).div(8).requires_grad_() for _ in range(2))
optimizer = torch.optim.AdamW([first, first_own, last, last_own], lr=1e-3)
center, sketch = torch.full((32,), 0.1), StreamingQuantile(1 - BETA, horizon=128)


def distances(batch):
    """Two GraphSAGE layers. The first reads the features where they lie; the second ends in the distance."""
    outer, inner = batch.blocks
    hidden = aggregate(batch.x, outer, first, own_weight=first_own, relu=True)
    return aggregate_distance(hidden, inner, center, last, own_weight=last_own)


loader = NeighborLoader(graph, seeds=graph.y == 0, fanout=(15, 10), batch_size=256)
for _ in range(10):
    for batch in loader:
        distance = distances(batch)
        radius2 = sketch.follow(distance)
        loss = radius2 + (distance - radius2).relu().mean() / BETA
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

with torch.no_grad():
    exact = NeighborLoader(graph, fanout=(-1, -1), shuffle=False)
    outside = (torch.cat([distances(batch) for batch in exact]) > radius2).numpy()
for name, label in (("normal", 0), ("anomalous", 1)):
    print(f"{np.mean(outside[graph.y == label]):.0%} of the {name} nodes lie outside the sphere")
