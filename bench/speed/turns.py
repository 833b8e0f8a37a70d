"""Contenders in their own processes: checked against ours, then timed in turns."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import environments
from bench.speed.outcome import Turns
from bench.speed.work import Work

TOLERANCE = 1e-3
"""Of ‖theirs - ours‖ / ‖ours‖. Sums in another order differ by 1e-6; another model differs by 0.1 or more."""

KEEPING_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
"""glibc then keeps freed memory, in huge pages. Otherwise page faults take much of a peer's time."""

_SLOWER = 3  # a peer that takes this many times as long as the fastest one gets only one turn


class Contender(NamedTuple):
    environment: str
    module: str
    form: str = ""
    checked: bool = True
    """False for one that is not meant to give our exact fp32 results."""
    beside_busy: bool = False
    stock_allocator: bool = False
    """A peer otherwise gets `KEEPING_ALLOCATOR`. Ours always runs as it is installed."""

    @property
    def process(self) -> tuple[str, bool]:
        return self.environment, self.stock_allocator

    @property
    def variables(self) -> dict[str, str]:
        stock = self.stock_allocator or self.environment == "ours"
        return {"DGLBACKEND": "pytorch", **({} if stock else KEEPING_ALLOCATOR)}


CONTENDERS = {
    "ours": Contender("ours", "ours"),
    "ours, shortcuts": Contender("ours", "ours", "shortcuts", checked=False),
    "ours, beside a busy process": Contender("ours", "ours", beside_busy=True),
    "gathers alone": Contender("ours", "ours", "gather", checked=False),
    "ours, merged": Contender("ours", "ours", "merged"),
    "pyg-lib, int64": Contender("pyg", "temporal", "int64"),
    "pyg-lib, int32": Contender("pyg", "temporal", "int32"),
    "PyG, torch-sparse": Contender("pyg", "pyg_trimmed", "torch-sparse"),
    "PyG, torch CSR": Contender("pyg", "pyg_trimmed", "csr"),
    "torch embedding_bag": Contender("pyg", "pyg_trimmed", "bag"),
    "plain PyG": Contender("pyg", "pyg_plain"),
    "PyGOD": Contender("pyg", "pygod_fit"),
    "DGL": Contender("dgl", "dgl_blocks"),
    "DGL, unfused sampler": Contender("dgl", "dgl_blocks", "unfused"),
    "PyG, stock allocator": Contender("pyg", "pyg_trimmed", "torch-sparse", stock_allocator=True),
    "DGL, stock allocator": Contender("dgl", "dgl_blocks", stock_allocator=True),
}


class Arena:
    """A process for each environment. One that waits is suspended, since idle OpenMP threads spin."""

    def __init__(
        self, *, quick: bool = False, seconds: float = 0.4, rounds: int = 3, repeats: int = 2
    ) -> None:
        """Each contender gets `rounds` turns of `seconds`, and a whole process runs `repeats` times.

        `quick` asks for the tiny graphs.
        """
        self.quick, self.seconds, self.rounds, self.repeats = quick, seconds, rounds, repeats
        self._workers: dict[tuple[str, bool], subprocess.Popen[str]] = {}
        self.versions: dict[str, dict[str, str]] = {}

    def check(self, names: Sequence[str], work: Work) -> float:
        """The largest difference from our results, with every neighbour taken. Raises if it is too large."""
        work, found = replace(work, fanout=(-1,) * len(work.fanout)), {}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "outputs.npz")
            for name in dict.fromkeys(["ours", *(name for name in names if CONTENDERS[name].checked)]):
                self._open(name, work)
                self._ask(name, "outputs", name=name, path=str(path))
                with np.load(path) as arrays:
                    found[name] = list(arrays.values())
        differences = {name: difference(arrays, found["ours"]) for name, arrays in found.items()}
        for name, gap in differences.items():
            if not gap <= TOLERANCE:
                raise RuntimeError(f"{name} differs from ours by {gap:.2g} on {work}")
        return max(differences.values())

    def race(self, names: Sequence[str], work: Work, by_mean: bool = False) -> Turns:
        """The median seconds of a run in each contender's turns, after a turn to warm up."""
        turns: Turns = {name: [] for name in names}
        for name in names:
            self._open(name, work)
            self._ask(name, "time", name=name, seconds=self.seconds / 2)
        for _ in range(self.rounds):
            for name in _still_racing(turns):
                with _busy_process() if CONTENDERS[name].beside_busy else nullcontext():
                    runs = self._ask(name, "time", name=name, seconds=self.seconds)
                turns[name].append(statistics.fmean(runs) if by_mean else statistics.median(runs))
        for (environment, _), name in {CONTENDERS[name].process: name for name in names}.items():
            self.versions.setdefault(environment, {}).update(self._ask(name, "versions"))
            self._ask(name, "clear")
        self.close(only_stock=True)  # few rows race them, and each holds a copy of the graph
        return turns

    def close(self, only_stock: bool = False) -> None:
        """End the processes, or only those of the peers on the stock allocator. A request starts new ones."""
        for environment, is_stock in list(self._workers):
            if is_stock or not only_stock:
                with self._workers.pop((environment, is_stock)) as worker:
                    worker.kill()

    def _open(self, name: str, work: Work) -> None:
        contender = CONTENDERS[name]
        self._ask(name, "open", name=name, module=contender.module, form=contender.form, work=asdict(work))

    def _ask(self, contender: str, method: str, **arguments: Any) -> Any:
        runner = CONTENDERS[contender]
        if runner.process not in self._workers:
            self._workers[runner.process] = subprocess.Popen(
                [environments.python(runner.environment), "-W", "ignore", "-m", "bench.speed.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                cwd=environments.ROOT,
                env=os.environ | runner.variables,
                process_group=0,  # so that the system ends a suspended worker if this process is killed
            )
        worker = self._workers[runner.process]
        assert worker.stdin and worker.stdout
        worker.send_signal(signal.SIGCONT)
        print(json.dumps([method, arguments]), file=worker.stdin, flush=True)
        if not (answer := worker.stdout.readline()):
            raise RuntimeError(f"{contender} failed in {method}; its error is above")
        worker.send_signal(signal.SIGSTOP)
        return json.loads(answer)


def difference(theirs: Sequence[Any], ours: Sequence[Any]) -> float:
    """The largest relative difference between two lists of arrays. NaN and other shapes count as infinite."""
    if [part.shape for part in theirs] != [part.shape for part in ours]:
        return np.inf
    gaps = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(theirs, ours, strict=True)]
    return float(np.nan_to_num(np.max(gaps), nan=np.inf, posinf=np.inf))


def _still_racing(turns: Turns) -> list[str]:
    peers = {
        name: min(times) for name, times in turns.items() if times and CONTENDERS[name].environment != "ours"
    }
    return [name for name in turns if name not in peers or peers[name] < _SLOWER * min(peers.values())]


@contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen(
        [sys.executable, "-uSc", "print()\nwhile True: pass"], stdout=subprocess.PIPE
    ) as busy:
        try:
            assert busy.stdout
            busy.stdout.readline()
            yield
        finally:
            busy.kill()
