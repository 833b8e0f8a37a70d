"""Time and peak memory of a whole process, seen from outside through Linux's /proc."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.environments import ROOT

COMMAND = (sys.executable, "-m", "ocgnn_scale")

_POLL = 0.02  # seconds


@dataclass
class Usage:
    """Peaks are in bytes. All but `resident` are sampled, so they can miss a spike of a moment."""

    seconds: float = 0
    output: str = ""
    resident: int = 0
    """All pages in memory, those of a mapped store included."""
    private: int = 0
    """Resident, and backed by no file."""
    disk: int = 0
    """How far the free space under TMPDIR fell, which counts files that have no name."""


def watch(
    *command: object,
    env: Mapping[str, str] | None = None,
    cwd: Path = ROOT,
    setup: Callable[[], None] | None = None,
) -> Usage:
    """Run a command to its end. `setup` runs in the new process first, to set its limits."""
    usage, ended, free, began = Usage(), threading.Event(), _free_space(), time.perf_counter()

    def poll(folder: Path) -> None:
        with suppress(OSError, KeyError):  # it has just ended
            while not ended.wait(_POLL):
                status = _sizes((folder / "status").read_text())
                usage.resident = max(usage.resident, status["VmHWM"])
                usage.private = max(usage.private, status["RssAnon"] + status["RssShmem"])
                usage.disk = max(usage.disk, free - _free_space())

    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        preexec_fn=setup,
    ) as process:
        poller = threading.Thread(target=poll, args=[Path("/proc", str(process.pid))])
        poller.start()
        usage.output, errors = process.communicate()
    usage.seconds = time.perf_counter() - began
    ended.set()
    poller.join()
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} ended with status {process.returncode}:\n{errors}")
    return usage


def _sizes(text: str) -> dict[str, int]:
    return {name: 1024 * int(size) for name, size in re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}


def _free_space() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free
