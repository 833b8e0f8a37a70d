"""What a model remembers of its training graph, in order to compare later graphs with it."""

import hashlib
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ocgnn_scale.decision import waves
from ocgnn_scale.decision.columns import column_values, last_date, remoteness, structure
from ocgnn_scale.engine import Fitted, Nodes
from ocgnn_scale.engine.split import no_nodes, sample
from ocgnn_scale.graph import Graph

if TYPE_CHECKING:
    import pyarrow as pa

_SAMPLED, _HELD_OUT = 5_000, 10_000  # how many nodes of each kind are remembered, at most
_VALUES = 1 << 23  # with wide features they are fewer, so that they hold about this many values
_UNCHANGED = 2 / 3  # with this share of nodes exactly as they were, ordinary nodes have not moved
_SAME_ORDER = 0.8  # the rank correlation from which positions are taken to be the same nodes


@dataclass(frozen=True)
class Probe:
    """The nodes of a new graph that stand for it in the comparison, as positions."""

    sample: Nodes
    """The remembered sample, where enough of it is present, and else a sample of the new graph."""
    held_out: Nodes
    """The held-out normals that are present."""
    old_scores: NDArray[np.float32]
    """What `sample` is compared with."""

    @classmethod
    def empty(cls) -> "Probe":
        """For a graph that needs no comparison, or is too small for one."""
        return cls(no_nodes(), no_nodes(), np.empty(0, np.float32))

    @classmethod
    def of_strangers(
        cls, graph: Graph, old_scores: NDArray[np.float32], linked_only: bool = False
    ) -> "Probe":
        """For a graph in which the training graph's nodes cannot be found."""
        nodes = _sample(graph, graph.num_nodes, _SAMPLED)
        nodes = nodes[_linked(graph, nodes)] if linked_only else nodes
        return cls(nodes, no_nodes(), old_scores) if _enough(len(nodes), len(old_scores)) else cls.empty()

    @cached_property
    def nodes(self) -> Nodes:
        """Those whose scores the comparison needs."""
        return np.union1d(self.sample, self.held_out)


