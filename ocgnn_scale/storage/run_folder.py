"""A run's folder.

`metrics.json` is written last, and the checkpoint is removed after it. So a folder with a checkpoint holds
an unfinished run, and one with metrics and no checkpoint holds a finished one.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ocgnn_scale.errors import InputError
from ocgnn_scale.storage.modelfile import CONFIG, METRICS, MODEL
from ocgnn_scale.system import files

CHECKPOINT, SCORES, REPORT = "checkpoint.safetensors", "scores.csv", "report.html"
RESULTS = (METRICS, CONFIG, MODEL, SCORES, REPORT)


def default_folder(data_name: str, reuse: bool) -> Path:
    """The first free one of `runs/NAME`, `runs/NAME-2` and so on. With `reuse`, the last one taken."""
    name = re.sub(r"[^\w-]+", "-", Path(data_name).name.split(".")[0]).strip("-") or "run"
    previous = Path("runs", name)
    for number in count(1):
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        if not any((folder / file).exists() for file in (CHECKPOINT, *RESULTS)):
            break
        previous = folder
    return previous if reuse else folder


def is_finished(folder: Path) -> bool:
    return (folder / METRICS).exists() and not (folder / CHECKPOINT).exists()


@contextmanager
def claimed(folder: Path, resume: bool, overwrite: bool) -> Iterator[None]:
    """Hold the folder for one run, unless that would lose something. An empty folder is removed after."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; --out names a folder")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _lock(descriptor, folder)
        _make_way(folder, resume, overwrite)
        yield
    finally:
        os.close(descriptor)
        with suppress(OSError):
            for path in made:
                path.rmdir()


def _lock(descriptor: int, folder: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"{folder}: another run is writing there; choose another --out") from None
    except OSError:
        pass  # some network file systems have no locks


def _make_way(folder: Path, resume: bool, overwrite: bool) -> None:
    """Old results stay until there are new ones, so a run that fails loses nothing."""
    unfinished, present = (
        (folder / CHECKPOINT).exists(),
        [name for name in RESULTS if (folder / name).exists()],
    )
    if not overwrite and not (resume and (unfinished or is_finished(folder))):
        if unfinished:
            raise InputError(
                f"{folder}: holds an unfinished run; go on with --resume, or start again with --overwrite"
            )
        if present:
            found = "a finished run" if is_finished(folder) else f"a {present[0]}"
            raise InputError(f"{folder}: already holds {found}; choose another --out, or add --overwrite")
    if not resume:
        (folder / CHECKPOINT).unlink(missing_ok=True)
    for name in (CHECKPOINT, *RESULTS):
        files.remove_partials(folder / name)
