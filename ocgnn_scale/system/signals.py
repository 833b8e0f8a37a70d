"""What Ctrl-C, SIGTERM and SIGHUP do: they end a command promptly, and it leaves no temporary file behind."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from ocgnn_scale.errors import Interrupted
from ocgnn_scale.system import scratch

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 5.0  # for the main thread to unwind, before the process is ended without it


@contextmanager
def exit_on_signal() -> Iterator[None]:
    """Turn a signal into an exception, and whatever then comes out into exit status 128 plus its number.

    Libraries rename that exception (DuckDB raises `RuntimeError`), swallow it, or stay in native code where
    Python cannot raise it. So the signal is recorded, and a thread ends a process that does not stop.
    """
    received: list[int] = []
    finished = threading.Event()

    def interrupt(signum: int, _: object) -> None:
        received.append(signum)
        if len(received) == 1:  # a second signal must not interrupt the clean-up
            raise Interrupted("stopped by a signal", signum)

    def watch() -> None:
        while signums := os.read(reader, 1):
            if signal.getsignal(signums[0]) is interrupt and not finished.wait(_GRACE_SECONDS):
                exit_now(128 + signums[0])

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    previous = signal.set_wakeup_fd(writer)  # the C handler writes each signal's number there at once
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        with _handled_by(interrupt):
            yield
    finally:
        finished.set()
        signal.set_wakeup_fd(previous)
        os.close(writer)
        watcher.join()
        os.close(reader)
        if received:
            scratch.remove_all()  # the signal may have come in the middle of a removal
            raise SystemExit(128 + received[0])


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect signals in the list that is yielded, for work that must save before it stops."""
    received: list[int] = []
    with _handled_by(lambda signum, _: received.append(signum)):
        yield received


def exit_now(status: int) -> NoReturn:
    """End the process from any thread. Whatever was being written is safe, as it is under `kill -9`."""
    scratch.remove_all()
    if os.isatty(2):
        os.write(2, b"\x1b[?25h")  # a progress bar hides the cursor
    os._exit(status)


@contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Only the main thread can handle signals. Under `nohup`, SIGHUP stays ignored."""
    kinds = set(_SIGNALS if threading.current_thread() is threading.main_thread() else ())
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        kinds.discard(signal.SIGHUP)
    previous = {kind: signal.signal(kind, handler) for kind in kinds}
    try:
        yield
    finally:
        for kind, restored in previous.items():
            signal.signal(kind, restored)
