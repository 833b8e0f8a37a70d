"""`demo:bank`: a small generated bank with three months of payments, and rings of fraud among them.

`ledger` holds the customers and the rows, `honest` and `rings` write those rows, and `exports` writes the
files. The bank is read from its files, as any user's tables are.
"""

from pathlib import Path

from ocgnn_scale.system import files

NAME = "demo:bank"
VERSION = 1
"""Part of the name of the cached folder. Raise it whenever the files change."""

SCHEMA, CONFIRMED, TRUTH = "bank.toml", "confirmed.csv", "truth.csv"


def is_named(name: object) -> bool:
    return isinstance(name, str) and name.lower() == NAME


def cached_folder(data_dir: str | Path | None = None) -> Path:
    """The folder of the bank's tables, each in one file. They are written on first use."""
    parent = files.cache_folder() if data_dir is None else Path(data_dir).expanduser()
    folder = parent / f"demo-bank-v{VERSION}"
    if not folder.exists():
        from ocgnn_scale.datasets.demo_bank.exports import write_whole

        try:
            with files.atomic(folder) as partial:
                write_whole(partial)
        except OSError:
            if not folder.exists():  # otherwise another process wrote the same files first
                raise
    return folder


def truth_of_edges(relation: str) -> str:
    """The name of the file that lists a relation's fraudulent rows."""
    return f"truth-{relation}s.csv"
