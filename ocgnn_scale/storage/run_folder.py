"""A run's folder.

The results appear together, and the checkpoint is removed after that. So a folder with a checkpoint holds an
unfinished run, and one with metrics and no checkpoint holds a finished one. Files under other names are the
user's, and are never touched.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from ocgnn_scale.errors import InputError
from ocgnn_scale.storage.digest import Job, job_difference
from ocgnn_scale.storage.modelfile import CONFIG, METRICS, MODEL
from ocgnn_scale.storage.ownership import refuse_foreign
from ocgnn_scale.system import files, scratch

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
    """Hold the folder for one run, unless that run would replace something that it was not asked to."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; --out names a folder")
    with locked(folder):
        for name in (CHECKPOINT, *RESULTS):
            refuse_foreign(folder / name)
            files.remove_partials(folder / name)
        unfinished = (folder / CHECKPOINT).exists()
        present = [name for name in RESULTS if (folder / name).exists()]
        if not overwrite and not (resume and (unfinished or is_finished(folder))):
            if unfinished:
                raise InputError(
                    f"{folder}: holds an unfinished run; go on with --resume, or start again with --overwrite"
                )
            if present:
                found = "a finished run" if is_finished(folder) else f"a {present[0]}"
                raise InputError(f"{folder}: already holds {found}; choose another --out, or add --overwrite")
        yield


def finish_run(folder: Path, job: Job, write: Callable[[Path], object]) -> None:
    """Replace the results in a claimed folder by those that `write` puts into an empty one."""
    with files.atomic_set(folder) as new:
        write(new)
        files.write_json(new / METRICS, read_metrics(new) | {"job": job})
        for name in RESULTS:  # again, since training may have taken hours
            refuse_foreign(folder / name, "choose another --out; then go on with --resume")
    (folder / CHECKPOINT).unlink(missing_ok=True)


def check_finished_job(folder: Path, job: Job) -> None:
    """Raise unless the finished run in `folder` is the one that `job` asks for."""
    remedy = "choose another --out, or train again with --overwrite"
    saved = read_metrics(folder).get("job")
    if not isinstance(saved, dict):
        raise InputError(
            f"{folder}: holds a finished run of ocgnn-scale 0.1.0, which kept no record of its data, "
            f"so --resume cannot tell whether it is this run; use its results as they are, {remedy}"
        )
    if cause := job_difference(saved, job):
        raise InputError(f"{folder}: holds a finished run that was made with {cause}; {remedy}")


def read_metrics(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / METRICS).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / METRICS}: is damaged ({error}); train again with --overwrite") from None


@contextmanager
def model_folder(path: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder to save a model into. On success, that model replaces the one at `path`."""
    folder = Path(path)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; a model is saved to a folder")
    with locked(folder):
        for name in (CONFIG, MODEL):
            refuse_foreign(folder / name, "save to another folder")
        if (folder / METRICS).exists() and not overwrite:
            raise InputError(f"{folder}: holds a finished run; pass overwrite=True to replace its model")
        with files.atomic_set(folder) as new:
            yield new


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer of a folder. If it had to be made and is still empty at the end, it is removed."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with scratch.try_lock(folder) as locked:
        if not locked:
            raise InputError(f"{folder}: another run is writing there; choose another folder")
        try:
            files.finish_replacement(folder)
            yield
        finally:
            with suppress(OSError):
                for path in made:
                    path.rmdir()
