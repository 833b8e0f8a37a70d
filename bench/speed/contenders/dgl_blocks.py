"""DGL: its fused neighbour sampler called directly, and its generalised sparse product on blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dgl
import torch
from torch import Tensor

from bench.speed.contenders.blocks import block_task
from bench.speed.contenders.peer import Csr
from bench.speed.contenders.relations import Key, TypedCsr, typed_task
from bench.speed.work import Task, Work


class DglBlock:
    def __init__(self, block: Any) -> None:
        self.block, self.rows = block, block.num_dst_nodes()

    def reduce(self, h: Tensor, how: str) -> Tensor:
        if how == "max":  # only update_all turns the maximum of no neighbours into 0
            with self.block.local_scope():
                self.block.srcdata["h"] = h
                self.block.update_all(dgl.function.copy_u("h", "m"), dgl.function.max("m", "z"))
                return self.block.dstdata["z"]
        sums = dgl.ops.copy_u_sum(self.block, h)
        if how == "sum":
            return sums
        degrees = self.block.in_degrees().clamp_(min=1)[:, None]
        return sums / degrees if sums.requires_grad else sums.div_(degrees)

    def attend(self, z: Tensor, source: Tensor, target: Tensor) -> Tensor:
        logits = dgl.ops.u_add_v(self.block, source[:, :, None], target[:, :, None])
        shares = dgl.ops.edge_softmax(self.block, torch.nn.functional.leaky_relu(logits, 0.2))
        return dgl.ops.u_mul_e_sum(self.block, z, shares)


class Dgl:
    fused_update = False  # its torch has no fused AdamW for the CPU

    def __init__(self, work: Work, csr: Csr) -> None:
        self.csr, self.sampler = csr, dgl.dataloading.NeighborSampler(list(work.fanout[::-1]))
        self.graph = dgl.graph(self._columns(len(csr.x)), num_nodes=len(csr.x))

    def sample(self, seeds: Tensor) -> tuple[Tensor, Callable[[], list[DglBlock]]]:
        nodes, _, blocks = self.sampler.sample_blocks(self.graph, seeds)
        return nodes, lambda: list(map(DglBlock, blocks))

    def first_rows(self, rows: int) -> DglBlock:
        return DglBlock(dgl.create_block(self._columns(rows), len(self.csr.x), rows))

    def whole_graph(self) -> DglBlock:
        return self.first_rows(len(self.csr.x))

    def _columns(self, rows: int) -> tuple[str, tuple[Tensor, ...]]:
        indptr, indices, _ = self.csr
        return "csc", (indptr[: rows + 1], indices[: indptr[rows]], indices[:0])


class TypedDgl:
    fused_update = False

    def __init__(self, fused: bool, work: Work, graph: TypedCsr) -> None:
        self.entity, self.hops = graph.entity, graph.hops(len(work.fanout))[::-1]
        columns = {key: ("csc", (graph.indptr[key], rows, rows[:0])) for key, rows in graph.indices.items()}
        self.graph = dgl.heterograph(columns, {name: len(x) for name, x in graph.x.items()})
        self.sampler = dgl.dataloading.NeighborSampler(list(work.fanout[::-1]), fused=fused)

    def sample(self, seeds: Tensor) -> tuple[dict[str, Tensor], list[dict[Key, DglBlock]]]:
        nodes, _, blocks = self.sampler.sample_blocks(self.graph, {self.entity: seeds})
        pairs = zip(blocks, self.hops, strict=True)
        return nodes, [{key: DglBlock(block[key]) for key in keys} for block, keys in pairs]


def library(form: str, work: Work, graph: Csr) -> Dgl:
    return Dgl(work, graph)


def task(work: Work, form: str) -> Task:
    if work.kind == "typed step":
        return typed_task(work, partial(TypedDgl, form != "unfused"))
    return block_task(work, partial(library, form))
