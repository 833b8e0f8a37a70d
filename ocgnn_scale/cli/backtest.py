"""`ocgnn-scale backtest`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ocgnn_scale import progress
from ocgnn_scale.cli.flags import JsonFlag, expand_flags
from ocgnn_scale.cli.known import Known
from ocgnn_scale.cli.source import Source
from ocgnn_scale.errors import InputError
from ocgnn_scale.settings import Settings

_FROM = Option("--from", metavar="TIME", help="Train on what came before this, and replay the rest.")
_TOP = Option(metavar="K", help="The alerts in each period. Repeat it to compare budgets in one replay.")
_TRUTH = Option(help="A table of ids, with the time at which each went bad. demo:bank brings its own.")
_EVERY = Option(
    metavar="DURATION", help="The length of a period, such as 12h or 7d. [default: 1d, or 1 step]"
)
_OUT = Option(help="The folder for the alerts and the page. [default: a new one under runs/]")


@expand_flags
def backtest(
    source: Source,
    known: Known,
    settings: Settings,
    from_: Annotated[str, _FROM],
    top: Annotated[list[int], _TOP],
    truth: Annotated[Path | None, _TRUTH] = None,
    every: Annotated[str | None, _EVERY] = None,
    baselines: Annotated[bool, Option(help="Whether to replay the baselines of evaluate too.")] = True,
    out: Annotated[Path | None, _OUT] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the back-test in the folder.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train on the past, replay the alerts of each later period, and count what they would have caught.

    It takes the flags of train.
    """
    from ocgnn_scale.backtesting import files, replay
    from ocgnn_scale.estimator import OCGNN

    folder = out or files.default_folder(source.name)
    files.check_folder(folder, overwrite)
    if truth is None:
        truth, known = _of_demo(source, known, settings)
    elif truth.resolve() == (folder / files.ALERTS).resolve():
        raise InputError(f"{truth}: is one of the inputs; choose another --out")
    graph = replace(source, window=None).load(settings.directed, entity=settings.entity)
    for note in graph.notes:
        progress.say(note)
    found = replay.backtest(
        graph,
        OCGNN(**settings.values()),
        from_=from_,
        top=top,
        truth=truth,
        every=every,
        baselines=baselines,
        **vars(known),
        label_column=source.label_number,
        text_encoding=source.text_encoding,
    )
    found.save(folder, Path(source.name).name)
    wrote = f"Wrote {folder / files.ALERTS} and {folder / files.PAGE}"
    print(json.dumps(found.summary() | {"out": str(folder)}) if as_json else f"{found}\n\n{wrote}")


def _of_demo(source: Source, known: Known, settings: Settings) -> tuple[Path | None, Known]:
    """The demo bank's own truth, and its confirmed cases unless the flags say what is known."""
    from ocgnn_scale.datasets import demo_bank

    if not demo_bank.is_named(source.dataset):
        return None, known
    folder = demo_bank.cached_folder(source.data_dir)
    if settings.entity not in (None, "customer"):
        truth = folder / demo_bank.truth_of_edges(settings.entity)
        return (truth if truth.exists() else None), known
    learns = known == Known() and (settings.recipe, settings.objective) == ("default", "one-class")
    return folder / demo_bank.TRUTH, Known(anomalies=folder / demo_bank.CONFIRMED) if learns else known
