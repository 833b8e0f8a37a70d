"""`ocgnn-scale score` and `embed`: a saved model on any graph."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ocgnn_scale import progress
from ocgnn_scale.cli.flags import JsonFlag, expand_flags
from ocgnn_scale.cli.known import Known
from ocgnn_scale.cli.source import Source
from ocgnn_scale.errors import InputError

if TYPE_CHECKING:
    from ocgnn_scale.engine import Nodes
    from ocgnn_scale.estimator import OCGNN
    from ocgnn_scale.graph import Graph
    from ocgnn_scale.ranks import Ranks


_SINCE = Option(
    metavar="TIME", help="Of edges, write those from then on. The earlier ones are their history."
)
_EXCLUDE = Option(
    help="Never flag these: a list of ids, earlier results, or a folder or pattern of those. May be repeated."
)
_ANOMALIES = Option(help="A file of confirmed cases. They are not flagged, and the report marks them.")
_DISMISSED = Option(help="A file of alerts that were found harmless, likewise.")
_REPORT = Option(metavar="FILE.html", help="Also write a page with a card for each group of alerts.")


@dataclass(frozen=True)
class Model:
    """A saved model, where to run it, and on which nodes."""

    run: Annotated[Path, Argument(metavar="DIR", help="The folder that train wrote.")]
    nodes: Annotated[Path | None, Option(help="A file of the nodes wanted, one id a line.")] = None
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto"
    backend: Annotated[str, Option(help="Whose kernels run, as for train.")] = "auto"

    @contextmanager
    def opened(
        self, source: Source, out: Path | None = None
    ) -> Iterator[tuple["OCGNN", "Graph", Any, "Ranks"]]:
        """Yield the detector, the graph, the positions of `nodes` or None, and the ranks."""
        from ocgnn_scale.datasets.tables import read_nodes
        from ocgnn_scale.estimator import OCGNN
        from ocgnn_scale.ranks import join_ranks
        from ocgnn_scale.storage.ownership import refuse_foreign

        if out and (source.reads(out) or (self.nodes and out.resolve() == self.nodes.resolve())):
            raise InputError(f"{out}: is one of the inputs; choose another --out")
        if out:
            refuse_foreign(out)
        detector = OCGNN.load(self.run, device=self.device, backend=self.backend)
        model = detector.model_
        with join_ranks(self.device) as ranks:
            graph = source.load_shared(
                ranks, detector.directed, detector.encoding_ or {}, model.entity, model.is_typed
            )
            for note in graph.notes:
                progress.say(note)
            try:
                graph = model.conform(graph, progress.say)
            except InputError as error:
                raise InputError(f"{source.name}: {error}") from None
            yield (
                detector,
                graph,
                None
                if self.nodes is None
                else read_nodes(self.nodes, graph, source.text_encoding, any_labels=True),
                ranks,
            )


@expand_flags
def score(
    model: Model,
    source: Source,
    out: Annotated[Path, Option(help="A .csv or .parquet file.")],
    false_alarm_rate: Annotated[float | None, Option(help="In place of the model's own.")] = None,
    since: Annotated[str | None, _SINCE] = None,
    top: Annotated[int | None, Option(help="Flag exactly this many, the highest.")] = None,
    exclude: Annotated[list[Path] | None, _EXCLUDE] = None,
    anomalies: Annotated[Path | None, _ANOMALIES] = None,
    dismissed: Annotated[Path | None, _DISMISSED] = None,
    report: Annotated[Path | None, _REPORT] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a graph with a saved model. The graph may be new to it."""
    from ocgnn_scale.decision.budget import checked_top
    from ocgnn_scale.graph.edge_graph import EdgeGraph
    from ocgnn_scale.graph.sets import union
    from ocgnn_scale.report.results import SCORE_SUFFIXES, check_output, write_scores

    check_output(out, SCORE_SUFFIXES)
    if report:
        check_output(report, (".html",))
    if any(path and path.resolve() == out.resolve() for path in (anomalies, dismissed)):
        raise InputError(f"{out}: is one of the inputs; choose another --out")
    checked_top(top, false_alarm_rate)
    with model.opened(source, out) as (detector, graph, nodes, ranks):
        ids = None if nodes is None else graph.names(nodes)
        excluded = _excluded(exclude, graph, source, out)
        verdicts = _verdicts(Known(anomalies=anomalies, dismissed=dismissed), graph, source)
        if not anomalies and (report or (top and not exclude)):
            _mention_cases(model.run)
        named = {name: graph.names(positions) for name, positions in verdicts.items()}
        columns = detector.score_table(
            graph,
            ids,
            false_alarm_rate=false_alarm_rate,
            top=top,
            exclude=graph.names(excluded),
            anomalies=named.get("anomalies"),
            dismissed=named.get("dismissed"),
            since=since,
            report=report,
            ranks=ranks,
        )
        excluded = union(excluded, *verdicts.values())
        if ranks.rank == 0:
            kind, nodes = (
                ("edges", graph.chosen(ids, since)) if isinstance(graph, EdgeGraph) else ("nodes", nodes)
            )
            write_scores(out, graph, columns, nodes)
            result = {
                kind: (count := len(columns["score"])),
                "flagged": (flagged := int(columns["flagged"].sum())),
                "groups": int(columns["group"].max(initial=0)) if "group" in columns else 0,
                "excluded": len(excluded),
                "out": str(out),
                "report": report and str(report),
                "drift": {"moved": detector.drift_.moved} | asdict(detector.drift_),
            }
            left_out = f", leaving out {len(excluded):,}" * bool(len(excluded))
            summary = f"Flagged {flagged:,} of {count:,} {kind}{left_out}, and wrote {out}"
            print(json.dumps(result) if as_json else summary + f" and {report}" * bool(report))


