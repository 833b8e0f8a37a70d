"""Exact inference: each stage runs over the whole graph, in chunks, before the next begins.

That reads each edge once a layer, where batches would read a whole neighbourhood for every node.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.sampling.blocks import in_place
from ocgnn_scale.gnn.stages import Convolution, Stage
from ocgnn_scale.kernels import Neighbors

_WRITE_COST = 6  # of a byte written to fresh pages, in bytes gathered

Compute = Callable[..., Tensor]
"""Gives a stage's output for a slice of the rows. It takes `out`, or `center` to give distances instead."""


def layerwise(
    stages: Sequence[Stage], inputs: Inputs, center: Tensor | None = None, precomputes: bool = True
) -> Tensor:
    """[N, D] embeddings or, given the centre, [N] squared distances with no embedding written on the way.

    `precomputes` says whether training holds the first hop. The route depends on that, and not on whether
    `inputs` has it now, or a loaded model would round differently from the one that was saved.
    """
    compute = _first_stage(stages[0], inputs, precomputes)
    for before, stage in pairwise(stages):
        if isinstance(stage, Convolution) and _projects_first(stage, 4 * before.width, inputs):
            compute = _on_projected_rows(stage, compute, inputs)
        else:
            [x] = inputs.write_rows("Layers", partial(_write, compute), before.width)
            compute = _over_rows(stage, inputs, x, x)
    if center is not None:
        return inputs.map_rows("Scoring", partial(compute, center=center))
    return inputs.write_rows("Layers", partial(_write, compute), stages[-1].width)[0]


def _projects_first(stage: Convolution, row_bytes: int, inputs: Inputs) -> bool:
    """Whether the bytes that narrower rows spare each edge outweigh writing those rows for every node."""
    if not stage.reads_neighbors or stage.reduce == "max":
        return False
    narrow = 4 * stage.width
    return len(inputs.neighbors.indices) * (row_bytes - narrow) > _WRITE_COST * len(inputs.x) * narrow


def _first_stage(stage: Stage, inputs: Inputs, precomputes: bool) -> Compute:
    """A first hop that training holds is given up only for rows half as wide, since it is already there."""
    x, row_bytes = inputs.x, inputs.x.shape[1] * inputs.x.itemsize
    if not isinstance(stage, Convolution) or not stage.reads_neighbors:
        return _over_rows(stage, inputs, x, x)
    if _projects_first(stage, row_bytes, inputs) and not (precomputes and row_bytes < 8 * stage.width):

        def project(rows: slice, out: Tensor) -> list[Tensor]:
            return [kernels.aggregate(x, _themselves(inputs, rows), stage.weight, out=out)]

        [messages] = inputs.write_rows("Layers", project, stage.width)
        return _over_rows(stage, inputs, messages, x, applied=("weight",))
    if not precomputes or (inputs.first_hop is None and x.dtype == torch.float32):
        return _over_rows(stage, inputs, x, x)

    def from_the_first_hop(rows: slice, **options: Any) -> Tensor:
        if inputs.first_hop is not None:
            return _apply(stage, inputs.first_hop, _themselves(inputs, rows), x, **options)
        hop = kernels.aggregate(x, inputs.neighbors.select(rows), reduce=stage.reduce).to(x.dtype)
        return _apply(stage, hop, in_place(inputs.neighbors.own[rows]), x[rows], **options)

    return from_the_first_hop


def _on_projected_rows(stage: Convolution, before: Compute, inputs: Inputs) -> Compute:
    """The stage, on rows that were multiplied by its weights as the stage before gave them.

    So every edge moves a narrower row, and the wide rows never reach memory.
    """
    weights = dict(stage.named_parameters())

    def project(rows: slice, *outputs: Tensor) -> list[Tensor]:
        wide, block = before(rows), in_place(inputs.neighbors.own[rows])
        pairs = zip(weights.values(), outputs, strict=True)
        return [kernels.aggregate(wide, block, weight, out=out) for weight, out in pairs]

    tables = inputs.write_rows("Layers", project, *[stage.width] * len(weights))
    return _over_rows(stage, inputs, tables[0], tables[-1], applied=tuple(weights))


def _over_rows(stage: Stage, inputs: Inputs, messages: Tensor, own: Tensor, **fixed: Any) -> Compute:
    block = inputs.neighbors.select if stage.reads_neighbors else partial(_themselves, inputs)
    return lambda rows, **options: _apply(stage, messages, block(rows), own, **fixed, **options)


def _apply(stage: Stage, x: Tensor, block: Neighbors, own: Tensor, **options: Any) -> Tensor:
    if "center" in options:
        return stage.distance(x, block, own, **options)
    return stage.forward(x, block, own, **options)


def _write(compute: Compute, rows: slice, out: Tensor) -> list[Tensor]:
    return [compute(rows, out=out)]


def _themselves(inputs: Inputs, rows: Tensor | slice) -> Neighbors:
    return Neighbors.gathering(inputs.neighbors.own[rows], len(inputs.x))
