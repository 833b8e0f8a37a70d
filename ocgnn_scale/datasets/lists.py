"""Lists of known nodes. They outlive the export that they were made for, so some of their ids may be gone."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.moments import as_of, extent
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.nodes import as_numpy
from ocgnn_scale.graph.times import format_moment, parse_moment

DATED_LISTS = ("dismissed", "anomalies")
"""The lists that may be a mapping from ids to dates. A node in both has the date of the last."""


def locate_lists(
    graph: Graph, lists: Mapping[str, Any], origins: Mapping[str, object] | None = None
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The positions in each list that is not None, and sentences on the ids that are left out.

    A list of which more than half is missing was made for another graph, or is spelled in another way, and
    is refused. `origins` names the lists' files for the messages.

    Where lists are dated, "dates" maps positions to moments, as `choose_protocol` takes them. A node dated at
    or after the graph's `until` was not known by then, and is left out of its list. One that has only edges
    from before the window is in no list either, but among the "departed".
    """
    located: dict[str, Any] = {}
    notes, dated, departed = [], {}, {}
    for name, nodes in lists.items():
        if nodes is None:
            continue
        origin = (origins or {}).get(name, name)
        try:
            ids, dates = _split(graph, name, list(nodes) if isinstance(nodes, Iterator) else nodes)
            positions = graph.locate(ids, strict=False)
            dates = np.full(len(positions), np.nan) if dates is None else dates
            late = dates >= (np.inf if graph.until is None else graph.until)
            missing = (positions < 0) & ~late
            if len(sought := np.flatnonzero(missing & ~np.isnan(dates))):
                former = former_ids(graph, _as_array(ids)[sought])
                departed[name] = {former[at]: dates[sought[at]] for at in former}
                missing[sought[list(former)]] = False
            if 2 * missing.sum() > (~late).sum():
                _refuse(graph, _as_array(ids)[missing], may_have_dates=name in DATED_LISTS)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        located[name], dated[name] = positions[(positions >= 0) & ~late], (positions, dates, late)
        if missing.any():
            notes.append(
                f"{origin}: skipped {missing.sum():,} of {len(positions):,} ids "
                f"that the graph does not have, such as {_as_array(ids)[missing][:1].tolist()[0]!r}."
            )
        if late.any():
            assert graph.until is not None
            notes.append(
                f"{origin}: left out {late.sum():,} of {len(positions):,} ids that are dated at or after "
                f"{format_moment(graph.until, graph.in_steps)}, and so were not known yet."
            )
        if isinstance(nodes, Mapping) and not has_times(graph):
            notes.append(f"{origin}: its dates are not used, since the graph has no times.")
    if dates_by_node := _merged([dated[name] for name in DATED_LISTS if name in dated]):
        located["dates"] = dates_by_node
    gone = {node: (date, name) for name in DATED_LISTS for node, date in departed.get(name, {}).items()}
    if gone:
        located["departed"] = [(node, date, name == "anomalies") for node, (date, name) in gone.items()]
    return located, tuple(notes)


def has_times(graph: Graph) -> bool:
    if isinstance(graph, EdgeGraph) or len(graph.events):
        return True
    return any(part.node_times is not None for part in graph.types.values())


def _split(graph: Graph, name: str, nodes: Any) -> tuple[Any, NDArray[np.float64] | None]:
    """The ids of a list, and their moments if it has any. An id without a date has NaN."""
    if not isinstance(nodes, Mapping):
        return nodes, None
    if name not in DATED_LISTS:
        raise InputError("only confirmed cases and dismissed alerts take dates; give the ids alone")
    if not has_times(graph):
        return list(nodes), None
    moments = [
        np.nan
        if date is None or date != date
        else parse_moment(date, graph.in_steps, f"the date of {node!r}")
        for node, date in nodes.items()  # NaN and NaT differ from themselves
    ]
    return list(nodes), np.array(moments, np.float64)


def former_ids(graph: Graph, ids: NDArray[Any]) -> dict[int, str]:
    """Those of `ids` that the graph would have without its window, by their places, as it spells them."""
    if graph.records is None or (span := extent(graph)) is None:
        return {}
    whole = 2 * ((graph.until or span[1]) - span[0]) + 1
    history = as_of(graph, graph.until, whole, graph.encoding, same_nodes=True)
    positions = history.locate(ids, strict=False)
    found = np.flatnonzero(positions >= 0)
    return dict(zip(found.tolist(), history.names(positions[found]).tolist(), strict=True))


def _refuse(graph: Graph, missing: NDArray[Any], may_have_dates: bool) -> None:
    """Say that these ids have left the window, or else what the graph's ids look like."""
    if may_have_dates and 2 * len(former := former_ids(graph, missing)) > len(missing):
        raise InputError(
            f"{len(former):,} of its nodes, such as {next(iter(former.values()))!r}, have edges only from "
            "before the window; give each one's date in a second column, or lengthen --window"
        )
    graph.locate(missing)


def _merged(lists: list[tuple[NDArray[Any], ...]]) -> dict[int, float]:
    """A node has the date of the last list that knew of it in time, or else the late date of any."""
    merged: dict[int, float] = {}
    for is_late in (True, False):
        for positions, dates, late in lists:
            chosen = (late == is_late) & (positions >= 0)
            merged |= zip(positions[chosen].tolist(), dates[chosen].tolist(), strict=True)
    return {node: date for node, date in merged.items() if not np.isnan(date)}


def _as_array(ids: Any) -> NDArray[Any]:
    return as_numpy(ids, "the nodes").reshape(-1)
