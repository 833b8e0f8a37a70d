"""The truth, and what training is told. The truth only ever takes away what could not have been known."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.backtesting.outcome import Periods
from ocgnn_scale.datasets.lists import DATED_LISTS, former_ids, locate_lists
from ocgnn_scale.datasets.protocol import Nodes, Protocol, choose_protocol, default_label_use
from ocgnn_scale.datasets.tables import node_list, truth
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.sets import union
from ocgnn_scale.graph.times import parse_moment
from ocgnn_scale.settings import Settings

Times = NDArray[np.float64]


def went_bad(source: Any, whole: Graph, in_steps: bool, text_encoding: str | None) -> tuple[Times, list[str]]:
    """[N] the time at which each went bad, or infinity, and notes. An edge goes bad at its own time."""
    is_path = isinstance(source, str | os.PathLike)
    is_table, origin = is_path or hasattr(source, "columns"), str(source) if is_path else "truth"
    ids: Any
    if isinstance(whole, EdgeGraph):
        if source is None and whole.y is not None and whole.class_names is None:
            return np.where(whole.y == 1, whole.times(np.arange(whole.num_nodes)), np.inf), []
        if source is None:
            raise InputError("the edges have no labels of 0 and 1; list the bad ones with --truth")
        ids = truth.read_bad_edges(source, whole, text_encoding) if is_table else list(source)
    elif is_table:
        ids, times = truth.read_truth(source, whole, in_steps, text_encoding)
    elif hasattr(source, "items"):  # a mapping or a Series
        ids = [name for name, _ in source.items()]
        times = np.array(
            [parse_moment(time, in_steps, f"the time of {name!r}") for name, time in source.items()]
        )
    else:
        raise InputError("--truth is needed, with the time at which each id went bad: a table, or a dict")

    located, notes = locate_lists(whole, {"truth": ids}, {"truth": origin})
    positions, began = located["truth"], np.full(whole.num_nodes, np.inf)
    if isinstance(whole, EdgeGraph):
        began[positions] = whole.times(positions)
    else:
        np.minimum.at(began, positions, times[whole.locate(ids, strict=False) >= 0])
    return began, list(notes)


@dataclass(frozen=True)
class Told:
    """The arguments that say what is known. Each list is as `OCGNN.fit` takes it, or is a file."""

    lists: Mapping[str, Any]
    label_use: str | None
    normal_class: int | str | None
    label_column: int | None
    hide_labels: bool
    text_encoding: str | None

    def protocol(
        self, whole: Graph, past: Graph, places: Nodes, began: Times, periods: Periods, settings: Settings
    ) -> tuple[Protocol, Nodes]:
        """What was known of `past`, whose nodes are at `places` in `whole`, when the first period began.

        With it come the positions in `whole` of all that had a verdict by then, also outside the window.
        """
        is_later = (began >= periods.start) & np.isfinite(began)
        lists, notes = self._located(whole, periods)
        if (early := is_later[lists.get("anomalies", places[:0])]).any():
            lists["anomalies"] = lists["anomalies"][~early]
            notes.append(
                f"{early.sum():,} of the confirmed cases went bad only from {periods.moment(periods.start)} "
                "on, so training is not told of them."
            )
        is_later = is_later[places]
        if not isinstance(past, EdgeGraph) and whole.y is not None:
            past = replace(past, y=whole.y[places], class_names=whole.class_names)
            if not self.hide_labels and (changed := is_later & (self._labels(past) >= 0)).any():
                past = self._with_harmless(past, changed)
                notes.append(
                    f"Labels have no dates. The {changed.sum():,} labelled nodes that went bad later count "
                    "as they would have before, and the other labels are taken as known."
                )
        protocol = choose_protocol(
            past,
            **_moved(lists, whole, past, places),
            label_use=self.label_use or default_label_use(past, settings),
            normal_class=self.normal_class,
            label_column=self.label_column,
            reveal_labels=not self.hide_labels,
            seed=settings.seed,
        )
        learned = places[union(protocol.roles.anomalies, protocol.roles.dismissed)]
        judged = union(learned, *(lists[name] for name in DATED_LISTS if name in lists))
        # The replay is the test, so no nodes are scored out of fold.
        return Protocol(protocol.rule, protocol.roles, notes=tuple(notes)), judged

    def _located(self, whole: Graph, periods: Periods) -> tuple[dict[str, Any], list[str]]:
        """The lists as positions in `whole`, without those that were not judged yet."""
        files = {name: one for name, one in self.lists.items() if isinstance(one, str | os.PathLike)}
        read = node_list.read_lists(files, whole, self.text_encoding)
        lists, notes = locate_lists(replace(whole, until=periods.start), {**self.lists, **read}, files)
        return lists, list(notes)

    def _labels(self, graph: Graph) -> NDArray[np.int32]:
        assert graph.y is not None
        return graph.y.reshape(graph.num_nodes, -1)[:, self.label_column or 0]

    def _with_harmless(self, past: Graph, nodes: NDArray[np.bool_]) -> Graph:
        """Where others are labelled normal, so are `nodes`: leaving them unlabelled would single them out."""
        assert past.y is not None
        normals = choose_protocol(
            past, label_use="train", normal_class=self.normal_class, label_column=self.label_column
        ).roles.normals
        y = past.y.copy()
        y[nodes] = -1 if normals is None else y[normals[0]]
        return replace(past, y=y)


def _moved(lists: Mapping[str, Any], whole: Graph, past: Graph, places: Nodes) -> dict[str, Any]:
    """Lists of positions in `whole` as `choose_protocol` takes them for `past`."""
    in_past, dates = np.full(whole.num_nodes, -1), lists.get("dates", {})
    in_past[places] = np.arange(len(places))
    moved: dict[str, Any] = {
        name: in_past[nodes][in_past[nodes] >= 0]
        for name, nodes in lists.items()
        if name not in ("dates", "departed")
    }
    moved["dates"] = {int(in_past[node]): date for node, date in dates.items() if in_past[node] >= 0}
    is_case = {node: name == "anomalies" for name in DATED_LISTS for node in lists.get(name, ())}
    if gone := [node for node in is_case if node in dates and in_past[node] < 0]:
        former = former_ids(past, whole.names(np.array(gone)))
        moved["departed"] = [(name, dates[gone[at]], is_case[gone[at]]) for at, name in former.items()]
    return moved
