"""Telling the files that ocgnn-scale wrote from other programs' files, which it never replaces."""

import re
from pathlib import Path

from ocgnn_scale.errors import InputError

_HEAD_BYTES = 1 << 20

# What the start of one of our files matches, by its ending.
_SIGNATURES = {
    ".safetensors": rb'(?s)^.{8}\{"__metadata__":\{"ocgnn-scale"',
    ".json": rb'"written_by": "ocgnn-scale |"resumed_from_step": ',
    ".html": rb'name="generator" content="ocgnn-scale"|\nscores\.csv ranks every node\.</p>',
    ".csv": rb"^(node|edge),([^\n]*,)?score,([^\n]*,)?flagged\b",
    ".npy": rb"(?s)^\x93NUMPY.{4}\{'descr': '<f4', 'fortran_order': False, 'shape': \(\d+, \d+\)",
}


def refuse_foreign(path: Path, remedy: str = "choose another --out") -> None:
    """Raise unless `path` is free, is an empty file, or holds results or a model of ours."""
    if path.exists() and not (path.is_file() and _is_ours(path)):
        raise InputError(
            f"{path}: was not written by ocgnn-scale, so it is not replaced; move it away, or {remedy}"
        )


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    ending = path.suffix.lower()
    if not head:
        return True
    if ending == ".parquet":
        return _is_our_parquet(path)
    if ending == ".npy" and path.with_name("store.json").exists():  # a store's features, not embeddings
        return False
    return ending in _SIGNATURES and re.search(_SIGNATURES[ending], head) is not None


def _is_our_parquet(path: Path) -> bool:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        names = parquet.read_schema(path).names
    except pa.ArrowException:
        return False
    is_scores = names[:1] in (["node"], ["edge"]) and {"score", "flagged"} <= set(names)
    return is_scores or names == ["node", "embedding"]
