"""Two ways to keep a GPU busy: replaying a step that lives on it, or feeding it from the host."""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ocgnn_scale import kernels, progress
from ocgnn_scale.gnn.sampling import Batch
from ocgnn_scale.gnn.training.step import Step
from ocgnn_scale.ranks import Ranks

_EAGER_STEPS = 3  # these compile the kernels and make cuBLAS's workspace, which a capture cannot do
_BATCHES_AHEAD = 2  # of the GPU; each holds pinned memory until it has been copied

Launch = Callable[[], object]


class ReplayedStep(Step):
    """The step as a CUDA graph: sampling, both passes, the radius and the update are a single launch.

    A replay reads its inputs from the addresses that it was captured with, so they are copied there.

    With several ranks, the step is cut into one graph more than it has collectives, which run between them.
    NCCL could be captured too, but then torch's watchdog would not time it out, and destroying the process
    group can hang while the graph lives.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._device = self.sampler.device
        self._stream = torch.cuda.Stream(self._device)  # the default stream cannot be captured
        self._inputs: list[Tensor] = []
        self._calls = 0
        self.launches: list[Launch] = []
        """The graphs' replays and the collectives, in order. It stays empty if the capture fails."""

    def __call__(self, step: int) -> Tensor:
        inputs = self.inputs(step)
        with torch.cuda.device(self._device):
            self._inputs = self._inputs or [torch.empty_like(part, device=self._device) for part in inputs]
            for place, part in zip(self._inputs, inputs, strict=True):
                place.copy_(part.pin_memory(), non_blocking=True)

            if self._calls == _EAGER_STEPS:  # capturing runs nothing, so this step too is then replayed
                self._capture_on_all_ranks()
            self._calls += 1
            for launch in self.launches:
                launch()
            if not self.launches:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    self._record = self.run(*self._inputs)
                torch.cuda.current_stream().wait_stream(self._stream)
            return self._record.clone()

    def _capture_on_all_ranks(self) -> None:
        """If any rank fails, all go on op by op. A capture changes no tensor and sends nothing."""
        cause = "it failed on another rank"
        try:
            self.launches = self._capture()
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
        if self.ranks.sum(torch.tensor([int(not self.launches)])):
            self.launches = []
            progress.say(
                f"Steps are launched op by op after all: a CUDA graph could not be captured ({cause})"
            )

    def _capture(self) -> list[Launch]:
        launches: list[Launch] = []
        ranks, pool = (
            self.ranks,
            torch.cuda.graph_pool_handle(),
        )  # a graph reads what the ones before it wrote

        def begin_graph() -> None:
            graph = torch.cuda.CUDAGraph()
            launches.append(graph.replay)
            # In the default mode, a query by another thread, such as NCCL's watchdog, would end the capture.
            capture.enter_context(
                torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local")
            )

        def cut(collective: Launch) -> None:
            capture.close()
            launches.append(lambda: ranks.run_collective(collective))
            begin_graph()

        self.ranks = _CapturingRanks(**vars(ranks), on_collective=cut)
        try:
            # The outer context restores the stream, which `torch.cuda.graph` does not where its exit fails.
            with torch.cuda.stream(self._stream), ExitStack() as capture:
                begin_graph()
                self._record = self.run(*self._inputs)
        finally:
            self.ranks = ranks
        return launches


@dataclass(frozen=True, kw_only=True)
class _CapturingRanks(Ranks):
    """Hands each collective over instead of running it. The collective holds on to its tensors."""

    on_collective: Callable[[Launch], None]

    def run_collective(self, collective: Launch) -> None:
        self.on_collective(collective)


class StreamedStep(Step):
    """For a graph that stays on the host, which samples each batch and gathers its rows into pinned memory.

    Copies and kernels are only queued, so the host prepares the next batch while the GPU works on this one.
    """

    def __init__(self, *arguments: Any, device: torch.device, host_backend: str) -> None:
        super().__init__(*arguments)
        self._device, self._host_backend = device, host_backend
        self._copies: deque[torch.cuda.Event] = deque()

    def batch(self, step: int) -> tuple[Batch, Tensor]:
        if len(self._copies) == _BATCHES_AHEAD:
            self._copies.popleft().synchronize()
        seeds, weights, key = self.inputs(step)
        with kernels.use_backend(self._host_backend):
            batch = self.sampler.standalone(self.sampler(seeds, key), _pinned_rows)
        batch, weights = self._send(batch), self._send(weights)
        self._copies.append(torch.cuda.current_stream(self._device).record_event())
        return batch, weights

    def _send(self, part: Any) -> Any:
        """Every tensor in it. torch reuses pinned memory only when the copies that read it are done."""
        if isinstance(part, Tensor):
            return part.pin_memory().to(self._device, non_blocking=True)
        if isinstance(part, dict):
            return {name: self._send(value) for name, value in part.items()}
        if isinstance(part, list):
            return list(map(self._send, part))
        return type(part)(*map(self._send, part)) if isinstance(part, tuple) else part


def _pinned_rows(table: Tensor, rows: Tensor) -> Tensor:
    pinned = torch.empty((len(rows), table.shape[1]), dtype=table.dtype, pin_memory=True)
    return torch.index_select(table, 0, rows, out=pinned)
