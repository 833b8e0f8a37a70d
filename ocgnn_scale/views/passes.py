"""Passes over all nodes in bounded memory, and bounded samples of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.normalization import adjacency, as_tensor
from ocgnn_scale.kernels import Neighbors, aggregate
from ocgnn_scale.ranks import Ranks
from ocgnn_scale.system import memory

Nodes = NDArray[np.int64]

SAMPLE = 20_000
"""Rows that a statistic is fitted on, at most."""


def sample(nodes: Nodes, rng: np.random.Generator, size: int = SAMPLE) -> Nodes:
    """Up to `size` of the entries of `nodes`, in rising order so that a store is read forwards."""
    return np.sort(nodes if len(nodes) <= size else rng.choice(nodes, size, replace=False))


@dataclass(frozen=True)
class Passes:
    """The ranks share each pass, and those of a machine share its result: never write to one."""

    graph: Graph
    ranks: Ranks

    @cached_property
    def neighbors(self) -> Neighbors:
        return adjacency(self.graph)

    @cached_property
    def degrees(self) -> Tensor:
        return as_tensor(self.graph.degrees)

    def each(
        self, compute: Callable[[slice], Tensor], *columns: int, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """[N, *columns] `compute` of every chunk of nodes."""
        return self.ranks.map_rows("Views", (self.graph.num_nodes, *columns), compute, dtype)

    def mean(self, values: Tensor) -> Tensor:
        """Like `values`: their mean over each node's neighbours, by edge weight; 0 where there are none."""
        table = _table(values)
        means = self.each(
            lambda rows: aggregate(table, self.neighbors.select(rows)), table.shape[1], dtype=values.dtype
        )
        return means.view_as(values)

    def mean_at(self, values: Tensor, nodes: Nodes) -> Tensor:
        """Some rows of `mean`."""
        return aggregate(_table(values), self.neighbors.select(torch.from_numpy(nodes)))


def _table(values: Tensor) -> Tensor:
    """Rows for the kernels. A small table is widened: the same sums, with no second kernel to compile."""
    table = values.reshape(len(values), -1).contiguous()
    return table.float() if table.nbytes < memory.CHUNK_BYTES else table
