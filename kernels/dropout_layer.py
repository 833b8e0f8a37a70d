"""A layer with dropout on what it reads and on what it writes."""

import torch
from torch import Tensor

from ocgnn_scale.kernels.aggregation import aggregate, checked_operands, run_aggregate
from ocgnn_scale.kernels.autograd import needs_gradient
from ocgnn_scale.kernels.backends import fuses_dropout
from ocgnn_scale.kernels.neighbors import Aggregation, Hints, Masks, Neighbors, Reduce
from ocgnn_scale.kernels.sampling import check_masks, dropout


def aggregate_with_dropout(
    x: Tensor,
    neighbors: Neighbors,
    weight: Tensor,
    masks: Masks,
    *,
    own: Tensor | None = None,
    own_weight: Tensor | None = None,
    reduce: Reduce = "mean",
    relu: bool = False,
    bf16_product: bool = False,
) -> Tensor:
    """`aggregate`, with `dropout` on the aggregate and the own row before the projection, and on the result.

    The CPU kernel applies the masks while a tile of rows is in cache. Elsewhere each is a pass of its own.
    """
    operands = checked_operands(x, neighbors, reduce, weight, own, own_weight)
    return run_with_dropout(operands, masks, relu, bf16_product)


def run_with_dropout(operands: Aggregation, masks: Masks, relu: bool, bf16_product: bool = False) -> Tensor:
    x, neighbors, reduce, _, own, _ = operands
    nodes, rate, key, input_stream, output_stream = masks
    if (
        fuses_dropout(x)
        and x.dtype != torch.float64
        and (input_stream is None or not needs_gradient(x, own))
        and (output_stream is None or relu)  # the result's zeros then tell the backward pass the mask
    ):
        check_masks(neighbors.num_rows, nodes, rate, x.device)
        return run_aggregate(operands, relu, Hints(None, bf16_product, masks))

    if input_stream is not None:
        if own is not None:
            own_rows = aggregate(own, Neighbors.gathering(neighbors.own, len(own)))
            own = dropout(own_rows, nodes, rate, key, input_stream + 1)
        x = dropout(aggregate(x, neighbors, reduce=reduce), nodes, rate, key, input_stream)
        rows = torch.arange(len(x), dtype=neighbors.own.dtype, device=x.device)
        operands = operands._replace(x=x, neighbors=Neighbors.gathering(rows, len(x)), own=own)
    z = run_aggregate(operands, relu, Hints(None, bf16_product))
    return z if output_stream is None else dropout(z, nodes, rate, key, output_stream)
