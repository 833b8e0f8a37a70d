"""The files that make up one table: a list of paths, a folder, a pattern or an archive gives several."""

import glob
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from ocgnn_scale.datasets import archives
from ocgnn_scale.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

_ARCHIVE_SUFFIXES = (".zip", ".tar", *archives.DECOMPRESSORS)
# What Spark, Hadoop, macOS and Excel leave beside the data, and what publishers put there.
_NOT_DATA = re.compile(r"[._].*|~\$.*|(readme|licen[cs]e|citation)\b.*", re.IGNORECASE)
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Part:
    """One file, unpacked."""

    path: Path
    label: str
    """What messages call it."""
    name: str
    """Its name in lower case, without the ending of a compression."""
    sheet: str | None = None
    partition: dict[str, str | None] = field(default_factory=dict)
    """Columns that a partitioned export keeps in the names of its folders, such as `day=2024-01-31`."""

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix


def paths_of(source: str | os.PathLike[str]) -> list[Path]:
    """The files and folders that a path or a pattern stands for. The name of a file is never a pattern."""
    path = Path(source)
    found = next((one for one in (path, *path.parents) if one.exists()), None)
    if found and (found == path or not found.is_dir()):
        return [found]  # in "book.xlsx/Sheet 2" and "all.zip/edges.csv", the file
    matches = map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
    return [match for match in matches if not _NOT_DATA.fullmatch(match.name)]


def find_parts(source: str | os.PathLike[str], scratch: Path) -> Iterator[Part]:
    """The parts that `source` names. What is unpacked into `scratch` lasts until the next part is taken."""
    paths = paths_of(source)
    if not paths:
        raise InputError(f"{source}: no such file; name a table file, or a folder of its parts")
    for path in paths:
        inside = Path(source).relative_to(path).parts if path in Path(source).parents else ()
        if path.is_dir() and "**" in str(source):
            continue  # its files are matches of their own
        matched = (
            step for step in (path if path.is_dir() else path.parent).parts if step not in Path(source).parts
        )
        part = Part(path, str(path), path.name.lower(), partition=_partition(matched))
        yield from _expand(part, inside, scratch, unpacked=False)


def _expand(part: Part, inside: tuple[str, ...], scratch: Path, unpacked: bool) -> Iterator[Part]:
    """`inside` names a member of an archive or a sheet. `unpacked` is true of what came from an archive."""
    if part.path.is_dir():
        yield from _folder_parts(part, inside, scratch, unpacked)
    elif part.suffix not in _ARCHIVE_SUFFIXES:
        if inside and part.suffix not in WORKBOOK_SUFFIXES:
            raise InputError(
                f"{part.label}: is no archive, and holds no {'/'.join(inside)}; name a table file"
            )
        yield replace(part, sheet="/".join(inside) or None)
    else:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            contents = _unpack(part, Path(folder, "contents"), unpacked)
            yield from _expand(contents, inside, scratch, unpacked or contents.path.is_dir())


def _unpack(part: Part, target: Path, nested: bool) -> Part:
    name = part.name.removesuffix(part.suffix) + ".tar" * (part.suffix == ".tgz")
    is_archive = part.suffix in (".zip", ".tar")
    if (is_archive and nested) or Path(name).suffix in (".zip", *archives.DECOMPRESSORS):
        raise InputError(f"{part.label}: is an archive inside another; unpack the outer one first")
    if part.suffix == ".zip":
        archives.unzip(part.path, target, part.label)
    elif part.suffix == ".tar":
        archives.untar(part.path, target, part.label)
    else:
        archives.decompress(part.path, part.suffix, target, part.label)
    return replace(part, path=target, name=name)


def _folder_parts(folder: Part, inside: tuple[str, ...], scratch: Path, unpacked: bool) -> Iterator[Part]:
    names = [path.relative_to(folder.path) for path in sorted(folder.path.rglob("*")) if path.is_file()]
    names = [name for name in names if not any(map(_NOT_DATA.fullmatch, name.parts))]
    chosen = [name for name in names if name.parts[: len(inside)] == inside or name.match("/".join(inside))]
    if not inside and any(name.name.startswith("meta.") for name in names):  # as KONECT packs a graph
        chosen = [name for name in names if name.name.startswith("out.")] or names
    if not chosen:
        wanted = "/".join(inside) or "files"
        others = f", only {', '.join(map(str, names[:8]))}" if names else ""
        raise InputError(f"{folder.label}: holds no {wanted}{others}; name a table file")
    for name in chosen:
        partition = folder.partition | _partition(name.parent.parts)
        part = Part(folder.path / name, f"{folder.label}/{name}", name.name.lower(), partition=partition)
        yield from _expand(part, (), scratch, unpacked)


def _partition(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (unquote(folder).partition("=") for folder in folders if "=" in folder)
    return {column: None if cell == _NO_PARTITION else cell for column, _, cell in pairs}
