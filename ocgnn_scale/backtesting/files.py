"""A back-test's folder. Files under other names are the user's, and are never touched."""

import re
from itertools import count
from pathlib import Path

from ocgnn_scale.backtesting.outcome import Backtest
from ocgnn_scale.backtesting.page import write_page
from ocgnn_scale.errors import InputError
from ocgnn_scale.report.results import write_scores
from ocgnn_scale.storage.ownership import refuse_foreign
from ocgnn_scale.storage.run_folder import locked
from ocgnn_scale.system import files

ALERTS, SUMMARY, PAGE = NAMES = "alerts.csv", "backtest.json", "backtest.html"


def default_folder(data_name: str) -> Path:
    """The first free one of `runs/NAME-backtest`, `runs/NAME-backtest-2` and so on."""
    name = re.sub(r"[^\w-]+", "-", f"{Path(data_name).name.split('.')[0]}-backtest").strip("-")
    folders = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse to replace anything but an earlier back-test, and that only if asked."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; --out names a folder")
    for name in NAMES:
        refuse_foreign(folder / name)
        if (folder / name).exists() and not overwrite:
            raise InputError(f"{folder}: already holds {name}; choose another --out, or add --overwrite")


def write_files(found: Backtest, folder: Path, title: str) -> None:
    check_folder(folder, overwrite=True)
    with locked(folder), files.atomic_set(folder) as new:
        write_scores(new / ALERTS, found.graph, found.columns, found.alerted, sort=False)
        files.write_json(new / SUMMARY, {"written_by": "ocgnn-scale backtest"} | found.summary())
        write_page(new / PAGE, found, title)
