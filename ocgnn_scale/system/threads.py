"""A few threads for NumPy, zlib and Arrow calls, all of which release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from ocgnn_scale.system.memory import cores

_MAX_THREADS = 4  # each holds a chunk and its temporaries, and one thread feeds them all


def in_threads[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], threads: int | None = None
) -> Iterator[Result]:
    """`map(work, jobs)`, in order, working only a few jobs ahead so that memory stays bounded."""
    threads = threads or min(cores(), _MAX_THREADS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
