"""One layout for sampled tables and whole CSR rows, so that each kernel is written once."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Reduce = Literal["sum", "mean", "max"]


class Neighbors(NamedTuple):
    """R rows, each a list of source rows: row i is `indices[start[i] : start[i] + count[i]]`.

    With e running over the entries of row i, and u = indices[e], aggregating x gives

        row_scale[i] · reduce_e(weight[e] · column_scale[u] · x[u])  +  loop[i] · x[own[i]]

    An absent factor is 1, an absent `loop` is 0, and reducing no entries gives 0. A row whose `own` is -1
    is padding, which keeps shapes static: it has no entries and no own term.

    The kernels check no bounds. `from_csr` and `from_edges` do, and the ops keep what they return valid.
    """

    start: Tensor  # [R] int64
    count: Tensor  # type: ignore[assignment]  # [R] int32; it hides tuple.count
    indices: Tensor  # [entries] int32 or int64; the unused places of a sampled table hold -1
    own: Tensor  # [R] like indices: the source row of the node itself
    num_sources: int
    fanout: int | None = None  # where `indices` is a sampled table, its width, which bounds every count
    weight: Tensor | None = None  # [entries] float32
    row_scale: Tensor | None = None  # [R] float32
    column_scale: Tensor | None = None  # [num_sources] float32
    loop: Tensor | None = None  # [R] float32

    @classmethod
    def from_csr(
        cls, indptr: Tensor, indices: Tensor, weight: Tensor | None = None, num_sources: int | None = None
    ) -> "Neighbors":
        """The rows of a CSR matrix, which is square unless `num_sources` makes it wider."""
        if indptr.ndim != 1 or indices.ndim != 1 or not len(indptr):
            raise ValueError("indptr and indices must be vectors, and indptr holds at least one offset")
        if not {indptr.dtype, indices.dtype} <= {torch.int32, torch.int64}:
            raise ValueError(
                f"indptr and indices must be int32 or int64, not {indptr.dtype}, {indices.dtype}"
            )
        indptr, rows = indptr.long().contiguous(), len(indptr) - 1
        num_sources = rows if num_sources is None else num_sources
        count = indptr.diff()
        if indptr[0] < 0 or indptr[-1] > len(indices) or (count < 0).any() or (count >= 2**31).any():
            raise ValueError(f"indptr must rise within 0..{len(indices)}, by less than 2³¹ a row")
        if num_sources < rows:
            raise ValueError(f"the {rows} rows must be among the {num_sources} sources")
        check_range("indices", indices[indptr[0] : indptr[-1]], 0, num_sources)
        if weight is not None:
            if weight.shape != indices.shape or weight.requires_grad:
                raise ValueError("weight needs one constant value for each of the indices")
            weight = weight.float().contiguous()
        own = torch.arange(rows, dtype=indices.dtype, device=indices.device)
        return cls(indptr[:-1], count.int(), indices.contiguous(), own, num_sources, weight=weight)

    @classmethod
    def from_edges(cls, edge_index: Tensor, num_nodes: int, weight: Tensor | None = None) -> "Neighbors":
        """From PyG's [2, E] list of (source, target). Repeats and self loops are kept."""
        check_range("edge_index", edge_index, 0, num_nodes)
        source, target = edge_index
        if weight is not None and weight.shape != source.shape:
            raise ValueError(
                f"weight must be {list(source.shape)}, a value an edge, not {list(weight.shape)}"
            )
        if (target[1:] < target[:-1]).any():  # a sampler's edges are in order already
            order = target.argsort(stable=True)
            source, weight = source[order], None if weight is None else weight[order]
        indptr = torch.bincount(target + 1, minlength=num_nodes + 1).cumsum(0)
        return cls.from_csr(indptr, source, weight)

    @property
    def num_rows(self) -> int:
        return self.own.shape[0]

    def select(self, rows: Tensor | slice) -> "Neighbors":
        """Some of the rows, sharing `indices`. Row -1 is padding."""
        start, count, own = (take(part, rows) for part in (self.start, self.count, self.own))
        if isinstance(rows, Tensor):
            count, own = count * (rows >= 0), torch.where(rows >= 0, own, -1)
        return self._replace(start=start, count=count, own=own, **self.row_factors(rows))

    def row_factors(self, rows: Tensor | slice) -> dict[str, Any]:
        """Those of `row_scale` and `loop` that are present, at the given rows."""
        factors = {"row_scale": self.row_scale, "loop": self.loop}
        return {name: take(factor, rows) for name, factor in factors.items() if factor is not None}

    def itself(self) -> "Neighbors":
        """Rows whose one entry is the node itself: aggregating over them gathers `x[own]`."""
        return self.gathering(self.own, self.num_sources)

    @classmethod
    def gathering(cls, rows: Tensor, num_sources: int) -> "Neighbors":
        """Row i has the one entry `rows[i]`, or is padding where that is -1. The rows are not checked."""
        start = torch.arange(rows.shape[0], device=rows.device)
        return cls(start, (rows >= 0).int(), rows, rows, num_sources, fanout=1)

    def entries(self) -> tuple[Tensor, Tensor]:
        """The row of every entry, and its place in `indices`."""
        count = self.count.long()
        row = torch.repeat_interleave(count)
        shift = self.start - count.cumsum(0) + count
        return row, torch.arange(len(row), device=row.device) + shift.index_select(0, row)

    def to(self, device: torch.device | str) -> "Neighbors":
        parts: list[Any] = [part.to(device) if isinstance(part, Tensor) else part for part in self]
        return Neighbors(*parts)


