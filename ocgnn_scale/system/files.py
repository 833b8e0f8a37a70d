"""Writing files so that a crash or a full disk never leaves one half written, or a set of them mixed."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ocgnn_scale.errors import InputError
from ocgnn_scale.system import scratch

_PARTIAL = ".partial-"
_REPLACEMENT = ".ocgnn-replacement"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name near `path`, for a file or a folder; on success it becomes `path`.

    A file replaces an existing file. A folder replaces only an empty folder. What killed writers of `path`
    left behind is deleted first.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with scratch.scratch_folder(path.parent, _PARTIAL, f"-{path.name}") as folder:
            partial = folder / path.name
            yield partial
            for written in [*partial.rglob("*"), partial] if partial.is_dir() else [partial]:
                _flush(written)
            partial.replace(path)
    except OSError as error:
        if error.filename is None or str(error.filename).startswith(str(path.absolute().parent / _PARTIAL)):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise


@contextmanager
def atomic_set(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. On success, its files replace their namesakes in `folder`, all in one moment.

    Other files in `folder` are not touched. The caller holds a lock on `folder`.

    No system call renames several files. So each name first becomes a symbolic link to its own old content,
    by way of one further link, `current`. One rename points `current` at the new files, and the links are
    then replaced by the files that they lead to. Only that one rename changes what a reader sees.
    """
    finish_replacement(folder)
    work = folder / _REPLACEMENT
    new = work / "new"
    try:
        new.mkdir(parents=True)
        yield new
        names = sorted(file.name for file in new.iterdir())
        for written in (*new.iterdir(), new):
            _flush(written)
        if _make_links(folder, names):
            for name in names:
                (work / "links" / name).replace(folder / name)
            _flush(folder)
            (work / "next").replace(work / "current")
        else:  # a crash can now leave files missing until `finish_replacement`, but never mixed or lost
            (work / "current").unlink(missing_ok=True)
            new.rename(work / "current")
            for name in names:
                (folder / name).unlink(missing_ok=True)
        _flush(work)
    except OSError as error:
        named = Path(error.filename or work)
        if named.is_relative_to(work):
            path = folder / named.name if named.parent == new else folder
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise
    finally:
        finish_replacement(folder)


def finish_replacement(folder: Path) -> None:
    """Turn what `atomic_set` left, at whatever point it stopped, into plain files. Hold the folder's lock."""
    work = folder / _REPLACEMENT
    if not work.exists():
        return
    current = work / "current"
    if current.is_dir() and not current.is_symlink():  # the file system has no links
        for file in list(current.iterdir()):
            file.replace(folder / file.name)
    for path in list(folder.iterdir()):
        if path.is_symlink() and path.readlink() == _link_target(path.name):
            if path.exists():
                (current / path.name).replace(path)
            else:
                path.unlink()
    _flush(folder)
    shutil.rmtree(work)


def _make_links(folder: Path, names: list[str]) -> bool:
    """Prepare the links of `atomic_set`. Returns False on a file system that has none, such as FAT."""
    work = folder / _REPLACEMENT
    (work / "old").mkdir()
    (work / "links").mkdir()
    try:
        for name in names:
            (work / "links" / name).symlink_to(_link_target(name))
            if (folder / name).exists():
                (work / "old" / name).hardlink_to((folder / name).resolve())
        (work / "next").symlink_to("new")
        (work / "current").symlink_to("old")
    except OSError as error:
        if error.errno in scratch.DISK_FULL:
            raise OSError(error.errno, error.strerror, str(folder)) from error
        return False
    _flush(work / "old")
    _flush(work)
    return True


def _link_target(name: str) -> Path:
    return Path(_REPLACEMENT, "current", name)


def write_json(path: Path, content: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def remove_partials(path: Path) -> None:
    """Delete what killed writers of `path` left behind."""
    scratch.remove_abandoned(path.parent, _PARTIAL, f"-{path.name}")


def require_space(path: Path, size: int, remedy: str = "choose another folder") -> None:
    """Refuse to start writing `size` bytes at `path` on a disk that cannot hold them."""
    folder = next(parent for parent in (path.absolute(), *path.absolute().parents) if parent.exists())
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{path}: needs {size / 2**20:,.0f} MiB of disk, but only {free / 2**20:,.0f} MiB are free; "
            f"free some space or {remedy}"
        )


def cache_folder() -> Path:
    """Where this user's downloads and other cached files are kept by default."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ocgnn-scale").expanduser()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
