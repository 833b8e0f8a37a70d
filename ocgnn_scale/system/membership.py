"""How the processes that torchrun started find each other, and notice that one of them is gone.

All of it goes through torchrun's key-value store, which outlives the workers. Their restart counts cannot
tell one attempt from the next, because each machine's agent keeps its own count.
"""

import hashlib
import math
import os
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache

from torch.distributed import PrefixStore, Store, TCPStore  # type: ignore[attr-defined]

from ocgnn_scale.errors import InputError, RankError
from ocgnn_scale.system.signals import exit_now

_BEAT_SECONDS = 1.0
_POLL_SECONDS = 0.05
_STORE_TIMEOUT = timedelta(seconds=20)


def rank_timeout() -> float:
    """Seconds without a heartbeat after which a rank counts as dead: `OCGNN_RANK_TIMEOUT`, else 180."""
    chosen = os.environ.get("OCGNN_RANK_TIMEOUT") or "180"
    with suppress(ValueError):
        if 0 < float(chosen) < math.inf:
            return float(chosen)
    raise InputError(f"OCGNN_RANK_TIMEOUT is {chosen!r}; give a number of seconds, such as 600")


@cache
def connection() -> Store:
    """A connection of our own to the store. torch's is blocked whenever a process group waits for a key."""
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return PrefixStore("ocgnn-scale", TCPStore(address, port, timeout=_STORE_TIMEOUT))


class Membership:
    """One process's view of who else is in the job."""

    def __init__(self, store: Store, rank: int, size: int) -> None:
        self._store, self._rank, self._size = store, rank, size
        self._members: list[bytes] = []  # a random name for the process that holds each rank
        self._last_beats, self._silent_ticks = [0] * size, [0] * size
        self._failure: str | None = None
        self.is_restart = store.add(f"starts/{rank}", 1) > 1
        """Whether an earlier process held this rank."""

    def meet(self, seconds: float) -> str:
        """Wait until all ranks agree on who is here, and return a name that no other attempt has had.

        The store may still list processes that have died. Those never confirm a list that holds this one.
        """
        self._store.set(f"confirmed/{self._rank}", "")
        self._store.set(f"heartbeat/{self._rank}", "0")
        self._store.set(f"member/{self._rank}", uuid.uuid4().hex)
        keys = [f"member/{rank}" for rank in range(self._size)]
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if self._store.check(keys):
                self._members = self._read("member")
                attempt = hashlib.sha256(b"".join(self._members)).hexdigest()
                self._store.set(f"confirmed/{self._rank}", attempt)
                if set(self._read("confirmed")) == {attempt.encode()}:
                    return attempt
            time.sleep(_POLL_SECONDS)
        raise RankError(
            f"not all {self._size} ranks joined within {seconds:.0f} s; see the other machines' logs"
        )

    @contextmanager
    def watching(self, seconds: float) -> Iterator[None]:
        """End this process if another rank is restarted, or shows no sign of life for `seconds`.

        Threads do this, so a rank may be busy, or wait for a busy one, for any length of time. A collective
        cannot be interrupted, and NCCL's may never return, so ending the process is the only way out.
        """
        stop = threading.Event()
        threads = [
            threading.Thread(target=self._exchange_heartbeats, args=(stop,), daemon=True),
            threading.Thread(target=self._end_on_failure, args=(stop, seconds), daemon=True),
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join(_STORE_TIMEOUT.total_seconds())

    def _exchange_heartbeats(self, stop: threading.Event) -> None:
        try:
            while not stop.wait(_BEAT_SECONDS):
                self._store.add(f"heartbeat/{self._rank}", 1)
                for rank, (member, beats) in enumerate(
                    zip(self._read("member"), map(int, self._read("heartbeat")), strict=True)
                ):
                    if member != self._members[rank]:
                        self._failure = f"rank {rank} was restarted, so this one stops too"
                    if beats != self._last_beats[rank]:
                        self._last_beats[rank], self._silent_ticks[rank] = beats, 0
        except RuntimeError:
            self._failure = "lost contact with torchrun on the first machine"

    def _end_on_failure(self, stop: threading.Event, seconds: float) -> None:
        """A thread of its own, since a request to a machine that lost power may never return.

        It counts its own ticks and reads no clock, so a job that is suspended as a whole goes on afterwards.
        """
        while not stop.wait(_BEAT_SECONDS):
            for rank in range(self._size):
                self._silent_ticks[rank] += 1
            silent = [
                rank for rank, ticks in enumerate(self._silent_ticks) if ticks * _BEAT_SECONDS > seconds
            ]
            if silent:
                who = "torchrun on the first machine" if self._rank in silent else f"rank {silent[0]}"
                self._failure = f"{who} has not answered for {seconds:g} s (OCGNN_RANK_TIMEOUT)"
            if self._failure:
                _end(f"error on rank {self._rank}: {self._failure}")

    def _read(self, name: str) -> list[bytes]:
        keys = [f"{name}/{rank}" for rank in range(self._size)]
        return list(self._store.multi_get(keys))


def print_once(line: str, error: str | None) -> None:
    """Print `line` to stderr, unless another rank has printed the same `error`, or for None any error.

    The others wait until it is printed, because torchrun ends all workers as soon as one exits.
    """
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    printed = False
    with suppress(RuntimeError):  # the store is gone
        store = PrefixStore(f"errors/{attempt}", connection())
        if error is None and store.add("count", 1) > 1:
            store.wait(["printed"])
            return
        store.add("count", 1)
        key = hashlib.sha256(str(error).encode()).hexdigest()
        if store.add(key, 1) > 1:
            store.wait([f"printed/{key}"])
            return
        print(line, file=sys.stderr, flush=True)
        printed = True
        store.set("printed", "")
        store.set(f"printed/{key}", "")
    if not printed:
        print(line, file=sys.stderr, flush=True)


def _end(line: str) -> None:
    report = threading.Thread(target=print_once, args=(line, None), daemon=True)
    report.start()
    report.join(2 * _BEAT_SECONDS)
    if report.is_alive():  # the store does not answer
        print(line, file=sys.stderr, flush=True)
    exit_now(1)
