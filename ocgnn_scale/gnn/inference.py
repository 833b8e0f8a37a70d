"""Exact inference: each stage runs over the whole graph, in chunks, before the next begins.

That reads each edge once a layer, where batches would read a whole neighbourhood for every node.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.sampling.blocks import in_place
from ocgnn_scale.gnn.stages import Convolution, Stage
from ocgnn_scale.kernels import Neighbors

_WRITE_COST = 6  # of a byte written to fresh pages, in bytes gathered


def layerwise(
    stages: Sequence[Stage], inputs: Inputs, center: Tensor | None = None, precomputes: bool = True
) -> Tensor:
    """[N, D] embeddings or, given the centre, [N] squared distances with no embedding written on the way.

    `precomputes` says whether training holds the first hop. The route depends on that, and not on whether
    `inputs` has it now, or a loaded model would round differently from the one that was saved.
    """
    x, spare = inputs.x, None  # `spare` is a table that nothing reads any more
    for stage in stages:
        is_first_hop = precomputes and x is inputs.x
        projected = None
        if isinstance(stage, Convolution) and _projects_first(stage, x, inputs, is_first_hop):
            projected, spare = _project(stage, x, inputs, spare), None
        is_last = stage is stages[-1]
        compute = _over_rows(stage, x, projected, inputs, is_first_hop, center if is_last else None)
        if is_last and center is not None:
            return inputs.map_rows("Scoring", compute)
        x = inputs.write_rows("Layers", compute, stage.width, None if is_last else spare)
        spare = projected
    return x


def _projects_first(stage: Convolution, x: Tensor, inputs: Inputs, is_first_hop: bool) -> bool:
    """Whether the bytes that narrower rows spare each edge outweigh writing those rows for every node.

    A first hop that training holds needs a twofold gain, because its aggregate is then already there.
    """
    wide, narrow = x.shape[1] * x.itemsize, 4 * stage.width
    if not stage.reads_neighbors or stage.reduce == "max" or (is_first_hop and wide < 2 * narrow):
        return False
    return len(inputs.neighbors.indices) * (wide - narrow) > _WRITE_COST * len(x) * narrow


def _project(stage: Convolution, x: Tensor, inputs: Inputs, spare: Tensor | None) -> Tensor:
    """`x @ weight`, computed once a node, so that every edge then moves a narrower row."""

    def write(rows: slice, out: Tensor) -> Tensor:
        return kernels.aggregate(x, _themselves(inputs, rows), stage.weight, out=out)

    return inputs.write_rows("Layers", write, stage.width, spare)


def _over_rows(
    stage: Stage,
    x: Tensor,
    projected: Tensor | None,
    inputs: Inputs,
    is_first_hop: bool,
    center: Tensor | None,
) -> Callable[..., Tensor]:
    """The function that gives the stage's output for a slice of the rows. It passes keywords on."""
    compute = partial(stage.forward) if center is None else partial(stage.distance, center=center)
    messages, block = x, inputs.neighbors.select
    if projected is not None:
        messages, compute = projected, partial(compute, projected=True)
    elif not stage.reads_neighbors:
        block = partial(_themselves, inputs)
    elif is_first_hop and inputs.first_hop is not None:
        messages, block = inputs.first_hop, partial(_themselves, inputs)
    elif is_first_hop and x.dtype != torch.float32 and isinstance(stage, Convolution):

        def rounded_like_the_first_hop(rows: slice, **options: Any) -> Tensor:
            hop = kernels.aggregate(x, inputs.neighbors.select(rows), reduce=stage.reduce).to(x.dtype)
            return compute(hop, in_place(inputs.neighbors.own[rows]), x[rows], **options)

        return rounded_like_the_first_hop
    return lambda rows, **options: compute(messages, block(rows), x, **options)


def _themselves(inputs: Inputs, rows: Tensor | slice) -> Neighbors:
    return Neighbors.gathering(inputs.neighbors.own[rows], len(inputs.x))
