"""Writing files so that a crash or a full disk never leaves one half written, or a set of them mixed."""

import ctypes
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ocgnn_scale.errors import InputError
from ocgnn_scale.system import scratch

_PARTIAL = ".partial-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # Linux's
_REPLACEMENT = ".ocgnn-replacement"


@contextmanager
def atomic(path: Path, *, replace_folder: bool = False) -> Iterator[Path]:
    """Yield a temporary name near `path`, for a file or a folder; on success it becomes `path`.

    A file replaces an existing file. A folder replaces only an empty folder, unless `replace_folder` is
    given by the holder of a lock. What killed writers of `path` left behind is deleted first.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with scratch.scratch_folder(path.parent, _PARTIAL, f"-{path.name}") as folder:
            partial = folder / path.name
            yield partial
            for written in [*partial.rglob("*"), partial] if partial.is_dir() else [partial]:
                flush(written)
            if replace_folder and path.exists():
                _exchange(partial, path)
            else:
                partial.replace(path)
    except OSError as error:
        if error.filename is None or str(error.filename).startswith(str(path.absolute().parent / _PARTIAL)):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise


def _exchange(new: Path, path: Path) -> None:
    """Put the folder `new` at `path`, and the folder that was there at `new`.

    Where the system cannot do that in one step, the old one waits where `current_folder` finds it.
    """
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename is None or rename(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(path), _RENAME_EXCHANGE):
        path.rename(_set_aside(path))
        new.rename(path)
        _set_aside(path).rename(new)
    flush(path.parent)


def _set_aside(path: Path) -> Path:
    return path.parent / f".{path.name}.replaced"


def current_folder(path: Path) -> Path:
    """`path`, or the folder that was there if a writer stopped in the middle of replacing it."""
    return _set_aside(path) if not path.exists() and _set_aside(path).is_dir() else path


def restore_folder(path: Path) -> None:
    """Undo or finish such a replacement. The caller holds the lock."""
    if _set_aside(path).is_dir() and path.exists():
        shutil.rmtree(_set_aside(path))
    elif _set_aside(path).is_dir():
        _set_aside(path).rename(path)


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
            flush(written)
        if _make_links(folder, names):
            for name in names:
                (work / "links" / name).replace(folder / name)
            flush(folder)
            (work / "next").replace(work / "current")
        else:  # a crash can now leave files missing until `finish_replacement`, but never mixed or lost
            (work / "current").unlink(missing_ok=True)
            new.rename(work / "current")
            for name in names:
                (folder / name).unlink(missing_ok=True)
        flush(work)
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
    flush(folder)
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
    flush(work / "old")
    flush(work)
    return True


def _link_target(name: str) -> Path:
    return Path(_REPLACEMENT, "current", name)


def write_json(path: Path, content: object) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def is_partial(name: str, of: str) -> bool:
    """Whether `name` is what a writer of the file `of` works under."""
    return name.startswith(_PARTIAL) and name.endswith(f"-{of}")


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


def flush(*paths: Path) -> None:
    """Wait until these files, or these folders' lists of names, are on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