class TimedRows(NamedTuple):
    """A whole graph whose edges are numbered in order of time, so that a moment is an edge's number.

    The numbers rise within each row. A source may stand in a row many times.
    """

    neighbors: Neighbors
    edges: Tensor  # [entries] int32 or int64: the number of each entry's edge

    def to(self, device: torch.device | str) -> "TimedRows":
        return TimedRows(self.neighbors.to(device), self.edges.to(device))


class Aggregation(NamedTuple):
    """What back ends are given to compute `z = aggregate(x) @ weight + own[neighbors.own] @ own_weight`."""

    x: Tensor  # [num_sources, F] float32, float16 or bfloat16, contiguous
    neighbors: Neighbors
    reduce: Reduce
    weight: Tensor | None  # [F, D] float32; None leaves the aggregate as it is
    own: Tensor | None  # [num_sources, G] like x, and often x itself; None exactly when own_weight is
    own_weight: Tensor | None  # [G, D] float32

    @property
    def width(self) -> int:
        """D, the width of z."""
        return (self.x if self.weight is None else self.weight).shape[1]


class Masks(NamedTuple):
    """The dropout of one layer, in the terms of `dropout`'s arguments. A stream of None means no dropout."""

    nodes: Tensor  # [R] the node in each row
    rate: float
    key: Tensor  # int64 [1]
    input_stream: int | None  # of the aggregate; the own row takes the next stream
    output_stream: int | None


class Hints(NamedTuple):
    """What `aggregate` allows a back end to do. A back end may ignore the first two."""

    out: Tensor | None = None  # [R, D] float32, contiguous: it may write z there, and return that tensor
    bf16_product: bool = False  # it may round the factors of the projections to bfloat16
    masks: Masks | None = None  # given only to a back end that `fuses_dropout`, which must apply them


def take(values: Tensor, rows: Tensor | slice) -> Tensor:
    """`values[rows]`, several times as fast as torch's general indexing. Row -1 gets some value or other."""
    return values[rows] if isinstance(rows, slice) else values.index_select(0, rows.clamp(min=0))


def check_range(name: str, values: Tensor, low: int, high: int) -> None:
    """Raise unless every value lies in low..high - 1. On a GPU this waits for the device."""
    if values.numel():
        least, most = map(int, values.aminmax())
        if least < low or most >= high:
            raise ValueError(f"{name} holds {least if least < low else most}, outside {low}..{high - 1}")
