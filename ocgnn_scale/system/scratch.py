"""Temporary folders that are removed however their process ends.

A process holds a lock on each of its folders. The system releases the lock when the process dies, which is
how the next one tells a folder that was abandoned, for example by `kill -9`, from one that is in use.
"""

import errno
import fcntl
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)

_in_use: set[Path] = set()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A private folder under `TMPDIR`."""
    # The name holds the host's, because a network file system may keep each machine's locks to itself.
    prefix = f"ocgnn-{socket.gethostname()}-scratch-"
    with naming_tmpdir(), scratch_folder(Path(tempfile.gettempdir()), prefix) as folder:
        yield folder


@contextmanager
def naming_tmpdir() -> Iterator[None]:
    """If `TMPDIR` fills up, say so. A failed write names no file, and DuckDB's is not even an `OSError`."""
    try:
        yield
    except Exception as error:
        folder, named = tempfile.gettempdir(), getattr(error, "filename", None)
        for number in (*DISK_FULL, errno.EFBIG):
            if os.strerror(number) in str(error) and (named is None or str(named).startswith(folder)):
                remedy = "free some space, or point TMPDIR at a larger disk"
                raise OSError(
                    number, f"{os.strerror(number)} for temporary files; {remedy}", folder
                ) from error
        raise


@contextmanager
def scratch_folder(parent: Path, prefix: str, suffix: str = "") -> Iterator[Path]:
    """A new folder in `parent`, with a random word between `prefix` and `suffix` as its name."""
    remove_abandoned(parent, prefix, suffix)
    while True:
        folder = Path(tempfile.mkdtemp(suffix, prefix, parent.absolute()))
        _in_use.add(folder)
        try:
            with try_lock(folder) as locked:
                if locked and folder.exists():  # else another process took it for abandoned before the lock
                    yield folder
                    return
        finally:
            _remove(folder)
            _in_use.discard(folder)


def remove_abandoned(parent: Path, prefix: str, suffix: str = "") -> None:
    """Delete the scratch folders of this name that no living process holds."""
    name = re.compile(rf"{re.escape(prefix)}\w+{re.escape(suffix)}")
    with suppress(OSError):  # some folders can be written to but not listed
        for path in list(parent.iterdir()):
            if name.fullmatch(path.name):
                with suppress(OSError), try_lock(path, without_locks=False) as locked:
                    if locked:
                        _remove(path)


def remove_all() -> None:
    """Delete this process's scratch folders, for a process that is about to end without unwinding."""
    for folder in list(_in_use):
        _remove(folder)


@contextmanager
def try_lock(path: Path, *, without_locks: bool = True) -> Iterator[bool]:
    """Lock a file or a folder without waiting, and yield whether that worked.

    On a file system that has no locks, yield `without_locks`.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        descriptor = None
    if descriptor is None:
        yield False
        return
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        except OSError as error:
            locked = without_locks and not isinstance(error, BlockingIOError)
        yield locked
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
