"""Text files, read in whole lines, and users' text in messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from ocgnn_scale.datasets.tables.parts import Part
from ocgnn_scale.errors import InputError
from ocgnn_scale.system.limits import MAX_LINE_BYTES

_NAME_IT = "name its encoding with --text-encoding, such as cp1252 or utf-16, or save it in UTF-8"


@contextmanager
def open_text(part: Part, encoding: str | None) -> Iterator[Iterator[str]]:
    """The text in pieces of a megabyte or so, each of whole lines. Every kind of line end is a newline."""
    try:
        file = part.path.open(encoding=encoding or "utf-8")
    except LookupError:
        raise InputError(f"there is no text encoding {shown(encoding)}; {_NAME_IT}") from None
    with file:
        yield _pieces(file, part.label, encoding or "UTF-8")


def _pieces(file: TextIO, label: str, encoding: str) -> Iterator[str]:
    try:
        text = file.read(1 << 20).removeprefix("\ufeff")
        if "\0" in text[:4096]:
            raise InputError(f"{label}: has NUL bytes, so it is not {encoding} text; {_NAME_IT}")
        while text:
            rest = file.readline(MAX_LINE_BYTES)
            if len(rest) == MAX_LINE_BYTES:
                raise InputError(
                    f"{label}: has a line of over {MAX_LINE_BYTES:,} bytes; give a table, one row a line"
                )
            yield text + rest
            text = file.read(1 << 20)
    except UnicodeError:
        raise InputError(f"{label}: is not {encoding} text; {_NAME_IT}") from None


def shown(value: object) -> str:
    """A user's value as it stands in a message: quoted, short, and on one line."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:59]}…")
