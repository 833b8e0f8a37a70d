"""`ocgnn-scale demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ocgnn_scale.errors import InputError


def demo(folder: Annotated[Path, Argument(metavar="DIR", help="A new folder.")]) -> None:
    """Write the files of demo:bank: two months of history, 31 daily exports, verdicts and the truth."""
    from ocgnn_scale.datasets.demo_bank.exports import write_by_day
    from ocgnn_scale.system.files import atomic

    if not folder.name or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise InputError(f"{folder}: exists already; name a new folder for the demo bank's files")
    with atomic(folder) as partial:
        write_by_day(partial)
    print(f"Wrote the demo bank to {folder}: March and April in history/, and each day of May in days/")
