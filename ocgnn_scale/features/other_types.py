"""What a network reads of the node types that are not ranked, and its first hop along each relation."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from ocgnn_scale import kernels
from ocgnn_scale.engine import Executor, Operator, passes
from ocgnn_scale.features.projection import PrincipalComponents
from ocgnn_scale.features.scaling import PRECISIONS, Concatenate, RobustScale, narrowed
from ocgnn_scale.features.structure import StructureScale
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.kernels.neighbors import Neighbors, Reduce
from ocgnn_scale.settings import Settings


class OtherType(Operator):
    """The features of another type's nodes, prepared as the default preset prepares the entity's, and then
    their relation columns. Its column has a row for each node of that type."""

    whole_graph, has_own_executor = True, True

    def __init__(self, signature: Signature, node_type: str, settings: Settings) -> None:
        super().__init__()
        self.name, self.node_type = f"x of {node_type}", node_type
        own, labels = signature.other_types[node_type], signature.relation_labels(node_type)
        steps: list[Operator] = [
            StructureScale("structure_columns", "relation_columns", "standardize", labels)
        ]
        parts, self.width = ["structure_columns"], len(labels)
        if own.num_features:
            projection = PrincipalComponents(own.num_features)
            steps += [RobustScale("scaled", "raw", settings.scaling or "standardize", own.labels), projection]
            parts, self.width = [projection.name, *parts], projection.width + self.width
        steps.append(Concatenate("x", *parts, compress=True, dtype=PRECISIONS[settings.precision or "fp32"]))
        self.steps = nn.ModuleList(steps)

    def compute(self, run: Executor) -> Tensor:
        return run.for_type(self.node_type, self.steps)["x"]


class RandomProjection(nn.Module):
    """A fixed projection on `outputs` random orthogonal directions, which keeps a row's expected length."""

    matrix: Tensor  # [inputs, outputs]

    def __init__(self, inputs: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        directions = torch.linalg.qr(torch.randn(inputs, outputs, generator=generator)).Q
        self.register_buffer("matrix", directions.contiguous() * (inputs / outputs) ** 0.5)


class RelationHops(Operator):
    """The first hops along some relations into one type, side by side, so that a step gathers one row a node.

    `sources` names the column that each relation aggregates, and `entity` the one whose number type it takes.
    """

    whole_graph, keep = True, False

    def __init__(
        self,
        sources: Mapping[RelationKey, str],
        entity: str,
        normalization: str | None,
        reduce: Reduce,
        projections: Mapping[RelationKey, RandomProjection],
    ) -> None:
        super().__init__()
        self.keys, self.target = list(sources), next(iter(sources))[2]
        self.name, self.gathers = f"first hops into {self.target}", (*sources.values(), entity)
        self.normalization, self.reduce = normalization, reduce
        self._projections = projections  # not registered: the layer that they belong to saves them

    def compute(self, run: Executor) -> Tensor:
        *tables, entity = (run[name] for name in self.gathers)
        relations = [run.relation(key, self.normalization) for key in self.keys]
        compute = partial(self.at, tables, relations, entity.dtype)
        shape = (relations[0].num_rows, compute(slice(0, 1)).shape[1])
        return passes.map_rows(run.ranks, f"Computing {self.name}", shape, compute, entity.dtype, run.device)

    def at(self, tables: list[Tensor], relations: list[Neighbors], dtype: torch.dtype, rows: slice) -> Tensor:
        """Some rows of the column, from the source table and the adjacency of each of `keys`."""
        parts = []
        for key, x, neighbors in zip(self.keys, tables, relations, strict=True):
            matrix = self._projections[key].matrix.to(x.device) if key in self._projections else None
            parts.append(kernels.aggregate(x, neighbors.select(rows), matrix, reduce=self.reduce))
        return narrowed(torch.cat(parts, 1), dtype)
