"""PyG's `SAGEConv` and `GCNConv` on this project's kernels, with the same arguments and `state_dict`.

    from ocgnn_scale.nn import SAGEConv  # in place of: from torch_geometric.nn import SAGEConv

Neither holds a message for each edge in memory. `edge_index` is PyG's [2, E] tensor of sources and targets.
It is sorted into rows on each call, which a `kernels.Neighbors` in its place spares.
"""

from typing import cast

import torch
from torch import Tensor, nn

from ocgnn_scale.kernels import Neighbors, aggregate
from ocgnn_scale.kernels.neighbors import Reduce, check_range

_REDUCTIONS: dict[str, Reduce] = {"mean": "mean", "sum": "sum", "add": "sum", "max": "max"}


class SAGEConv(nn.Module):
    """GraphSAGE: `out[i] = lin_l(aggr of x[j] over the neighbours j of i) + lin_r(x[i])`.

    `x` may be a pair of the sources' and the targets' rows, and `in_channels` then a pair of their widths.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: str = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if aggr not in _REDUCTIONS:
            raise ValueError(f"aggr must be one of {', '.join(_REDUCTIONS)}, not {aggr!r}")
        self.in_channels, self.out_channels, self.aggr = in_channels, out_channels, aggr
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        sources, targets = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        if project:
            self.lin = _linear(sources, sources, bias=True)
        self.lin_l = _linear(sources, out_channels, bias)
        if root_weight:
            self.lin_r = _linear(targets, out_channels, bias=False)

    def reset_parameters(self) -> None:
        for layer in self.children():
            cast(nn.Linear, layer).reset_parameters()

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Tensor | Neighbors,
        size: tuple[int, int] | None = None,
    ) -> Tensor:
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        if isinstance(edge_index, Neighbors):
            rows = edge_index
        else:
            count = size[1] if size else len(sources if targets is None else targets)
            rows = _rows_of(edge_index, len(sources), count)
        if self.project:
            sources = self.lin(sources).relu()
        weight, reduce = self.lin_l.weight.T, _REDUCTIONS[self.aggr]
        if not self.root_weight or targets is None:
            out = aggregate(sources, rows, weight, reduce=reduce)
        elif isinstance(x, Tensor):
            out = aggregate(sources, rows, weight, own=x, own_weight=self.lin_r.weight.T, reduce=reduce)
        else:  # the targets are numbered apart from the sources
            out = aggregate(sources, rows, weight, reduce=reduce) + self.lin_r(targets)
        if self.lin_l.bias is not None:
            out = out + self.lin_l.bias
        return nn.functional.normalize(out, dim=-1) if self.normalize else out


class GCNConv(nn.Module):
    """GCN: `out = D^-1/2 (A + I) D^-1/2 lin(x) + bias`, where D holds the row sums of A + I.

    Edge weights are constants, and take no gradient. A `Neighbors` in place of `edge_index` must carry its
    own normalisation, as the blocks of `NeighborLoader(normalization="symmetric", self_loops=True)` do.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if add_self_loops and not normalize:
            raise ValueError("self loops are added only as part of the normalisation; set normalize=True")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = _linear(in_channels, out_channels, bias=False)
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self._cached_rows: Neighbors | None = None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.lin.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)
        self._cached_rows = None

    def forward(self, x: Tensor, edge_index: Tensor | Neighbors, edge_weight: Tensor | None = None) -> Tensor:
        if isinstance(edge_index, Neighbors):
            if edge_weight is not None:
                raise ValueError("a Neighbors holds its own weights, so edge_weight must be None")
            out = aggregate(x, edge_index, self.lin.weight.T)
        else:
            rows = self._cached_rows or self._normalized(edge_index, edge_weight, len(x))
            if self.cached and self.normalize:
                self._cached_rows = rows
            if self.out_channels < self.in_channels:  # each edge then moves a narrower row
                out = aggregate(self.lin(x), rows, reduce="sum")
            else:
                out = aggregate(x, rows, self.lin.weight.T, reduce="sum")
        return out if self.bias is None else out + self.bias

    def _normalized(self, edge_index: Tensor, weight: Tensor | None, nodes: int) -> Neighbors:
        if not self.normalize:
            return _rows_of(edge_index, nodes, nodes, weight)
        # As in PyG, a node's own loop replaces the added one, and `improved` applies only to weighted graphs.
        added = 2.0 if self.improved and weight is not None else 1.0
        loop = torch.full(
            (nodes,), added * self.add_self_loops, dtype=torch.float32, device=edge_index.device
        )
        if self.add_self_loops:
            check_range("edge_index", edge_index, 0, nodes)
            is_loop = edge_index[0] == edge_index[1]
            if weight is not None:
                loop[edge_index[0, is_loop]], weight = weight[is_loop].float(), weight[~is_loop]
            edge_index = edge_index[:, ~is_loop]
        rows = _rows_of(edge_index, nodes, nodes, weight)
        degree = loop + rows.count if weight is None else loop.index_add(0, edge_index[1], weight.float())
        scale = torch.where(degree != 0, degree.rsqrt(), 0)
        return rows._replace(row_scale=scale, column_scale=scale, loop=loop * scale.square())


def _linear(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    if inputs < 1:
        raise ValueError(f"in_channels must be the width of the features, not {inputs}: it is not inferred")
    return nn.Linear(inputs, outputs, bias)


def _rows_of(edge_index: Tensor, sources: int, targets: int, weight: Tensor | None = None) -> Neighbors:
    """A row for each target. Where there are more targets than sources, `own` means nothing."""
    if edge_index.layout != torch.strided or edge_index.ndim != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must be a dense [2, E] tensor, not {list(edge_index.shape)}")
    if sources == targets:
        return Neighbors.from_edges(edge_index, sources, weight)
    check_range("the sources of edge_index", edge_index[0], 0, sources)
    check_range("the targets of edge_index", edge_index[1], 0, targets)
    rows = Neighbors.from_edges(edge_index, max(sources, targets), weight).select(slice(targets))
    return rows._replace(num_sources=sources, own=rows.own.clamp(max=sources - 1))
