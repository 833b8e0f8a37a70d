"""Two ways to keep a GPU busy: replaying a step that lives on it, or feeding it from the host."""

from collections import deque
from typing import Any

import torch
from torch import Tensor

from ocgnn_scale import kernels
from ocgnn_scale.gnn.sampling import Batch
from ocgnn_scale.gnn.training.step import Step
from ocgnn_scale.kernels import Neighbors

_EAGER_STEPS = 3  # these compile the kernels and make cuBLAS's workspace, which a capture cannot do
_BATCHES_AHEAD = 2  # of the GPU; each holds pinned memory until it has been copied


class ReplayedStep(Step):
    """The step as one CUDA graph: sampling, both passes, the radius and the update are a single launch.

    A replay reads its inputs from the addresses that it was captured with, so they are copied there.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._device = self.sampler.x.device
        self._stream = torch.cuda.Stream(self._device)  # the default stream cannot be captured
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []
        self._calls = 0

    def __call__(self, step: int) -> Tensor:
        inputs = self.inputs(step)
        with torch.cuda.device(self._device):
            self._inputs = self._inputs or [torch.empty_like(part, device=self._device) for part in inputs]
            for place, part in zip(self._inputs, inputs, strict=True):
                place.copy_(part.pin_memory(), non_blocking=True)

            if self._calls < _EAGER_STEPS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    self._record = self.run(*self._inputs)
                torch.cuda.current_stream().wait_stream(self._stream)
            else:
                if self._calls == _EAGER_STEPS:  # capturing runs nothing, so this step too is then replayed
                    with torch.cuda.graph(self._graph, stream=self._stream):
                        self._record = self.run(*self._inputs)
                self._graph.replay()
            self._calls += 1
            return self._record.clone()


class StreamedStep(Step):
    """For a graph that stays on the host, which samples each batch and gathers its rows into pinned memory.

    Copies and kernels are only queued, so the host prepares the next batch while the GPU works on this one.
    """

    def __init__(self, *arguments: Any, device: torch.device, host_backend: str) -> None:
        super().__init__(*arguments)
        self._device, self._host_backend = device, host_backend
        self._slots = torch.full_like(self.sampler.neighbors.count, -1)
        self._copies: deque[torch.cuda.Event] = deque()

    def batch(self, step: int) -> tuple[Batch, Tensor]:
        if len(self._copies) == _BATCHES_AHEAD:
            self._copies.popleft().synchronize()
        seeds, weights, key = self.inputs(step)
        with kernels.use_backend(self._host_backend):
            batch = self.sampler(seeds, key)
            sources, first = kernels.relabel(batch.blocks[0], self._slots)

        sources = sources.clamp(min=0)  # nothing points at a padding row, so any will do
        batch = Batch(
            x=self._rows(batch.x, sources),
            blocks=[self._block(block) for block in (first, *batch.blocks[1:])],
            nodes=[self._send(nodes) for nodes in batch.nodes],
            key=self._send(key),
            sampled_edges=self._send(batch.sampled_edges),
            first_hop=None if batch.first_hop is None else self._rows(batch.first_hop, sources),
        )
        self._copies.append(torch.cuda.current_stream(self._device).record_event())
        return batch, self._send(weights)

    def _rows(self, x: Tensor, sources: Tensor) -> Tensor:
        pinned = torch.empty((len(sources), x.shape[1]), dtype=x.dtype, pin_memory=True)
        return self._send(torch.index_select(x, 0, sources, out=pinned))

    def _block(self, block: Neighbors) -> Neighbors:
        parts: list[Any] = [self._send(part) if isinstance(part, Tensor) else part for part in block]
        return Neighbors(*parts)

    def _send(self, tensor: Tensor) -> Tensor:
        """torch hands pinned memory out again only when the copies that read it are done."""
        return tensor.pin_memory().to(self._device, non_blocking=True)
