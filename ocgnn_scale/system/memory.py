"""Large work arrays: in memory up to a budget, and in mapped temporary files beyond it."""

import math
import mmap
import os
import resource
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ocgnn_scale.errors import InputError
from ocgnn_scale.system.files import require_space
from ocgnn_scale.system.pages import Pool
from ocgnn_scale.system.scratch import naming_tmpdir

CHUNK_BYTES = 16 << 20
"""How much of an array a chunked pass handles at a time."""

_pool = Pool()


def capacity() -> int:
    """Bytes that this process may use: the machine's memory, or a lower `ulimit` or container's limit."""
    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    return min([physical(), *(cap for cap in caps if cap != resource.RLIM_INFINITY)])


def physical() -> int:
    """Bytes of real memory, file cache included: the machine's, or a container's lower limit."""
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_group_limits()])


@cache
def _group_limits(root: Path = Path("/")) -> list[int]:
    """Of this process's control group and those above it (Linux, cgroup v2), as Docker and Slurm set them."""
    limits = []
    with suppress(OSError, IndexError):
        group = Path((root / "proc/self/cgroup").read_text().split("0::/", 1)[1].splitlines()[0])
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # "max" is no limit
                limits.append(int((root / "sys/fs/cgroup" / folder / "memory.max").read_text()))
    return limits


def stays_in_memory(size: int) -> bool:
    """Whether so many mapped bytes can be read at random without going to the disk again and again."""
    return size < physical() * 3 // 4


def cores() -> int:
    """Cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def budget() -> int:
    """Bytes of work arrays kept in memory: `OCGNN_MEMORY_GIB`, else 8 GiB or a third of the capacity."""
    chosen = os.environ.get("OCGNN_MEMORY_GIB")
    try:
        return int(float(chosen) * 2**30) if chosen else min(8 << 30, capacity() // 3)
    except (ValueError, OverflowError):
        raise InputError(f"OCGNN_MEMORY_GIB is {chosen!r}; give a number of GiB, such as 8") from None


def allocate(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array of zeros. Past the budget it lives in an unnamed file under `TMPDIR`, freed with the array."""
    shape = shape if isinstance(shape, tuple) else (shape,)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 1 << 16:
        return np.zeros(shape, dtype)
    if _pool.live_bytes + size > budget() or _crowds_ulimit(size):
        with tempfile.TemporaryFile() as file:
            reserve(file, size)
            return map_file(file, shape, dtype)
    pages, zeros = _pool.take(size, reuse=capacity() == physical())  # spare regions count against a ulimit
    prefer_huge_pages(pages)
    return np.ndarray(shape, dtype, buffer=zeros)


def _crowds_ulimit(size: int) -> bool:
    """Whether a large array would take the process beyond half of a `ulimit -d`. Libraries count against
    that limit too, and the other half is needed for temporaries, which cannot go to a file."""
    limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
    if limit == resource.RLIM_INFINITY or size < CHUNK_BYTES:
        return False
    with suppress(OSError):  # only Linux has /proc
        return int(Path("/proc/self/statm").read_text().split()[5]) * mmap.PAGESIZE + size > limit // 2
    return False


def reserve(file: IO[bytes], size: int) -> None:
    """Give a temporary file its blocks now: a write to a mapping on a full disk would kill the process."""
    require_space(Path(tempfile.gettempdir()), size, "point TMPDIR at a larger disk")
    with naming_tmpdir():
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # macOS has none
            os.posix_fallocate(file.fileno(), 0, size)


def map_file(file: IO[bytes], shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """A writable array over a whole open file. It outlives the file object."""
    prefer_huge_pages(pages := mmap.mmap(file.fileno(), 0))
    return np.ndarray(shape, dtype, buffer=pages)


def prefer_huge_pages(pages: mmap.mmap) -> None:
    """Ask for 2 MiB pages, where the system has them. With 4 KiB pages every gathered row misses the TLB.

    A miss on a huge page reads megabytes for one row, which pays only if the file then stays in memory.
    """
    with suppress(AttributeError, OSError):
        if stays_in_memory(len(pages)):
            pages.madvise(mmap.MADV_HUGEPAGE)


def row_chunks(rows: int, row_bytes: int) -> Iterator[slice]:
    """Consecutive slices of `range(rows)`, each of about `CHUNK_BYTES`."""
    step = max(1, CHUNK_BYTES // max(1, row_bytes))
    return (slice(low, min(low + step, rows)) for low in range(0, rows, step))
