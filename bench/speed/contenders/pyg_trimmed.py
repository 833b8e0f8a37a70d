"""PyG at its best: pyg-lib's sampler called directly, and a sparse product on trimmed layers.

The forms are the products to choose from: torch-sparse's, and torch's own CSR product, which PyG also uses.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate

import pyg_lib
import torch
from torch import Tensor
from torch_sparse import SparseTensor

from bench.speed.contenders.blocks import block_task
from bench.speed.contenders.peer import Csr
from bench.speed.contenders.relations import Key, TypedCsr, typed_task
from bench.speed.work import Task, Work


class TorchSparseBlock:
    def __init__(self, indptr: Tensor, column: Tensor, sources: int, row: Tensor | None = None) -> None:
        self.indptr, self.column, self.row = indptr, column, row
        self.rows, self.sources = len(indptr) - 1, sources

    @cached_property
    def matrix(self) -> SparseTensor:
        size = self.rows, self.sources
        return SparseTensor(self.row, self.indptr, self.column, None, size, is_sorted=True, trust_data=True)

    def reduce(self, h: Tensor, how: str) -> Tensor:
        return self.matrix.matmul(h, reduce=how)

    def shares(self, source: Tensor, target: Tensor) -> Tensor:
        """[edges, H] the softmax of the logits over each row."""
        logits = source.index_select(0, self.column) + target.index_select(0, self.matrix.storage.row())
        return pyg_lib.ops.softmax_csr(torch.nn.functional.leaky_relu(logits, 0.2), self.indptr)

    def attend(self, z: Tensor, source: Tensor, target: Tensor) -> Tensor:
        self.matrix.storage.csr2csc()  # sorted once, for all heads
        heads = zip(map(Tensor.contiguous, self.shares(source, target).unbind(1)), z.unbind(1), strict=True)
        return torch.stack([self.matrix.set_value(share, "csr").matmul(rows) for share, rows in heads], 1)


class TorchBlock(TorchSparseBlock):
    @cached_property
    def csr(self) -> Tensor:
        ones, size = torch.ones(len(self.column)), (self.rows, self.sources)
        return torch.sparse_csr_tensor(self.indptr, self.column, ones, size, check_invariants=False)

    def reduce(self, h: Tensor, how: str) -> Tensor:
        return torch.sparse.mm(self.csr, h, "amax" if how == "max" else how)

    def attend(self, z: Tensor, source: Tensor, target: Tensor) -> Tensor:
        """As GATConv does it: a message for each edge, added up by row."""
        messages = z.index_select(0, self.column) * self.shares(source, target)[:, :, None]
        row = self.matrix.storage.row()[:, None, None].expand_as(messages)
        return z.new_zeros(self.rows, *z.shape[1:]).scatter_add_(0, row, messages)


class BagBlock(TorchSparseBlock):
    """No part of PyG, but torch's fastest sum of gathered rows on a CPU, and so a rival on whole rows."""

    def reduce(self, h: Tensor, how: str) -> Tensor:
        sums = torch.nn.functional.embedding_bag(
            self.column, h, self.indptr, mode="sum", include_last_offset=True
        )
        return sums.div_(self.indptr.diff().clamp_(min=1)[:, None]) if how == "mean" else sums


FORMS = {"torch-sparse": TorchSparseBlock, "csr": TorchBlock, "bag": BagBlock}


class PygLib:
    fused_update = True

    def __init__(self, work: Work, block: type[TorchSparseBlock], graph: Csr) -> None:
        self.fanout, self.block, self.graph = list(work.fanout), block, graph

    def sample(self, seeds: Tensor) -> tuple[Tensor, Callable[[], list[TorchSparseBlock]]]:
        row, column, nodes, _, new_nodes, new_edges = pyg_lib.sampler.neighbor_sample(
            self.graph.indptr, self.graph.indices, seeds, self.fanout, return_edge_id=False
        )

        def blocks() -> list[TorchSparseBlock]:
            sizes = list(accumulate(new_nodes))
            indptr = torch._convert_indices_from_coo_to_csr(row, sizes[-2])
            return [
                self.block(indptr[: sizes[hop] + 1], column[:edges], sizes[hop + 1], row[:edges])
                for hop, edges in enumerate(accumulate(new_edges))
            ][::-1]

        return nodes, blocks

    def first_rows(self, rows: int) -> TorchSparseBlock:
        indptr, indices, x = self.graph
        return self.block(indptr[: rows + 1], indices[: indptr[rows]], len(x))

    def whole_graph(self) -> TorchSparseBlock:
        return BagBlock(self.graph.indptr, self.graph.indices, len(self.graph.x))


class TypedPygLib:
    """pyg-lib's heterogeneous sampler. It draws a node's neighbours once, at the hop that first meets it."""

    fused_update = True

    def __init__(self, block: type[TorchSparseBlock], work: Work, graph: TypedCsr) -> None:
        self.block, self.graph, self.hops = block, graph, graph.hops(len(work.fanout))
        self.fanouts = {
            key: [most * (key in keys) for most, keys in zip(work.fanout, self.hops, strict=True)]
            for key in graph.indptr
        }

    def sample(self, seeds: Tensor) -> tuple[dict[str, Tensor], list[dict[Key, TorchSparseBlock]]]:
        entity, indptr, indices, _ = self.graph
        column, row, nodes, _, new_nodes, new_edges = pyg_lib.sampler.hetero_neighbor_sample(
            indptr, indices, {entity: seeds}, self.fanouts, csc=True, return_edge_id=False
        )
        sizes = {name: list(accumulate(counts)) for name, counts in new_nodes.items()}
        layers: list[dict[Key, TorchSparseBlock]] = [{} for _ in self.hops]
        for key in self.hops[-1]:
            sources, targets = sizes[key[0]], sizes[key[2]]
            offsets = torch._convert_indices_from_coo_to_csr(row[key], targets[-2])
            for hop, edges in enumerate(accumulate(new_edges[key])):
                if key in self.hops[hop]:
                    parts = (
                        offsets[: targets[hop] + 1],
                        column[key][:edges],
                        sources[hop + 1],
                        row[key][:edges],
                    )
                    layers[hop][key] = self.block(*parts)
        return nodes, layers[::-1]


def library(form: str, work: Work, graph: Csr) -> PygLib:
    return PygLib(work, FORMS[form], graph)


def task(work: Work, form: str) -> Task:
    if work.kind == "typed step":
        return typed_task(work, partial(TypedPygLib, FORMS[form]))
    return block_task(work, partial(library, form))
