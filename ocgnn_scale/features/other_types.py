"""What a network reads of the node types that are not ranked, and its first hop along each relation."""

from torch import Tensor, nn

from ocgnn_scale import kernels
from ocgnn_scale.engine import Executor, Operator, passes
from ocgnn_scale.features.projection import PrincipalComponents
from ocgnn_scale.features.scaling import PRECISIONS, Concatenate, RobustScale, narrowed
from ocgnn_scale.features.structure import StructureScale
from ocgnn_scale.graph.relation import RelationKey
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.kernels.neighbors import Reduce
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


class RelationHop(Operator):
    """The first hop along one relation: an aggregate of `source` for each node of the target type."""

    whole_graph, keep = True, False

    def __init__(self, key: RelationKey, source: str, normalization: str | None, reduce: Reduce) -> None:
        super().__init__()
        self.name, self.gathers = f"{reduce} of {source} along {key} ({normalization})", (source,)
        self.key, self.normalization, self.reduce = key, normalization, reduce

    def compute(self, run: Executor) -> Tensor:
        x, neighbors = run[self.gathers[0]], run.relation(self.key, self.normalization)

        def aggregate(rows: slice) -> Tensor:
            return narrowed(kernels.aggregate(x, neighbors.select(rows), reduce=self.reduce), x.dtype)

        shape = (neighbors.num_rows, x.shape[1])
        return passes.map_rows(run.ranks, f"Aggregating {self.key[1]}", shape, aggregate, x.dtype, run.device)