def _excluded(paths: list[Path] | None, graph: "Graph", source: Source, out: Path) -> "Nodes":
    """The positions of those under --exclude that are in the graph."""
    from ocgnn_scale.engine.split import no_nodes

    if not paths:
        return no_nodes()
    from ocgnn_scale.datasets.tables import earlier_alerts

    return earlier_alerts.in_files(paths, graph, source.text_encoding, out)


def _verdicts(known: Known, graph: "Graph", source: Source) -> dict[str, "Nodes"]:
    """The positions of the confirmed cases and of the dismissed alerts, for each file that is given."""
    lists, notes = known.lists(graph, source)
    for note in notes:
        progress.say(note)
    return {name: lists[name] for name in ("anomalies", "dismissed") if name in lists}


def _mention_cases(run: Path) -> None:
    """A model keeps no ids of its confirmed cases, and it scores them high, so they would fill the budget."""
    from ocgnn_scale.storage.run_folder import is_finished, read_metrics

    if is_finished(run) and (cases := read_metrics(run).get("known", {}).get("anomalies")):
        progress.say(
            f"The model was trained on {cases:,} confirmed cases, and keeps no list of them. Give "
            "their file with --anomalies, so that they take up no alerts and are marked in a report."
        )


@expand_flags
def embed(
    model: Model, source: Source, out: Annotated[Path, Option(help="A .npy or .parquet file.")]
) -> None:
    """Write the embedding of every node."""
    from ocgnn_scale.report.results import EMBEDDING_SUFFIXES, check_output, write_embeddings

    check_output(out, EMBEDDING_SUFFIXES)
    with model.opened(source, out) as (detector, graph, nodes, ranks):
        embeddings = detector.embed(graph, None if nodes is None else graph.names(nodes), ranks=ranks)
        if ranks.rank == 0:
            write_embeddings(out, graph, embeddings, nodes)
            print(f"Wrote {len(embeddings):,} embeddings of width {embeddings.shape[1]} to {out}")