class Reference(Fitted):
    """A sample of the training graph's nodes, followed by held-out normals. It holds no id in the clear."""

    positions: Tensor
    linked_only: Tensor  # whether nodes without edges are left out of the sample
    salt: Tensor
    id_hashes: Tensor  # where the graph has ids
    last_date: Tensor  # where some features are ages
    # The rest is of the sample alone.
    scores: Tensor
    checksums: Tensor  # of each node's features and degrees
    traits: Tensor  # [2, sample] see `_traits`
    quantiles: Tensor  # [levels, columns] of `column_values`
    remoteness: Tensor  # [levels] likewise

    def fit(self, graph: Graph, scores: NDArray[np.float32], held_out: Nodes | None) -> None:
        nodes = _sample(graph, graph.num_nodes, _SAMPLED)
        # Many dormant accounts, which never change, would make drift in the others look like a wave.
        linked = _linked(graph, nodes)
        self.linked_only = torch.tensor(bool(linked.mean() < 0.8 and _enough(int(linked.sum()), len(nodes))))
        nodes = nodes[linked] if self.linked_only else nodes
        held_out = no_nodes() if held_out is None else _sample(graph, held_out, _HELD_OUT)
        values = column_values(graph, nodes)
        positions = np.concatenate([nodes, held_out])
        self.positions, self.scores = torch.from_numpy(positions), torch.from_numpy(scores[nodes])
        self.checksums = torch.from_numpy(_checksums(values))
        self.traits = torch.from_numpy(_traits(values, graph.num_features))
        self.quantiles = torch.from_numpy(waves.quantiles(values))
        self.remoteness = torch.from_numpy(waves.quantiles(remoteness(values, self.quantiles.numpy())))
        if (last := last_date(graph)) is not None:
            self.last_date = torch.tensor(last, dtype=torch.float64)
        if graph.ids is not None:
            ids = graph.ids.take(positions)
            # The salt differs between data sets, yet two runs on the same data give the same file.
            salt = hashlib.sha256("\n".join(ids.to_pylist()).encode()).digest()[:8]
            self.salt = torch.tensor(list(salt), dtype=torch.uint8)
            self.id_hashes = torch.from_numpy(self._hashes(ids))

    def probe(self, graph: Graph) -> Probe:
        """Choose the nodes to compare by. It reads only their own rows, and none of their neighbours'."""
        if not hasattr(self, "positions"):
            return Probe.empty()
        scores = self.scores.numpy()
        nodes, held_out = np.split(self._locate(graph), [len(scores)])
        present = nodes >= 0
        if self.linked_only:
            present[present] = _linked(graph, nodes[present])
        if _enough(int(present.sum()), len(scores)):
            values = column_values(graph, nodes[present])
            unchanged = (_checksums(values) == self.checksums.numpy()[present]).mean() >= _UNCHANGED
            if unchanged and not graph.other_types:  # whose nodes the checksums do not cover
                return Probe.empty()
            traits = self.traits.numpy()[:, present], _traits(values, graph.num_features)
            if unchanged or (graph.ids is not None and hasattr(self, "id_hashes")) or _same_order(*traits):
                return Probe(nodes[present], held_out[held_out >= 0], scores[present])
        return Probe.of_strangers(graph, scores, bool(self.linked_only))

    def _locate(self, graph: Graph) -> Nodes:
        """Each remembered node's position in `graph`, or -1. Without ids, it is the position that it had."""
        positions = np.where(self.positions.numpy() < graph.num_nodes, self.positions.numpy(), -1)
        if graph.ids is None or not hasattr(self, "id_hashes"):
            return positions
        wanted = self.id_hashes.numpy()
        if positions.min() >= 0 and np.array_equal(self._hashes(graph.ids.take(positions)), wanted):
            return positions
        import pyarrow as pa
        import pyarrow.compute as pc

        hashes, (distinct, inverse) = self._hashes(graph.ids), np.unique(wanted, return_inverse=True)
        matches = pc.index_in(pa.array(hashes), value_set=pa.array(distinct)).fill_null(-1).to_numpy()
        found = np.full(len(distinct), -1)
        found[matches[matches >= 0]] = np.flatnonzero(matches >= 0)
        return found[inverse]

    def _hashes(self, ids: "pa.Array") -> NDArray[np.int64]:
        """64 bits of the MD5 digest of the salt and each id."""
        import duckdb
        import pyarrow as pa

        with duckdb.connect() as db:
            salted = f"md5_number_lower('{self.salt.numpy().tobytes().hex()}' || id) AS hash"
            hashes = db.from_arrow(pa.table({"id": ids})).select(salted).fetchnumpy()["hash"]
        return np.asarray(hashes).view(np.int64)


def _sample(graph: Graph, nodes: Nodes | int, most: int) -> Nodes:
    return sample(nodes, np.random.default_rng(0), min(most, max(500, _VALUES // (graph.num_features + 1))))


def _linked(graph: Graph, nodes: Nodes) -> NDArray[np.bool_]:
    return np.asarray(np.any(list(structure(graph, nodes).values()), axis=0))


def _enough(count: int, remembered: int) -> bool:
    """A small graph may well hold nothing but odd nodes."""
    return count >= min(100, max(40, remembered // 2))


def _checksums(values: NDArray[np.float32]) -> NDArray[np.int32]:
    return np.array([zlib.crc32(row.tobytes()) for row in values], np.uint32).view(np.int32)


def _traits(values: NDArray[np.float32], features: int) -> NDArray[np.float32]:
    """[2, nodes] the degree and the mean feature, by which a graph without ids shows the same nodes."""
    means = values[:, :features].sum(1, np.float64) / max(features, 1)
    return np.stack([values[:, features], means]).astype(np.float32)


def _same_order(old: NDArray[Any], new: NDArray[Any]) -> bool:
    """Whether either trait puts the nodes in much the order that it did, by Spearman's correlation."""

    def ranks(values: NDArray[Any]) -> NDArray[np.float64]:
        ordered = np.sort(values)
        doubled = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
        return (doubled - len(values)).astype(np.float64)

    pairs = zip(map(ranks, old), map(ranks, new), strict=True)
    return any(a @ b > _SAME_ORDER * np.sqrt((a @ a) * (b @ b)) for a, b in pairs)
