"""Exact inference: each stage runs over the whole graph, in chunks, before the next begins.

That reads each edge once a layer, where batches would read a whole neighbourhood for every node.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.gnn.inputs import Inputs
from ocgnn_scale.gnn.stages import Convolution, Stage
from ocgnn_scale.kernels import Neighbors

_WRITE_COST = 16  # of a byte written to fresh pages, in bytes gathered


def layerwise(stages: Sequence[Stage], inputs: Inputs, center: Tensor | None = None) -> Tensor:
    """[N, D] embeddings or, given the centre, [N] squared distances with no embedding written on the way."""
    x = inputs.x
    for stage in stages[:-1]:
        x = inputs.map_rows("Layers", _over_rows(stage, x, inputs), stage.width)
    last = _over_rows(stages[-1], x, inputs, center)
    return inputs.map_rows("Scoring", last, *([stages[-1].width] if center is None else []))


def _projects_first(stage: Convolution, x: Tensor, inputs: Inputs) -> bool:
    """Whether the bytes that narrower rows spare each edge outweigh writing those rows for every node.

    The first layer needs a twofold gain, because after training its aggregate is already there. The choice
    must not depend on that, or a loaded model would round differently from the one that was saved.
    """
    wide, narrow = x.shape[1] * x.itemsize, 4 * stage.width
    if stage.reduce == "max" or (x is inputs.x and wide < 2 * narrow):
        return False
    return len(inputs.neighbors.indices) * (wide - narrow) > _WRITE_COST * len(x) * narrow


def _over_rows(
    stage: Stage, x: Tensor, inputs: Inputs, center: Tensor | None = None
) -> Callable[[slice], Tensor]:
    """The function that gives the stage's output for some rows."""
    compute = partial(stage.forward) if center is None else partial(stage.distance, center=center)
    neighbors, messages = inputs.neighbors, x

    def themselves(rows: slice) -> Neighbors:
        return Neighbors.gathering(neighbors.own[rows], len(x))

    if not stage.reads_neighbors:
        return lambda rows: compute(x, themselves(rows), x)
    if isinstance(stage, Convolution) and _projects_first(stage, x, inputs):
        weight = stage.weight  # applied once a node, so that every edge then moves a narrower row
        messages = inputs.map_rows(
            "Layers", lambda rows: kernels.aggregate(x, themselves(rows), weight), stage.width
        )
        compute = partial(compute, projected=True)
    elif x is inputs.x and inputs.first_hop is not None and x.dtype == torch.float32:
        return lambda rows: compute(inputs.first_hop, themselves(rows), x)
    return lambda rows: compute(messages, neighbors.select(rows), x)
