"""PyG as its examples use it: `NeighborLoader`, and its own layers on the whole sampled subgraph.

`Layers` needs none of PyG's compiled extensions, and runs on any device.
"""

from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GATConv, GCNConv, GINConv, SAGEConv
from torch_geometric.utils import add_self_loops

from bench.speed.contenders.peer import descent, distances, read_store, with_gradients
from bench.speed.work import CHECKED_SEEDS, Task, Work


class Layers(nn.Module):
    """The work's encoder made of PyG's layers, with the work's initial weights."""

    def __init__(self, work: Work, features: int) -> None:
        super().__init__()
        self.encoder, self.convolutions = work.encoder, nn.ModuleList()
        self.weights: list[Tensor] = []  # in the order of `work.weights`
        for values in work.weights(features):
            convolution, weights = _convolution(work.encoder, *values[0].shape, heads=len(values[-1]))
            for weight, value in zip(weights, map(torch.from_numpy, values), strict=True):
                weight.detach().copy_(value.T if weight.ndim == 2 else value)
            self.convolutions.append(convolution)
            self.weights += weights

    def forward(self, x: Tensor, edge_index: Tensor, degree: Tensor) -> Tensor:
        """`degree` is each row's degree in the whole graph: GCNConv would take that of the sample."""
        edges = _gcn_edges(edge_index, degree) if self.encoder == "gcn" else (edge_index,)
        for convolution in self.convolutions[:-1]:
            x = convolution(x, *edges).relu()
        return self.convolutions[-1](x, *edges)


def _convolution(encoder: str, inputs: int, outputs: int, heads: int) -> tuple[nn.Module, list[Any]]:
    if encoder == "gcn":
        gcn = GCNConv(inputs, outputs, normalize=False, bias=False)
        return gcn, [gcn.lin.weight]
    if encoder == "gat":
        gat = GATConv(inputs, outputs // heads, heads, bias=False)
        return gat, [gat.lin.weight, gat.att_src, gat.att_dst]
    if encoder == "gin":
        first, second = nn.Linear(inputs, outputs, bias=False), nn.Linear(outputs, outputs, bias=False)
        return GINConv(nn.Sequential(first, nn.ReLU(), second)), [first.weight, second.weight]
    sage = SAGEConv(inputs, outputs, aggr="max" if encoder == "sage-max" else "mean", bias=False)
    return sage, [sage.lin_l.weight, sage.lin_r.weight]


def _gcn_edges(edge_index: Tensor, degree: Tensor) -> tuple[Tensor, Tensor]:
    """Edges with self loops, weighted so that a sample estimates the whole layer."""
    (source, target), scale = edge_index, (degree + 1).rsqrt()
    sampled = torch.bincount(target, minlength=len(degree))
    weight = torch.cat([scale[source] * (scale * degree / sampled)[target], scale.square()])
    return add_self_loops(edge_index, num_nodes=len(degree))[0], weight


def read_data(store: str) -> Data:
    """With its edges sorted by target."""
    indptr, indices, x = read_store(store)
    return Data(x=x, edge_index=torch.stack([indices, torch.repeat_interleave(indptr.diff())]))


def task(work: Work, form: str) -> Task:
    data, degree = read_data(work.graph), read_store(work.graph).indptr.diff().float()
    loader = NeighborLoader(data, list(work.fanout), batch_size=work.batch, shuffle=True, is_sorted=True)
    layers, batches = Layers(work, data.num_features), chain.from_iterable(repeat(loader))
    descend = descent(layers.weights)

    def embed(batch: Data) -> Tensor:
        return layers(batch.x, batch.edge_index, degree[batch.n_id])[: batch.batch_size]

    def outputs() -> list[Tensor]:
        d, *gradients = with_gradients(embed(loader(torch.arange(CHECKED_SEEDS))), layers.weights)
        return [d, *(part.T if part.ndim == 2 else part[0] for part in gradients)]

    return Task(lambda: descend(distances(embed(next(batches)))), outputs)
