"""An operator defines one column: a tensor with a row for each node."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ocgnn_scale import kernels
from ocgnn_scale.kernels import Neighbors

Run = Any
"""The `Executor`, which imports this module."""


class Fitted(nn.Module):
    """A module whose tensor attributes are buffers, so that they are saved, loaded and moved with it."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter) and not hasattr(self, name):
            self.register_buffer(name, value.contiguous())
        else:
            super().__setattr__(name, value)

    def _load_from_state_dict(self, state_dict: Any, prefix: Any, *args: Any, **kwargs: Any) -> None:
        """A buffer's shape follows the training data, so it is taken from the state."""
        for key, value in state_dict.items():
            name = key.removeprefix(prefix)
            if key.startswith(prefix) and "." not in name and name not in self._parameters:
                setattr(self, name, value.clone())
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class Operator(Fitted):
    """Declares the columns that it reads, fits its buffers once, and computes a chunk of rows at a time.

    Besides other operators' columns it may read the graph's own: see `SOURCES` in executor.py.
    """

    name: str
    """Of the column that it writes."""
    reads: tuple[str, ...] = ()
    """Columns that `forward` reads at the chunk's own rows."""
    gathers: tuple[str, ...] = ()
    """Columns that it reads one hop away, through `chunk.mean`."""
    gather_hops = 1
    """How far away the rows that it gathers can be, where it reads past the direct neighbours."""
    fits_on: tuple[str, ...] = ()
    """Further columns that speed up its fit. Once they are held, they stay until it is done."""
    hops = 0
    """Rounds of `message` and `update` that follow `forward`. All operators' messages travel in one pass."""
    keep = True
    """Whether the column is held for all nodes. If not, each reader computes the rows that it needs, and the
    column is held only until the last operator that gathers it is done."""
    dtype = torch.float32
    """In which the column is held. Chunks always give float32."""
    labels: tuple[str, ...] = ()
    """What its columns are called in explanations. Scores are traced back to the operators with labels."""
    whole_graph = False
    """Whether it defines `compute`, and makes its own passes, in place of `forward`."""
    has_own_executor = False
    """Whether the operators that it brings along work on another node type, and so not in this executor."""

    def fit(self, run: Run) -> None:
        """Set the buffers, from `run.rows(column, nodes)` and `run.split`. This happens on the host."""

    def forward(self, chunk: "Chunk") -> Tensor:
        """[rows, ...] the column at the chunk's rows. It must not write to what the chunk gives."""
        raise NotImplementedError

    def message(self, values: Tensor) -> Tensor:
        """[rows] what these rows send to their neighbours in the next round."""
        return values

    def update(self, values: Tensor, mean: Tensor, chunk: "Chunk") -> Tensor:
        """The rows after a round, from those before it and the mean [rows] of their neighbours' messages."""
        return mean

    def compute(self, run: Run) -> Tensor:
        """[N, ...] the whole column, where `whole_graph` is set."""
        raise NotImplementedError

    def held_as(self, run: Run) -> torch.dtype:
        return self.dtype


def operators_in(module: nn.Module) -> Iterator[Operator]:
    """The operators that one executor runs for a module, with those that other operators bring along."""
    for child in module.children():
        if isinstance(child, Operator):
            yield child
        if not (isinstance(child, Operator) and child.has_own_executor):
            yield from operators_in(child)


class Chunk:
    """Some rows of every column. What is not held for the whole graph is computed here, once."""

    def __init__(self, run: Run, rows: slice | Tensor) -> None:
        self.run, self.rows = run, rows
        self.known: dict[str, Tensor] = {}
        self.afresh: set[str] = set()  # columns to compute even though they are held

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.known:
            self.known[name] = self._read(name).float()
        return self.known[name]

    def mean(self, name: str) -> Tensor:
        """The mean of a gathered column over each row's neighbours, by edge weight. With none it is 0."""
        return self.mean_of(self.run.columns[name])

    def mean_of(self, table: Tensor) -> Tensor:
        """Likewise for any [N] or [N, width] tensor."""
        if table.ndim == 1:
            return kernels.aggregate(table[:, None], self.neighbors)[:, 0]
        return kernels.aggregate(table, self.neighbors)

    @cached_property
    def neighbors(self) -> Neighbors:
        found: Neighbors = self.run.adjacency().select(self.rows)
        return found

    def _read(self, name: str) -> Tensor:
        operator = self.run.operators.get(name)
        if operator is None or (name in self.run.columns and name not in self.afresh):
            column: Tensor = self.run[name]
            return column[self.rows]
        values: Tensor = operator.forward(self)
        return values.to(operator.held_as(self.run))
