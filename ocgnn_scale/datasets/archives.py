"""Zip and tar archives and compressed files, unpacked by their libraries within one limit on size."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ocgnn_scale.datasets.damage import reading
from ocgnn_scale.errors import InputError
from ocgnn_scale.system import files, memory
from ocgnn_scale.system.limits import MAX_UNPACK_RATIO, UNPACK_ALLOWANCE

REMEDY = "download or compress it again"

_BLOCK = 1 << 20


def _open_zstd(file: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(file, "zstd")


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}
"""The ending of a compressed file's name, and what opens it."""


def check_size(label: object, packed: int, unpacked: int) -> None:
    """Refuse a small file that would fill the disk or the memory. Sizes are in bytes."""
    if unpacked > max(UNPACK_ALLOWANCE, MAX_UNPACK_RATIO * packed):
        raise InputError(
            f"{label}: unpacks to over {MAX_UNPACK_RATIO} times its size and over {UNPACK_ALLOWANCE >> 20} "
            "MiB, which is the limit; if you trust it, unpack it yourself"
        )


def check_loadable(label: object, unpacked: int) -> None:
    """The limit of formats that are loaded whole. Their arrays of zeros compress past any fixed ratio."""
    if unpacked > memory.capacity() // 2:
        raise InputError(
            f"{label}: unpacks to more than half of the memory, which is the limit; "
            "convert it to .npz, which streams"
        )


def zip_size(path: Path, label: object, remedy: str = REMEDY) -> int:
    """The checked size of a zip archive's contents. `zipfile` never reads more than an archive declares."""
    with reading(str(label), remedy), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_size(label, path.stat().st_size, size)
    return size


def unzip(path: Path, folder: Path, label: object, remedy: str = REMEDY) -> None:
    """`zipfile` writes only plain files, and only inside `folder`, whatever their names say."""
    files.require_space(folder, zip_size(path, label, remedy))
    folder.mkdir(exist_ok=True)
    with reading(str(label), remedy), zipfile.ZipFile(path) as archive:
        archive.extractall(folder)


def untar(path: Path, folder: Path, label: object) -> None:
    """Unpack the plain files of an uncompressed tar archive."""
    folder.mkdir()
    with reading(str(label), REMEDY), tarfile.open(path, "r:") as archive:
        members = [member for member in archive if member.isfile()]
        size = sum(member.size for member in members)  # a sparse member may be larger than the archive
        check_size(label, path.stat().st_size, size)
        files.require_space(folder, size)
        archive.extractall(folder, members, filter="data")


def decompress(path: Path, suffix: str, target: Path, label: object) -> None:
    """Write the contents of a compressed file to `target`."""

    def blocks() -> Iterator[bytes]:
        with (
            reading(str(label), REMEDY),
            path.open("rb") as packed,
            DECOMPRESSORS[suffix](packed) as contents,
        ):
            unpacked = 0
            while block := contents.read(_BLOCK):
                check_size(label, packed.tell(), unpacked := unpacked + len(block))
                yield block

    with target.open("wb") as sink:
        sink.writelines(blocks())
