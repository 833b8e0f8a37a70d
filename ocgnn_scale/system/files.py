"""Writing files so that a crash or a full disk never leaves one half written."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ocgnn_scale.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, for a file or a folder; on success it becomes `path`.

    A file replaces an existing file. A folder replaces only an empty folder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        for written in [*partial.rglob("*"), partial] if partial.is_dir() else [partial]:
            _flush(written)
        partial.replace(path)
    except OSError as error:
        if error.filename is None or str(error.filename).startswith(str(partial)):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise
    finally:
        _remove(partial)


def write_json(path: Path, content: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def remove_partials(path: Path) -> None:
    """Delete what killed writers of `path` left behind. The caller holds the lock on `path`."""
    for partial in path.parent.glob(".partial-*"):
        if partial.name.split("-", 2)[-1] == path.name:
            _remove(partial)


def require_space(path: Path, size: int) -> None:
    """Refuse to start writing `size` bytes at `path` on a disk that cannot hold them."""
    folder = next(parent for parent in (path.absolute(), *path.absolute().parents) if parent.exists())
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{path}: needs {size / 2**20:,.0f} MiB of disk, but only {free / 2**20:,.0f} MiB are free; "
            "free some space or choose another folder"
        )


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
