"""Putting columns on one scale. Every scale is fitted on the training graph, and saved with the model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ocgnn_scale.engine import Chunk, Executor, Operator, passes
from ocgnn_scale.errors import InputError
from ocgnn_scale.features.tails import Tails

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

LIMIT = 1e4
"""In standard deviations. Clipping there keeps every later square finite, and fits fp16."""

_LARGEST_STEP = 4  # standard deviations that the usual step in a sparse column counts for
_SAME_UNIT = 3  # steps within this factor of each other are taken to be in one unit


class Scale(Operator):
    """(x − mean) · scale, with the plain mean and standard deviation of all nodes.

    `mode` is "standardize" or "center", under which the scale is 1.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, name: str, source: str, mode: str, labels: Sequence[str], dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.name, self.reads, self.mode, self.labels, self.dtype = (
            name,
            (source,),
            mode,
            tuple(labels),
            dtype,
        )

    def fit(self, run: Executor) -> None:
        x = run[self.reads[0]]

        def mean(power: int, shift: Tensor | float) -> Tensor:
            def add_up(rows: slice) -> Tensor:
                values = x[rows] if power == 1 else (x[rows].double() - shift) ** power
                return values.sum(0, dtype=torch.float64)

            return passes.sum_rows(run.ranks, "Measuring features", x.shape, add_up) / len(x)

        center = mean(1, 0.0)
        self.mean, self.scale = center.float().cpu(), torch.ones(x.shape[1])
        if self.mode == "standardize":
            deviation = mean(2, center).sqrt()
            self.scale = torch.where(deviation > 1e-6 * center.abs(), 1 / deviation, 1).float().cpu()

    def forward(self, chunk: Chunk) -> Tensor:
        values = chunk[self.reads[0]] - self.mean
        return narrowed(values.mul_(self.scale) if self.mode == "standardize" else values, self.dtype)


class RobustScale(Scale):
    """Likewise, but outliers do not move the mean or the scale, and the result is clipped to ±`LIMIT`.

    Under "standardize", a column that is mostly one value, such as a word count or a 0/1 indicator, gets a
    scale at which its usual step counts for at most 4. Its standard deviation would magnify the rarest most.
    In a constant column that step is taken to be 1. Under "center" and "none" all columns share one scale.
    """

    keep = False

    def fit(self, run: Executor) -> None:
        rows = run.rows(self.reads[0], run.sample())
        tails = Tails.of(rows)
        offsets = rows.double() - tails.median
        low, high = torch.maximum(tails.fence, tails.group_end)
        ordinary = (offsets >= -low) & (offsets <= high)
        offsets *= ordinary
        count, squares = ordinary.sum(0), offsets.square().sum(0)
        shift = offsets.sum(0) / count
        variance = (squares / count - shift.square()).clamp(min=0)
        mean = tails.median + shift
        if self.mode == "standardize":
            steps = torch.count_nonzero(offsets, 0)
            step = torch.where(steps > 0, (squares / steps).sqrt(), tails.usual)
            deviation = self._deviation(variance.sqrt(), step)
        else:
            if self.mode == "none":
                variance, mean = variance + mean.square(), torch.zeros_like(mean)
            deviation = variance.mean().sqrt().expand_as(mean)
        self.mean = mean.float()
        self.scale = torch.where(deviation > 1e-37, 1 / deviation, 1).float()

    def _deviation(self, standard: Tensor, step: Tensor) -> Tensor:
        """Sparse columns whose steps are of one size, such as the words of a text, get the same scale."""
        if (sparse := standard < step / 2).any():
            usual = step[sparse].median()
            step = torch.where(
                sparse & (step < _SAME_UNIT * usual) & (usual < _SAME_UNIT * step), usual, step
            )
        return torch.maximum(standard, step / _LARGEST_STEP)

    def forward(self, chunk: Chunk) -> Tensor:
        return (chunk[self.reads[0]] - self.mean).mul_(self.scale).clamp_(-LIMIT, LIMIT)


class Unscaled(Operator):
    """A column as it is, with no copy unless `dtype` is narrower. The kernels widen half-precision rows."""

    whole_graph = True

    def __init__(self, name: str, source: str, labels: Sequence[str], dtype: torch.dtype) -> None:
        super().__init__()
        self.name, self.reads, self.labels, self.dtype = name, (source,), tuple(labels), dtype

    def compute(self, run: Executor) -> Tensor:
        x = run[self.reads[0]]
        if self.dtype in (x.dtype, torch.float32):
            return x
        return run.map_rows(
            "Preparing features",
            lambda rows: narrowed(x[rows].float(), self.dtype),
            x.shape[1],
            dtype=self.dtype,
        )


class Selected(Operator):
    """Some places of a column."""

    keep = False

    def __init__(self, name: str, source: str, places: Sequence[int]) -> None:
        super().__init__()
        self.name, self.reads, self.places = name, (source,), list(places)

    def forward(self, chunk: Chunk) -> Tensor:
        return chunk[self.reads[0]][:, self.places]


class Concatenate(Operator):
    """Columns side by side. With `compress`, through `asinh`, so that no heavy tail dominates."""

    def __init__(
        self, name: str, *sources: str, compress: bool, dtype: torch.dtype = torch.float32, keep: bool = True
    ) -> None:
        super().__init__()
        self.name, self.reads, self.compress, self.dtype, self.keep = name, sources, compress, dtype, keep

    def forward(self, chunk: Chunk) -> Tensor:
        rows = torch.cat([chunk[name] for name in self.reads], 1)
        return asinh(rows) if self.compress else rows


def asinh(x: Tensor) -> Tensor:
    """Linear near 0 and logarithmic beyond. `torch.asinh` is not vectorised on the CPU."""
    if x.requires_grad or not x.is_cpu:
        return x.asinh()
    size = x.abs()
    return size.square().add_(1).sqrt_().add_(size).log_().copysign_(x)


def narrowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """`values` as `dtype`, or an error where float16 would turn them into infinities."""
    if dtype == torch.float16 and values.numel() and (largest := values.abs().max()) > torch.finfo(dtype).max:
        raise InputError(f"features reach {largest:.3g}, which fp16 cannot hold; use precision bf16 or fp32")
    return values.to(dtype)
