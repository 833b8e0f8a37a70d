"""Training on the past, and replaying the periods after it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ocgnn_scale import progress
from ocgnn_scale.backtesting import scenes
from ocgnn_scale.backtesting.desks import RandomDesk, RankingDesk
from ocgnn_scale.backtesting.knowledge import Times, Told, went_bad
from ocgnn_scale.backtesting.outcome import MODEL, RANDOM, Backtest, Outcome, Periods, count_new
from ocgnn_scale.datasets import as_graph, as_of
from ocgnn_scale.datasets.moments import extent
from ocgnn_scale.decision.groups import group_periods
from ocgnn_scale.decision.heads import Columns
from ocgnn_scale.engine import Nodes
from ocgnn_scale.errors import InputError
from ocgnn_scale.estimator import OCGNN
from ocgnn_scale.evaluation.baselines import classifiers
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph, for_entity
from ocgnn_scale.graph.times import DAY, Duration, Moment, format_moment, parse_duration, parse_moment
from ocgnn_scale.settings import COUNT, checked

MAX_PERIODS, MAX_BUDGETS = 5_000, 20


def backtest(
    graph: Any,
    detector: OCGNN | None = None,
    *,
    from_: Moment,
    top: int | Iterable[int],
    truth: Any = None,
    every: Duration | None = None,
    until: Moment | None = None,
    baselines: bool = True,
    normals: Any = None,
    anomalies: Any = None,
    dismissed: Any = None,
    label_use: str | None = None,
    normal_class: int | str | None = None,
    label_column: int | None = None,
    hide_labels: bool = False,
    text_encoding: str | None = None,
) -> Backtest:
    """Fit a copy of `detector` on what came before `from_`, and then alert `top` in each later period.

    A period lasts `every`, by default a day or a step, and is scored with only what was known by its end. No
    one is alerted twice, and the confirmed cases and dismissed alerts are not alerted at all. Several budgets
    in `top` share one replay.

    `truth` is a file, a data frame or a dict of ids, each with the time at which it went bad. Where edges are
    ranked, it needs only ids, and defaults to their labels. `normals`, `anomalies` and `dismissed` are as for
    `OCGNN.fit`, or are files.
    """
    detector, tops = replace(OCGNN() if detector is None else detector), _budgets(top)
    if detector.objective != "one-class":
        raise InputError(f"a back-test ranks anomalies, and so is not for the {detector.objective} objective")
    if detector.inductive:
        raise InputError("a back-test hides the later periods from training already; leave out --inductive")
    entity = detector.values()["entity"]
    graph = as_graph(graph, directed=detector.directed, entity=entity)
    if extent(graph) is None:
        raise InputError("a back-test needs times, and the graph has none; give its edges a column of dates")
    graph = as_of(graph, until, entity=entity)
    entity = entity or (graph.encoding or {}).get("ranked")
    periods, whole = _periods(graph, from_, every), for_entity(graph, entity)
    began, notes = went_bad(truth, whole, graph.in_steps, text_encoding)
    if not count_new(began, periods):
        raise InputError(
            f"nothing in the truth went bad from {periods.moment(periods.start)} to "
            f"{periods.moment(periods.ends[-1])}, so there is nothing to catch; check --from and its times"
        )

    past = for_entity(as_of(graph, periods.start, detector.window, entity=entity), entity)
    places = scenes.places_in(whole, past)
    lists = {"normals": normals, "anomalies": anomalies, "dismissed": dismissed}
    told = Told(lists, label_use, normal_class, label_column, hide_labels, text_encoding)
    protocol, judged = told.protocol(whole, past, places, began, periods, detector)
    progress.say(f"Before {periods.moment(periods.start)}: {past.describe()}")
    detector.fit(past, protocol=protocol)

    allowed = np.ones(whole.num_nodes, bool)
    allowed[judged] = False
    if isinstance(whole, EdgeGraph) and isinstance(past, EdgeGraph):
        replayed = scenes.of_edges(whole, past, detector, periods, baselines)
    else:
        replayed = scenes.of_nodes(whole, past, detector, periods, baselines)
    desks = _spend(replayed, len(periods.ends), tops, allowed, np.isfinite(began))

    notes = [_span(periods), *detector.protocol_.describe(), *notes]
    if baselines and protocol.roles.known.size and "XGB-Graph" not in classifiers():
        notes.append("XGB-Graph is left out, because xgboost is not installed.")
    new = np.sort(began[began >= periods.start])
    return Backtest(
        tuple(Outcome.of(*key, sum(desk.counts), desk.hits(), began, periods) for key, desk in desks.items()),
        whole,
        *_alerts([desks[MODEL, top] for top in tops], whole, began, periods),
        periods,
        new.searchsorted(periods.ends).tolist(),
        tuple(notes),
        detector,
    )


def _budgets(top: Any) -> list[int]:
    tops = list(top) if isinstance(top, Iterable) and not isinstance(top, str) else [top]
    if not 1 <= len(tops) <= MAX_BUDGETS:
        raise InputError(f"top has {len(tops)} budgets; give 1 to {MAX_BUDGETS}")
    return list(dict.fromkeys(int(checked("top", one, COUNT)) for one in tops))


def _periods(graph: Graph, from_: Moment, every: Duration | None) -> Periods:
    """They go on until the last edge is in one."""
    in_steps, (first, last) = graph.in_steps, extent(graph) or (0, 0)
    start = parse_moment(from_, in_steps, "--from")
    length = (1 if in_steps else DAY) if every is None else parse_duration(every, in_steps, "--every")
    if not first < start <= last:
        raise InputError(
            f"--from is {format_moment(start, in_steps)}, but the data reaches from "
            f"{format_moment(first, in_steps)} to {format_moment(last, in_steps)}; "
            "choose a time between those, with the past to train on before it"
        )
    count = math.floor((last - start) / length) + 1
    if count > MAX_PERIODS:
        raise InputError(
            f"there are {count:,} periods, and the limit is {MAX_PERIODS:,}; lengthen --every or give --until"
        )
    ends = start + length * np.arange(1.0, count + 1)
    if graph.until is not None:
        ends = np.minimum(ends, graph.until)
    return Periods(start, length, ends, in_steps)


def _spend(
    replayed: Iterator[scenes.Scene], count: int, tops: list[int], allowed: Any, listed: Any
) -> dict[tuple[str, int], Any]:
    """A desk for each method and budget, after it has been through every period."""
    desks: dict[tuple[str, int], RankingDesk] = {}
    chance = {(RANDOM, top): RandomDesk(top, allowed, listed) for top in tops}
    with progress.bar("Replaying", count) as advance:
        for _ in range(count):
            with progress.hidden():
                nodes, scores = next(replayed)
            desks = desks or {
                (name, top): RankingDesk(top, allowed, listed) for name in scores for top in tops
            }
            for (method, _), desk in desks.items():
                desk.review(nodes, scores[method])
            for random in chance.values():
                random.review(nodes)
            advance(1)
    return {**desks, **chance}


def _alerts(desks: list[RankingDesk], whole: Graph, began: Times, periods: Periods) -> tuple[Nodes, Columns]:
    """The positions of the model's alerts, and their columns in alerts.csv."""
    each = [
        (desk.top, end, alerts)
        for desk in desks
        for end, alerts in zip(periods.ends, desk.alerts, strict=True)
    ]
    counts = [len(alerts.nodes) for _, _, alerts in each]
    nodes, ends = (
        np.concatenate([desk.alerted for desk in desks]),
        np.repeat([end for _, end, _ in each], counts),
    )
    return nodes, {
        "score": np.concatenate([alerts.scores for _, _, alerts in each]),
        "flagged": np.ones(len(nodes), bool),
        "top": np.repeat([top for top, _, _ in each], counts),
        "alerted": ends if periods.in_steps else np.ceil(ends).astype("datetime64[s]"),
        "rank": np.concatenate([np.arange(1, count + 1) for count in counts]),
        "hit": began[nodes] < ends,
        "group": np.concatenate([group_periods(whole, *zip(*desk.alerts, strict=True)) for desk in desks]),
    }


def _span(periods: Periods) -> str:
    count, end = len(periods.ends), periods.moment(periods.ends[-1])
    return (
        f"Trained on what came before {periods.moment(periods.start)}, and replayed {count:,} "
        f"period{'s' * (count > 1)} of {periods.length(periods.every)} up to {end}."
    )
