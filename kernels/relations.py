"""A layer over several relations, as one call of the fused op.

The widest term is gathered inside the kernel. The others are aggregated first, side by side, and enter that
same kernel as its own rows, so every back end has these ops and the sum is formed in registers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ocgnn_scale.kernels.aggregation import aggregate, checked_operands, run_aggregate, run_distance
from ocgnn_scale.kernels.dropout_layer import run_with_dropout
from ocgnn_scale.kernels.neighbors import Aggregation, Hints, Masks, Neighbors, Reduce


class Term(NamedTuple):
    """`reduce(x over each row's neighbours) @ weight`. A node's own term has `Neighbors.gathering` rows."""

    x: Tensor  # [sources, F] the rows of the relation's source type
    neighbors: Neighbors
    weight: Tensor  # [F, D]
    reduce: Reduce = "mean"


def aggregate_relations(
    terms: Sequence[Term], *, relu: bool = False, out: Tensor | None = None, masks: Masks | None = None
) -> Tensor:
    """[R, D]: z, the sum of the terms. Each has a table, a width and neighbours of its own.

    `out` is as in `aggregate`, and `masks` as in `aggregate_with_dropout`.
    """
    if masks is None:
        return run_aggregate(_operands(terms), relu, Hints(out))
    if out is not None:
        raise ValueError("out cannot be used with dropout")
    return run_with_dropout(_operands(terms), masks, relu)


def aggregate_relations_distance(terms: Sequence[Term], center: Tensor) -> Tensor:
    """[R]: `‖z - center‖²`, through `aggregate_distance`. Neither z nor any term of it reaches memory."""
    return run_distance(_operands(terms), center)


def _side_by_side(terms: Sequence[Term]) -> Term:
    """One term that equals the sum of these: their aggregates in one table, and their weights stacked."""
    table = _cat([aggregate(term.x, term.neighbors, reduce=term.reduce) for term in terms], 1)
    rows = torch.arange(len(table), dtype=terms[0].neighbors.own.dtype, device=table.device)
    return Term(table, Neighbors.gathering(rows, len(table)), _cat([term.weight for term in terms], 0))


def _operands(terms: Sequence[Term]) -> Aggregation:
    if len({(term.neighbors.num_rows, term.weight.shape[-1]) for term in terms}) != 1:
        raise ValueError("give at least one term, and the same number of rows and of outputs in each")
    if any(term.neighbors.loop is not None for term in terms):
        raise ValueError("a relation takes no loop; give the node's own row as a term")
    widest = max(range(len(terms)), key=lambda place: terms[place].x.shape[1])
    main, others = _checked(terms[widest]), [*terms[:widest], *terms[widest + 1 :]]
    if not others:
        return main
    in_place = len(others) == 1 and _only_gathers(others[0].neighbors)
    own = _checked(others[0] if in_place else _side_by_side(others))
    if (own.x.dtype == torch.float64) != (main.x.dtype == torch.float64):
        raise ValueError("either all terms or none must be float64")
    neighbors = main.neighbors._replace(own=own.neighbors.own)
    return main._replace(neighbors=neighbors, own=own.x, own_weight=own.weight)


def _checked(term: Term) -> Aggregation:
    return checked_operands(term.x, term.neighbors, term.reduce, term.weight, None, None)


def _only_gathers(neighbors: Neighbors) -> bool:
    factors = neighbors.weight, neighbors.row_scale, neighbors.column_scale
    return neighbors.indices is neighbors.own and all(factor is None for factor in factors)


def _cat(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
