"""Columns that describe how a node is linked."""

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.engine import Chunk, Executor, Operator
from ocgnn_scale.features.scaling import RobustScale

STRUCTURE = (
    "degree",
    "likeness to its neighbours",
    "agreement among its neighbours",
    "size of its features",
    "neighbours' degree",
    "shared neighbours",
)
LIKENESS = STRUCTURE.index("likeness to its neighbours")

_VISITED = 8  # neighbours, from which the shared neighbours are estimated


class Norm(Operator):
    """The length of a node's features."""

    name, reads, keep = "norm", ("reduced",), False

    def forward(self, chunk: Chunk) -> Tensor:
        norm: Tensor = chunk[self.reads[0]].norm(dim=1)
        return norm


class Direction(Operator):
    """A node's features as a unit vector, so that a product of two is their cosine. A last column holds
    log(1 + degree), which then needs no gather of its own."""

    name, reads, keep = "direction", ("reduced", "norm", "degree"), False

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, chunk: Chunk) -> Tensor:
        unit = chunk["reduced"] * (chunk["norm"][:, None] + 1e-6).reciprocal()
        return torch.column_stack([unit, chunk["degree"].log1p()])


class NotHub(Operator):
    """Whether a node has few enough edges to be visited where shared neighbours are counted."""

    name, reads, keep, dtype = "not_hub", ("degree",), False, torch.bool

    def forward(self, chunk: Chunk) -> Tensor:
        return chunk["degree"] <= kernels.HUB_DEGREE


class Structure(Operator):
    """The `STRUCTURE` columns. With `estimate`, cosines come from half-precision rows, and shared neighbours
    from a sample of each node's neighbours."""

    name, keep = "unscaled_structure", False
    reads, gathers = ("norm", "degree"), ("direction", "not_hub")
    gather_hops = 2  # shared neighbours are found in the neighbours' own lists

    def __init__(self, estimate: bool) -> None:
        super().__init__()
        self.limit = _VISITED if estimate else None
        self.direction = Direction(torch.float16 if estimate else torch.float32)
        self.norm, self.not_hub = Norm(), NotHub()

    def forward(self, chunk: Chunk) -> Tensor:
        around, run = chunk.mean("direction"), chunk.run
        shared = kernels.shared_neighbors(run.adjacency(), chunk.rows, run["not_hub"], self.limit)
        columns = (
            chunk["degree"].log1p(),
            torch.linalg.vecdot(chunk["direction"][:, :-1], around[:, :-1]),
            around[:, :-1].norm(dim=1),
            (chunk["norm"] + 1e-3).log(),
            around[:, -1],
            shared.log1p(),
        )
        return torch.stack(columns, 1)


class StructureScale(RobustScale):
    """Standardises columns that describe how nodes are linked."""

    def _deviation(self, standard: Tensor, step: Tensor) -> Tensor:
        """The columns are near 1 in size, so a deviation below 1e-4 is rounding, and is not magnified."""
        return torch.where(standard > 1e-4, standard, 1)


class ScaledStructure(StructureScale):
    """The `STRUCTURE` columns, standardised."""

    keep = True

    def __init__(self, estimate: bool) -> None:
        super().__init__("structure_columns", Structure.name, "standardize", STRUCTURE)
        self.unscaled = Structure(estimate)


class DegreeFeatures(Operator):
    """What stands in for the features of a graph that has none, outside the default preset."""

    name, gathers, whole_graph = "degree_features", ("degree", "strength"), True
    NAMES = (
        "log degree",
        "log total edge weight",
        "neighbours' mean log degree",
        "spread of the neighbours' log degrees",
    )

    def compute(self, run: Executor) -> Tensor:
        log_degree, log_strength = (run[name].float().log1p() for name in self.gathers)
        powers = torch.stack([log_degree, log_degree.square()], 1)

        def describe(rows: slice) -> Tensor:
            mean, mean_square = kernels.aggregate(powers, run.adjacency(None).select(rows)).T
            spread = (mean_square - mean.square()).clamp(min=0).log1p()
            return torch.stack([log_degree[rows], log_strength[rows], mean, spread], 1)

        return run.map_rows("Describing structure", describe, len(self.NAMES))


class EdgeTotals(Operator):
    """How many edges a node has and how heavy they are, in each direction that the graph tells apart."""

    name, keep = "unscaled_totals", False

    def __init__(self, directed: bool, weighted: bool, from_tables: bool) -> None:
        super().__init__()
        self.directed, self.weighted = directed, weighted
        self.reads = ("degree", "strength", "outgoing")[: 2 + directed]
        kinds = ("number of neighbours", "total edge weight", "mean edge weight")[: 1 + 2 * weighted]
        self.names = [kind + side for side in ((" (in)", " (out)") if directed else ("",)) for kind in kinds]
        if from_tables:
            self.reads += ("row_counts",)
            self.names += ["rows in the edge table (out)", "rows in the edge table (in)"]

    def forward(self, chunk: Chunk) -> Tensor:
        sides = [(chunk["degree"], chunk["strength"])]
        if self.directed:
            sides.append((chunk["outgoing"][:, 0], chunk["outgoing"][:, 1]))
        columns = []
        for count, total in sides:
            total = total.clamp(max=torch.finfo(total.dtype).max)
            columns += [count, total, total / count.clamp(min=1)] if self.weighted else [count]
        return torch.column_stack([*columns, *([chunk["row_counts"]] if "row_counts" in self.reads else [])])


class ScaledTotals(RobustScale):
    """The `EdgeTotals`, standardised."""

    def __init__(self, directed: bool, weighted: bool, from_tables: bool = False) -> None:
        unscaled = EdgeTotals(directed, weighted, from_tables)
        super().__init__("totals", unscaled.name, "standardize", unscaled.names)
        self.unscaled = unscaled
