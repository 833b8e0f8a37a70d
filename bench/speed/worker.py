"""A contender's process. It reads one JSON request a line, and answers each with a line."""

import ctypes
import gc
import json
import os
import sys
import time
from importlib import import_module
from typing import Any

import numpy as np

from bench.speed.work import Task, Work

LIBRARIES = ("torch", "numba", "torch_geometric", "pyg_lib", "torch_sparse", "torch_scatter", "dgl")


class Worker:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}

    def open(self, name: str, module: str, form: str, work: dict[str, Any]) -> None:
        self.tasks[name] = import_module(f"bench.speed.contenders.{module}").task(Work(**work), form)

    def outputs(self, name: str, path: str) -> None:
        np.savez(path, *(tensor.detach().numpy() for tensor in self.tasks[name].outputs()))

    def time(self, name: str, seconds: float) -> list[float]:
        """Seconds of each run, for as many as begin within `seconds`, and at least one."""
        run, marks = self.tasks[name].run, [time.perf_counter()]
        while len(marks) == 1 or marks[-1] - marks[0] < seconds:
            run()
            marks.append(time.perf_counter())
        return list(np.diff(marks))

    def clear(self) -> None:
        self.tasks.clear()
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # an allocator that keeps its memory would hold every row's peak

    def versions(self) -> dict[str, str]:
        return {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}


def main() -> None:
    answers, worker = os.fdopen(os.dup(1), "w"), Worker()
    os.dup2(2, 1)  # what a library prints must not pass for an answer
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(**arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
