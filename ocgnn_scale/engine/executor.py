"""The executor computes operators' columns on one graph. It alone deals with chunks, ranks and devices."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.engine import passes
from ocgnn_scale.engine.operator import Chunk, Operator
from ocgnn_scale.engine.placement import host_backend, place_passes
from ocgnn_scale.engine.split import SAMPLE, Nodes, Split, sample
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.normalization import adjacency, as_tensor, relation_adjacency
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.kernels import Neighbors
from ocgnn_scale.ranks import CPU, SOLO, Ranks
from ocgnn_scale.settings import Settings
from ocgnn_scale.system import memory

SOURCES: dict[str, Callable[[Graph], NDArray[Any]]] = {
    "raw": lambda graph: graph.x,
    "degree": lambda graph: graph.degrees,
    "strength": lambda graph: graph.strengths,
    "outgoing": lambda graph: graph.outgoing,
    "row_counts": lambda graph: _or_zeros(graph.row_counts, graph),
    "unseen_cells": lambda graph: _or_zeros(graph.unseen, graph),
    "relation_columns": lambda graph: graph.relation_columns(graph.node_type),
}
"""The columns that come from the graph itself."""

_SAMPLED_VALUES = 1 << 25


class Executor:
    """`run[name]` gives a column, and first computes whatever that needs. Never write to a column.

    Each column is computed once, and all operators that are ready share a pass. With `fitting`, an operator
    that has no buffers yet is fitted before its column is computed. Every rank must make the same calls.
    """

    split: Split
    """Set before any operator that reads it is fitted."""

    def __init__(
        self,
        graph: Graph,
        operators: Iterable[Operator],
        settings: Settings,
        ranks: Ranks = SOLO,
        *,
        fitting: bool = False,
    ) -> None:
        self.graph, self.settings, self.ranks, self.fitting = graph, settings, ranks, fitting
        self.device, self.backend = place_passes(graph, settings, ranks)
        self.operators = {operator.name: operator for operator in operators}
        self.columns: dict[str, Tensor] = {}
        self._adjacencies: dict[tuple[str | None, bool], Neighbors] = {}
        self._relations: dict[tuple[RelationKey, str | None], Neighbors] = {}
        self._ready: set[str] = set()  # operators that are fitted, and on the device
        self._done: set[str] = set()  # those whose column has been computed

    def __getitem__(self, name: str) -> Tensor:
        if name in SOURCES and name not in self.columns:
            self.columns[name] = as_tensor(SOURCES[name](self.graph)).to(self.device)
        elif name not in self.columns:
            self.compute(name)
        return self.columns[name]

    def compute(self, *names: str) -> None:
        """Hold these columns for all nodes."""
        with self.computing():
            while missing := self._missing(names):
                ready = [operator for operator in missing if self._can_run(operator)]
                # Operators that send messages wait for each other, so that they share the rounds.
                ready = [operator for operator in ready if not operator.hops] or ready
                for operator in ready:
                    self.fit(operator)
                ready = [operator for operator in ready if operator.name not in self.columns]
                self._run_in_chunks([operator for operator in ready if not operator.whole_graph])
                for operator in ready:
                    if operator.whole_graph:
                        self.columns[operator.name] = operator.compute(self)
                self._done.update(operator.name for operator in ready)
                self._free(names)

    def hold_if_room(self, *names: str) -> bool:
        """Hold columns that only save work, if they fit beside their sources. Say whether they are held."""
        if missing := [self.operators[name] for name in names if name not in self.columns]:
            sources = sorted({name for operator in missing for name in operator.gathers})
            self.compute(*sources, *(name for name in names if name in self.columns))
            if not self.has_room_for_first_hop(*sources):
                return False
        self.compute(*names)
        return True

    def has_room_for_first_hop(self, *names: str) -> bool:
        """Whether these columns can stay in memory beside their first hop, which is about as large.

        Otherwise random reads of each would push the other out, and every read would go to the disk.
        """
        size = 2 * sum(self[name].nbytes for name in names)
        return not self.ranks.sum(torch.tensor([int(not memory.stays_in_memory(size))]))

    def rows(self, name: str, nodes: Nodes) -> Tensor:
        """Some rows of a column, on the host. One that is not held is computed for these rows alone."""
        if name in self.operators and name not in self.columns:
            if self._can_run(self.operators[name]) and _by_rows(self.operators[name]):
                self.fit(self.operators[name])
            else:
                self.compute(name)
        with self.computing():
            parts = memory.row_chunks(max(len(nodes), 1), 4 * self.graph.num_features)
            return torch.cat([self.at(nodes[part])[name].cpu() for part in parts])

    def fit(self, operator: Operator) -> None:
        """Every rank fits, and all keep rank 0's buffers: machines may round differently."""
        if operator.name in self._ready:
            return
        for name in operator.reads:
            if name in self.operators and name not in self.columns:
                self.fit(self.operators[name])
        if self.fitting and next(operator.buffers(), None) is None:
            operator.fit(self)
            if self.ranks.size > 1:
                operator.load_state_dict(self.ranks.on_rank_zero(operator.state_dict))
        operator.to(self.device)
        self._ready.add(operator.name)

    def at(self, nodes: Nodes | Sequence[int]) -> Chunk:
        return Chunk(self, torch.tensor(nodes, dtype=torch.int64).to(self.device))

    def sample(self) -> Nodes:
        """The nodes that feature statistics are fitted on: all of a small graph, or else a sample."""
        size = min(SAMPLE, _SAMPLED_VALUES // max(self.graph.num_features, 1))
        return sample(self.graph.num_nodes, np.random.default_rng(self.settings.seed), size)

    def adjacency(self, normalization: str | None = "random-walk", self_loops: bool = False) -> Neighbors:
        """The graph's normalised adjacency on the device. All normalisations share one list of neighbours."""
        if (normalization, self_loops) not in self._adjacencies:
            found = adjacency(self.graph, normalization, self_loops)
            for other in self._adjacencies.values():
                found = found._replace(start=other.start, count=other.count, indices=other.indices)
            self._adjacencies[normalization, self_loops] = found.to(self.device)
        return self._adjacencies[normalization, self_loops]

    def relation(self, key: RelationKey, normalization: str | None = "random-walk") -> Neighbors:
        """Likewise for one relation: a row for each node of its target type."""
        if (key, normalization) not in self._relations:
            found = relation_adjacency(self.graph, key, normalization)
            self._relations[key, normalization] = found.to(self.device)
        return self._relations[key, normalization]

    def for_type(self, node_type: str, operators: Iterable[Any]) -> "Executor":
        """An executor of these operators on the nodes of another type, with the same ranks and device."""
        other = copy.copy(self)
        other.graph = self.graph.with_entity(node_type)
        other.operators = {operator.name: operator for operator in operators}
        other.columns, other._adjacencies, other._ready, other._done = {}, {}, set(), set()
        return other

    def map_rows(
        self, description: str, compute: Callable[[slice], Tensor], *width: int, dtype: Any = torch.float32
    ) -> Tensor:
        """[N, *width] on the device: `compute` of each chunk of rows, for those who make their own passes."""
        shape = (self.graph.num_nodes, *width)
        with self.computing():
            return passes.map_rows(self.ranks, description, shape, compute, dtype, self.device)

    def with_operators(self, operators: Iterable[Operator], ranks: Ranks | None = None) -> "Executor":
        """An executor that starts from the columns held here, with these operators in place of namesakes."""
        other, added = copy.copy(self), {operator.name: operator for operator in operators}
        other.ranks, other.operators = ranks or self.ranks, self.operators | added
        other.columns = dict(self.columns)
        other._ready, other._done = self._ready - added.keys(), set(self._done)
        return other

    def on_host(self) -> "Executor":
        """For this rank alone, with every operator and column on the host. Explanations work on it."""
        if self.device == CPU:
            return self.with_operators([], SOLO)
        other = self.with_operators((copy.deepcopy(found).cpu() for found in self.operators.values()), SOLO)
        other.device, other.backend, other._adjacencies = CPU, host_backend(self.settings), {}
        other._relations = {}
        other.columns = {name: held.cpu() for name, held in self.columns.items() if name not in SOURCES}
        return other

    @contextmanager
    def computing(self) -> Iterator[None]:
        """The chosen back end, and no gradients."""
        with torch.no_grad(), kernels.use_backend(self.backend):
            yield

    def _missing(self, names: Sequence[str]) -> list[Operator]:
        """The operators whose columns must still be held in order to give `names`, in order of dependence."""
        found: dict[str, Operator] = {}

        def visit(name: str, whole: bool) -> None:
            if name in self.columns or name in SOURCES or name in found:
                return
            operator = self.operators[name]
            for other in operator.gathers:
                visit(other, True)
            for other in operator.reads:
                visit(other, False)
            if whole or operator.keep or not _by_rows(operator):
                found[name] = operator

        for name in names:
            visit(name, True)
        return list(found.values())

    def _can_run(self, operator: Operator) -> bool:
        """What it gathers is held, and what it reads is held or can be computed in the same pass."""
        unheld = (self.operators[name] for name in operator.reads if name not in {*self.columns, *SOURCES})
        return all(name in self.columns or name in SOURCES for name in operator.gathers) and all(
            _by_rows(other) and self._can_run(other) for other in unheld
        )

    def _run_in_chunks(self, operators: Sequence[Operator]) -> None:
        """One pass for all `forward`s, and one more for each round of messages."""

        def forward(chunk: Chunk) -> list[Tensor]:
            return [chunk[operator.name] for operator in operators]

        values = self._pass(operators, forward)
        for hop in range(max((operator.hops for operator in operators), default=0)):
            sending = [operator for operator in operators if operator.hops > hop]
            values |= self._round(sending, values)
        self.columns |= values

    def _round(self, operators: Sequence[Operator], values: dict[str, Tensor]) -> dict[str, Tensor]:
        def messages(rows: slice) -> Tensor:
            return torch.stack([operator.message(values[operator.name][rows]) for operator in operators], 1)

        table = self.map_rows("Preparing messages", messages, len(operators))

        def update(chunk: Chunk) -> list[Tensor]:
            pairs = zip(operators, chunk.mean_of(table).T, strict=True)
            return [
                operator.update(values[operator.name][chunk.rows], mean, chunk) for operator, mean in pairs
            ]

        return self._pass(operators, update)

    def _pass(
        self, operators: Sequence[Operator], compute: Callable[[Chunk], list[Tensor]]
    ) -> dict[str, Tensor]:
        if not operators:
            return {}
        columns = {}
        for operator, first in zip(operators, compute(Chunk(self, slice(0, 1))), strict=True):
            shape = (self.graph.num_nodes, *first.shape[1:])
            columns[operator.name] = passes.allocate(self.ranks, shape, operator.held_as(self), self.device)
        passes.fill(
            self.ranks,
            f"Computing {', '.join(columns)}",
            list(columns.values()),
            lambda rows: compute(Chunk(self, rows)),
            self.graph.num_features,
        )
        return columns

    def _free(self, wanted: Sequence[str]) -> None:
        """Let go of each temporary column whose last reader is done."""
        needed = set(wanted)
        for operator in self.operators.values():
            if operator.keep and operator.name not in self._done:
                needed |= self._inputs(operator)
        needed.update(name for operator in self._missing(wanted) for name in self._inputs(operator))
        for name in self.columns.keys() - needed - SOURCES.keys():
            if not self.operators[name].keep:
                del self.columns[name]

    def _inputs(self, operator: Operator) -> set[str]:
        """The columns that it needs whole, directly or through columns that are computed on the way."""
        found = {*operator.gathers, *(operator.fits_on if self.fitting else ())}
        for name in operator.reads:
            if name in self.operators and not _by_rows(self.operators[name]):
                found.add(name)
            if name in self.operators and name not in self.columns:
                found |= self._inputs(self.operators[name])
        return found


def _or_zeros(pairs: NDArray[Any] | None, graph: Graph) -> NDArray[Any]:
    return np.zeros((graph.num_nodes, 2), np.float32) if pairs is None else pairs


def _by_rows(operator: Operator) -> bool:
    """Whether `forward` alone gives its final values."""
    return not (operator.hops or operator.whole_graph)
