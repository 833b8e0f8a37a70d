"""`ocgnn-scale train`."""

import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from ocgnn_scale import progress
from ocgnn_scale.cli.flags import JsonFlag, expand_flags
from ocgnn_scale.cli.known import Known
from ocgnn_scale.cli.source import Source
from ocgnn_scale.errors import InputError, Interrupted, TrainingError
from ocgnn_scale.settings import Settings

if TYPE_CHECKING:
    from ocgnn_scale.graph import Graph
    from ocgnn_scale.ranks import Ranks


@expand_flags
def train(
    source: Source,
    known: Known,
    settings: Settings,
    out: Annotated[Path | None, Option(help="The run's folder. [default: a new one under runs/]")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint, if there is one.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run that is in the folder.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a model, and score every node, or every edge."""
    from ocgnn_scale.ranks import join_ranks
    from ocgnn_scale.storage.run_folder import CHECKPOINT, claimed, default_folder, read_metrics

    with join_ranks(settings.device) as ranks, ExitStack() as cleanup:

        def claim() -> tuple[Path, bool]:
            last = out or default_folder(source.name, reuse=True)
            goes_on = resume or (ranks.restarted and (last / CHECKPOINT).exists())
            folder = last if out or goes_on or overwrite else default_folder(source.name, reuse=False)
            cleanup.enter_context(claimed(folder, goes_on, overwrite))
            return folder, goes_on

        folder, goes_on = ranks.on_rank_zero(claim)
        _run(source, known, settings, folder, ranks, resume=goes_on, overwrite=overwrite)
        if ranks.rank == 0:
            metrics = read_metrics(folder)
            print(json.dumps(metrics | {"out": str(folder)}) if as_json else _summary(metrics, folder))


def _run(
    source: Source,
    known: Known,
    settings: Settings,
    folder: Path,
    ranks: "Ranks",
    *,
    resume: bool,
    overwrite: bool,
) -> None:
    from ocgnn_scale.cli.results import write_results
    from ocgnn_scale.edge_fitting import EdgeTraining, for_edges
    from ocgnn_scale.fitting import Stopwatch, fit
    from ocgnn_scale.graph.edge_graph import EdgeGraph
    from ocgnn_scale.storage.checkpoint import as_checkpointed, is_format_1
    from ocgnn_scale.storage.digest import run_digest
    from ocgnn_scale.storage.run_folder import CHECKPOINT, check_finished_job, finish_run, is_finished

    clock = Stopwatch()
    with clock.phase("load"):
        is_old = resume and ranks.on_rank_zero(lambda: is_format_1(folder / CHECKPOINT))
        encoding = source.format_1_encoding() if is_old else None
        graph = source.load_shared(ranks, settings.directed, encoding, settings.entity, typed=not is_old)
        graph = graph.entity_alone() if is_old else graph  # release 0.1.0 read every graph as a plain one
        graph = as_checkpointed(graph, folder / CHECKPOINT, ranks) if resume else graph
        graph = ranked(graph, settings, source)
        known = replace(known, label_use="evaluate") if is_old else known  # which is all that 0.1.0 did
        protocol = known.protocol(graph, source, settings)
        protocol = for_edges(graph, protocol) if isinstance(graph, EdgeGraph) else protocol
    job = settings.values(runtime=False) | {"data": ranks.on_rank_zero(lambda: run_digest(graph, protocol))}
    if resume and not overwrite and ranks.on_rank_zero(lambda: is_finished(folder)):
        ranks.on_rank_zero(lambda: check_finished_job(folder, job))
        progress.say(f"The run in {folder} is already finished, so nothing is trained")
        return
    if not resume:  # only now, so that a mistake in the data costs no checkpoint
        ranks.on_rank_zero(lambda: (folder / CHECKPOINT).unlink(missing_ok=True))

    checkpoint = folder / CHECKPOINT
    direction = "directed" if graph.directed else "undirected"
    mode = "inductive: evaluation nodes are hidden" if settings.inductive else "transductive"
    progress.say(f"{source.name}: {graph.describe()}")
    how = [] if isinstance(graph, EdgeGraph) else [f"Edges are {direction}, and training is {mode}"]
    for line in (*graph.notes, *how, *protocol.describe()):
        progress.say(line)
    try:
        if isinstance(graph, EdgeGraph):
            found = EdgeTraining(settings, graph, protocol, ranks, checkpoint).run(clock=clock)
        else:
            found = fit(settings, graph, protocol, ranks=ranks, checkpoint_path=checkpoint, clock=clock)
    except Interrupted as stop:
        if (folder / CHECKPOINT).exists():
            progress.say(f"Training {stop} in {folder}; go on with --resume")
        raise Exit(128 + stop.signum) from None
    except TrainingError:
        if ranks.rank == 0:  # there is nothing in it worth resuming
            (folder / CHECKPOINT).unlink(missing_ok=True)
        raise
    title = Path(source.name).name
    ranks.on_rank_zero(
        lambda: finish_run(folder, job, lambda new: write_results(new, title, found, protocol, clock))
    )


def ranked(graph: "Graph", settings: Settings, source: Source) -> "Graph":
    """The graph whose nodes are the entity, which may be the edges of a relation."""
    from ocgnn_scale.graph.edge_graph import for_entity

    try:
        return for_entity(graph, settings.entity)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None


def _summary(metrics: dict[str, Any], folder: Path) -> str:
    names = {"auroc": "AUROC", "average_precision": "average precision", "accuracy": "accuracy"}
    quality = ", ".join(
        f"{name} {metrics[key]:.3f}" for key, name in names.items() if metrics.get(key) is not None
    )
    tested = "labelled nodes, each scored out of fold" if metrics.get("out_of_fold") else "test nodes"
    kind = metrics.get("ranked", "nodes")
    if kind == "edges":
        tested = "of the latest labelled edges, by a model told only of earlier ones"
        tested = tested if metrics["out_of_fold"] else "test edges"
    lines = [
        f"Trained for {metrics['steps']:,} steps",
        *metrics["notes"],
        metrics["threshold"] is not None and f"Flagged {metrics['flagged']:,} of {metrics['nodes']:,} {kind}",
        quality and f"On {metrics['test_nodes']:,} {tested}: {quality}",
        f"Wrote {folder / 'scores.csv'} and {folder / 'report.html'}",
    ]
    return "\n".join(line for line in lines if line)
