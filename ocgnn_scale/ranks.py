"""The processes of a run: one, or those that torchrun started. With one, every method here is trivial."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

from ocgnn_scale import progress
from ocgnn_scale.errors import InputError, RankError
from ocgnn_scale.system import membership, memory

CPU = torch.device("cpu")
_SMALL_BYTES = 1 << 20  # up to here latency is all the cost, and gloo gathers in fewer rounds than it reduces
_START_SECONDS = 120  # that a new worker may need to import its libraries
# Ranks wait for each other's downloads on gloo, so that has no real limit; heartbeats notice a dead rank.
_HOST_TIMEOUT = timedelta(days=7)
_GPU_TIMEOUT = timedelta(minutes=10)


@dataclass(frozen=True)
class Ranks:
    """This process's place among the others. Every rank must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    restarted: bool = False
    """Whether torchrun has started the job's workers before."""
    all_have_gpus: bool = True
    """If not, the device `auto` is the CPU on every rank."""
    gpu_group: dist.ProcessGroup | None = field(default=None, repr=False)
    """The NCCL group that carries tensors on GPUs. Everything else goes through gloo."""
    machines: tuple[range, ...] = ()
    """The ranks of each machine, if there are several machines."""
    machine_group: dist.ProcessGroup | None = field(default=None, repr=False)
    """The gloo group of each machine's first rank."""

    def device(self, name: str) -> torch.device:
        """The device that a setting names. The ranks of a machine take its GPUs in turn."""
        if name == "cpu" or (name == "auto" and not (self.all_have_gpus and torch.cuda.is_available())):
            return CPU
        if name.startswith("cuda:") and self.local_size > 1:
            raise InputError(
                f"device {name} would put all {self.local_size} ranks of a machine on one GPU; "
                "use device cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES"
            )
        index = self.local_rank if name in ("auto", "cuda") else int(name.removeprefix("cuda:"))
        if index >= torch.cuda.device_count():
            raise InputError(
                f"cuda:{index} is needed, but torch finds {torch.cuda.device_count()} GPUs; use device cpu"
            )
        device = torch.device("cuda", index)
        if (fault := gpu_fault(device)) is None:
            return device
        if name != "auto":
            raise InputError(f"{fault}; install a build of torch for this GPU, or use device cpu")
        _say_once(f"Using the CPU, because {fault}")
        return CPU

    def sum(self, values: Tensor) -> Tensor:
        """Add up over the ranks, in place."""
        if not self.exchanges(values):
            return values
        if values.is_cpu and values.nbytes * self.size <= _SMALL_BYTES:
            return values.copy_(self.gather(values).sum(0))
        self.run_collective(lambda: dist.all_reduce(values, group=self._group(values)))
        return values

    def gather(self, values: Tensor) -> Tensor:
        """[size, ...]: every rank's tensor. All must have one shape."""
        if not self.exchanges(values):
            return values[None]
        mine, gathered = values.contiguous(), values.new_zeros(self.size, *values.shape)
        self.run_collective(lambda: dist.all_gather(list(gathered), mine, group=self._group(mine)))
        return gathered

    def copy_to_other_machines(self, values: Tensor, machine: range) -> None:
        """Send a contiguous host tensor from the first rank of `machine` to the first rank of each other."""
        if self.local_rank == 0 and values.numel():
            content = values.view(-1).view(torch.uint8)  # gloo does not know every type
            self.run_collective(lambda: dist.broadcast(content, machine[0], group=self.machine_group))

    def exchanges(self, values: Tensor) -> bool:
        """Whether these values go through a process group. A GPU group is used even if it has one rank."""
        return self.size > 1 or self._group(values) is not None

    def run_collective(self, collective: Callable[[], object]) -> None:
        """Every exchange with the other ranks goes through here."""
        try:
            collective()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # gloo has no class of its own for a closed connection
            raise RankError(f"the exchange with the other ranks failed ({error})") from error

    def _group(self, values: Tensor) -> dist.ProcessGroup | None:
        return None if values.is_cpu else self.gpu_group

    def wait(self) -> None:
        """Return when every rank has come this far."""
        self.sum(torch.zeros(1))

    def on_rank_zero[Result](self, work: Callable[[], Result]) -> Result:
        """Rank 0 does the work, and every rank gets its result or its error."""
        return self._delegate(work, 0)

    def on_local_rank_zero[Result](self, work: Callable[[], Result]) -> Result:
        """Likewise, by the first rank of each machine."""
        return self._delegate(work, self.rank - self.local_rank)

    def _delegate[Result](self, work: Callable[[], Result], worker: int) -> Result:
        if self.size == 1:
            return work()
        outcome: Any = None
        if self.rank == worker:
            try:
                outcome = work()
            except (InputError, OSError) as error:
                outcome = error
        outcomes: list[Any] = [None] * self.size
        self.run_collective(partial(dist.all_gather_object, outcomes, outcome))
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        result: Result = outcomes[worker]
        return result


