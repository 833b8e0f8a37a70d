"""Downloads that resume, and archives that unpack only where they should. Nothing here ever prompts."""

import os
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from ssl import SSLError
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from ocgnn_scale import progress
from ocgnn_scale.datasets import archives
from ocgnn_scale.datasets.damage import DamagedError
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import files

_BLOCK = 1 << 20
_SILENCE = 30  # seconds without a byte after which a connection counts as lost
_ATTEMPTS = 3  # in a row that get no further


def download(url: str, path: Path) -> None:
    """Fetch `url` to `path`, going on from where an earlier attempt stopped. The caller holds a lock.

    `OCGNN_MIRROR` replaces all of the address but the file's name.
    """
    if mirror := os.environ.get("OCGNN_MIRROR"):
        url = f"{mirror.rstrip('/')}/{url.rpartition('/')[2]}"
    part = path.with_name(f"{path.name}.part")
    furthest, failures = _size(part), 0
    while True:
        try:
            _fetch_rest(url, part)
            part.replace(path)
            return
        except InputError:
            raise
        except (URLError, HTTPException, ConnectionError, TimeoutError, SSLError, ValueError) as error:
            failures = 0 if _size(part) > furthest else failures + 1
            furthest = max(furthest, _size(part))
            if failures == _ATTEMPTS or not furthest:
                raise InputError(
                    f"cannot download {url} ({getattr(error, 'reason', error)}); "
                    f"try again, or fetch it another way and put it at {path}"
                ) from None


def unpack(archive: Path, folder: Path, remedy: str) -> None:
    """Make `folder` from the one folder in a zip archive, whole or not at all. The caller holds a lock."""
    with files.atomic(folder) as target, progress.bar(f"Unpacking {archive.name}", None):
        archives.unzip(archive, target, archive, remedy)
        entries = list(target.iterdir())
        if not entries:
            raise DamagedError(f"{archive}: holds no files; {remedy}")
        for inner in filter(Path.is_dir, entries):
            inner = inner.rename(target / ".unpacked")  # it may hold a folder of its own name
            for entry in list(inner.iterdir()):
                entry.rename(target / entry.name)
            inner.rmdir()


def _fetch_rest(url: str, part: Path) -> None:
    have = _size(part)
    try:
        response = urlopen(
            Request(url, headers={"Range": f"bytes={have}-"} if have else {}), timeout=_SILENCE
        )
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # the part is not of this file
            part.unlink(missing_ok=True)
        error.close()
        raise
    with response:
        resumed = response.status == HTTPStatus.PARTIAL_CONTENT
        coming = int(response.headers.get("Content-Length", 0))
        files.require_space(part, coming)
        with (
            part.open("ab" if resumed else "wb") as file,
            progress.bar(f"Downloading {part.stem}", coming or None) as advance,
        ):
            while block := response.read(_BLOCK):
                coming -= file.write(block)
                advance(len(block))
    if coming > 0:
        raise ConnectionError("the connection closed early")


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0
