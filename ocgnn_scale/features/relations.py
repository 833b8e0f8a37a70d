"""Columns that describe a node's edges in each relation and direction."""

import torch
from torch import Tensor

from ocgnn_scale.engine import Chunk, Operator
from ocgnn_scale.graph.signature import Signature


class WithRelationColumns(Operator):
    """A node's features, and after them its `Graph.relation_columns`."""

    name, reads, keep = "with_relation_columns", ("raw", "relation_columns"), False

    def forward(self, chunk: Chunk) -> Tensor:
        return torch.cat([chunk[name] for name in self.reads], 1)


def entity_features(signature: Signature) -> tuple[list[Operator], str, list[str]]:
    """The operators that give the unscaled features of the entity, their column, and the features' names."""
    is_from_tables = "relations" in (signature.encoding or {})  # these bring such columns, and more
    if is_from_tables or not (labels := signature.relation_labels(signature.node_type)):
        return [], "raw", signature.labels
    return [WithRelationColumns()], WithRelationColumns.name, [*signature.labels, *labels]


def signal_columns(signature: Signature) -> list[int]:
    """The places of the entity's features in which a high value is a sign of unusual behaviour."""
    names = {one["name"] for one in signature.entity_encoding.get("encoders", ()) if one.get("is_signal")}
    return [place for place, name in enumerate(signature.labels) if name in names]