SOLO = Ranks()


@cache
def gpu_fault(device: torch.device) -> str | None:
    """Why torch cannot compute on a GPU that it lists, if so. A build has code only for some generations."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return f"torch {torch.__version__} cannot run on {device} ({str(error).splitlines()[0]})"
    return None


_say_once = cache(progress.say)


@contextmanager
def join_ranks(device: str = "auto") -> Iterator[Ranks]:
    """Under torchrun, connect to the other ranks and take a share of the cores. Otherwise yield `SOLO`.

    While it is open, the process ends with status 1 if another rank dies, so that torchrun can restart all.
    """
    restarted = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)) > 0
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_WORLD_SIZE" not in os.environ:
        yield replace(SOLO, restarted=True) if restarted else SOLO
        return
    rank, size, local_rank, local_size = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    ranks = Ranks(rank, size, local_rank, local_size)
    if local_size > 1 and os.environ.get("OMP_NUM_THREADS", "1") == "1":  # 1 is torchrun's own default
        torch.set_num_threads(max(1, memory.cores() // local_size))
    chosen = ranks.device(device)

    timeout = membership.rank_timeout()
    joining = timeout + _START_SECONDS  # the others may first have to notice that a rank died
    store, _, _ = next(rendezvous("env://", timeout=timedelta(seconds=joining)))
    members = membership.Membership(membership.connection(), rank, size)
    # Without this prefix, restarted workers would read the dead ones' addresses from the store.
    store = dist.PrefixStore(members.meet(joining), store)  # type: ignore[attr-defined]
    with members.watching(timeout):
        with _batch_scheduling():
            ranks.run_collective(
                lambda: dist.init_process_group(
                    "gloo", store=store, rank=rank, world_size=size, timeout=_HOST_TIMEOUT
                )
            )
        mine = torch.tensor([restarted or members.is_restart, chosen != CPU, local_rank == 0]).long()
        everyone = ranks.gather(mine)
        restarts, gpus, machines = everyone.sum(0).tolist()
        ranks = replace(ranks, restarted=restarts > 0, all_have_gpus=gpus == size or device == "cpu")
        if machines > 1:
            ranks = _with_machines(ranks, everyone[:, 2].nonzero()[:, 0].tolist())
        if gpus == size:
            ranks = replace(ranks, gpu_group=new_gpu_group(chosen))
        elif gpus:
            progress.say(f"Using the CPU, because only {gpus} of the {size} ranks have a GPU that works")
        yield ranks
        ranks.wait()
    ranks.wait()  # nobody is watching any more, so leaving cannot be taken for a failure
    dist.destroy_process_group()


def _with_machines(ranks: Ranks, first_ranks: list[int]) -> Ranks:
    """torchrun numbers the ranks of a machine consecutively."""
    with _batch_scheduling():
        group = dist.new_group(first_ranks, timeout=_HOST_TIMEOUT)
    machines = tuple(map(range, first_ranks, [*first_ranks[1:], ranks.size]))
    return replace(
        ranks, machines=machines, machine_group=group if isinstance(group, dist.ProcessGroup) else None
    )


def new_gpu_group(device: torch.device) -> dist.ProcessGroup:
    """An NCCL group of all ranks, each on its own `device`."""
    torch.cuda.set_device(device)
    group = dist.new_group(backend="nccl", timeout=_GPU_TIMEOUT)
    assert isinstance(group, dist.ProcessGroup)  # only a rank outside a group gets a placeholder
    return group


@contextmanager
def _batch_scheduling() -> Iterator[None]:
    """Threads started inside do not take a core from a running one when they wake. Only Linux offers this.

    With every core busy, gloo's threads otherwise interrupt each other, and an exchange can stall for
    milliseconds.
    """
    with ExitStack() as restore:
        with suppress(AttributeError, OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield
