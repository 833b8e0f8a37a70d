"""What the page's template needs of each card."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.activity import Activity
from ocgnn_scale.decision.wording import Calendar, counted, figure, noun
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.graph.times import format_moment
from ocgnn_scale.report import drawings, evidence, flow
from ocgnn_scale.report.evidence import Edge, End
from ocgnn_scale.report.findings import MEMBERS, Card, Findings, Suspect

STATES = ("plain", "normal", "flagged", "earlier", "case")
"""What a node is drawn as. Each is a CSS class."""
PLAIN, NORMAL, FLAGGED, EARLIER, CASE = range(len(STATES))

_REASONS, _REASONS_IN_GROUP = 6, 3
_ROWS = 14  # of a card's table of transactions
_DETAILS = 3  # further columns in that table


def cut(value: object, length: int) -> str:
    """Text without its middle, if it is too long: ids often differ only in how they end."""
    text = str(value)
    return text if len(text) <= length else f"{text[: (length - 1) // 2]}…{text[-(length // 2) :]}"


def node_states(findings: Findings) -> NDArray[np.int8]:
    """[N] places in `STATES`."""
    known, states = findings.known, np.zeros(findings.graph.num_nodes, np.int8)
    marks = [(known.normals, NORMAL), (known.alerted, EARLIER), (known.dismissed, NORMAL)]
    for nodes, state in (*marks, (np.asarray(findings.flagged, bool), FLAGGED), (known.cases, CASE)):
        if nodes is not None:
            states[nodes] = state
    return states


class NodeCards:
    """Cards of ranked nodes."""

    def __init__(self, findings: Findings, states: NDArray[np.int8], detectors: list[str]) -> None:
        self.findings, self.states, self.detectors = findings, states, detectors
        self.graph = findings.graph.whole if isinstance(findings.graph, EdgeGraph) else findings.graph
        self.calendar = Calendar.of(*self.graph.events)

    def all(self) -> list[dict[str, Any]]:
        cards = self.findings.cards
        found: list[list[Edge]] = [[] for _ in cards]
        if self.graph.events:
            activity = Activity(self.graph, [node for card in cards for node in card.named])
            found = [self._timed(activity, card) for card in cards]
        # A group may be held together by a relation without times.
        wanted = [at for at, card in enumerate(cards) if len(card.named) > 1 and not _has_links(found[at])]
        for at, edges in zip(
            wanted, evidence.untimed(self.graph, [cards[at].named for at in wanted]), strict=True
        ):
            found[at] += edges
        views = []
        for card, edges in zip(cards, found, strict=True):
            view = self.view(card, edges, [(self.graph.node_type, node) for node in card.named])
            views.append(view | {"ring": None if view["flow"] else self._ring(card.suspects[0].node)})
        return views

    def view(self, card: Card, edges: list[Edge], inner: list[End]) -> dict[str, Any]:
        most = max((edge.weight for edge in edges), default=evidence.CONTEXT)
        drawn = [edge for edge in edges if edge.weight >= min(most, evidence.MAIN)]
        timed = [edge for edge in edges if edge.events is not None]
        rows = sorted(timed, key=lambda edge: (-edge.weight, edge.amount is None, -abs(edge.amount or 0)))[
            :_ROWS
        ]
        rows.sort(key=_moment)
        dated = [edge for edge in drawn if edge.is_alert] or drawn
        times = [_moment(edge)[0] for edge in dated if edge.events is not None and most > evidence.CONTEXT]
        return {
            "size": card.size,
            "flagged": bool(self.findings.flagged[card.suspects[0].node]),
            "members": [self.member(suspect, brief=card.size > 1) for suspect in card.suspects],
            "earlier": [self.member(Suspect(node)) for node in card.earlier[:MEMBERS]],
            "more_earlier": max(0, len(card.earlier) - MEMBERS),
            "when": self.calendar.during(min(times), max(times)) if times else "",
            "flow": flow.draw(drawn, inner, self.label, self._word),
            "rows": [self.row(edge) for edge in rows],
            "more_rows": len(timed) - len(rows),
            "only_latest": most == evidence.CONTEXT,
        }

    def member(self, suspect: Suspect, brief: bool = False) -> dict[str, Any]:
        findings, node = self.findings, suspect.node
        raising = {detector: share for detector, share in suspect.shares.items() if share > 0}
        lists = {"given as normal": findings.known.normals, "dismissed": findings.known.dismissed}
        return {
            "name": findings.graph.names(np.array([node])).tolist()[0],
            "about": "",
            "state": STATES[self.states[node]],
            "score": _finite(findings.scores[node]),
            "p_value": None if findings.p_values is None else _finite(findings.p_values[node]),
            "marks": [mark for mark, nodes in lists.items() if nodes is not None and node in nodes],
            "reasons": suspect.reasons[: _REASONS_IN_GROUP if brief else _REASONS],
            "shares": [
                (self.detectors.index(detector), detector, share / sum(raising.values()))
                for detector, share in raising.items()
            ],
        }

    def row(self, edge: Edge) -> dict[str, Any]:
        assert edge.events is not None
        events, place, amount = edge.events, edge.place, edge.events.amount
        details = []
        for column in [one for one in events.columns if amount is None or one.name != amount.name][:_DETAILS]:
            if not math.isfinite(value := float(column.values[place])):
                continue
            if column.kind == "number":
                details.append(f"{column.name} {figure(value)}")
            elif column.kind == "date":
                details.append(f"{column.name} {format_moment(value)}")
            elif value < len(column.categories):
                details.append(column.categories[int(value)])
        return {
            "time": self.calendar.moment(events.times[place]),
            "ends": [self.label(end) for end in (edge.source, edge.target)],
            "amount": "" if edge.amount is None else _exact(edge.amount),
            "name": noun(edge.name, 1, "edge"),
            "id": "" if events.ids is None else events.ids[place].as_py() or "",
            "details": details,
            "state": STATES[PLAIN],
            "is_aside": edge.weight < evidence.MAIN,
        }

    def label(self, end: End) -> flow.Label:
        (kind, node), graph = end, self.graph
        name = str(graph.types[kind].names(np.array([node]))[0])
        if kind == graph.node_type:
            return flow.Label(cut(name, 12), name, self.style(node))
        degree = evidence.partner_degree(graph, end)
        shared = f", {counted(degree, graph.node_type)}" * (degree > 1)
        return flow.Label(cut(name, 12), f"{kind} {name}", "other", cut(kind, 14) + cut(shared, 20))

    def style(self, node: int) -> str:
        return STATES[self.states[node]]

    def _word(self, kind: str) -> str:
        return cut(kind, 10) if self.graph.is_typed else "other"

    def _timed(self, activity: Activity, card: Card) -> list[Edge]:
        return evidence.of_nodes(activity, [one.node for one in card.suspects], card.earlier[:MEMBERS])

    def _ring(self, node: int) -> dict[str, Any]:
        graph, scores = self.graph, self.findings.scores
        ring, around = drawings.ring(graph, node, scores), graph.neighbors(node)
        names, states = graph.names(np.array(ring.nodes, np.int64)).tolist(), self.states[ring.nodes]
        return {
            "state": STATES[self.states[node]],
            "degree": len(around),
            "flagged": int(np.count_nonzero(self.findings.flagged[around])),
            "neighbors": [
                (name, point, STATES[state], _finite(score))
                for name, point, state, score in zip(
                    names, ring.points, states, scores[ring.nodes], strict=True
                )
            ],
            "links": ring.links,
            "relations": [
                (relation.title, count)
                for relation in graph.incoming(graph.node_type)
                if (count := len(relation.neighbors(node)))
            ],
        }


class EdgeCards(NodeCards):
    """Cards of ranked edges: the alerted ones, and what the ends of the first did just before."""

    def __init__(self, findings: Findings, states: NDArray[np.int8], detectors: list[str]) -> None:
        super().__init__(findings, states, detectors)
        assert isinstance(findings.graph, EdgeGraph)
        self.ranked = findings.graph

    def all(self) -> list[dict[str, Any]]:
        cards = self.findings.cards
        firsts = [self._edge(card.suspects[0].node) for card in cards]
        ends = [end for edge in firsts for end in (edge.source, edge.target)]
        activities = {
            kind: Activity(self.graph.with_entity(kind), [node for other, node in ends if other == kind])
            for kind in {kind for kind, _ in ends}
        }
        views = []
        for card, first in zip(cards, firsts, strict=True):
            edges = [self._edge(position) for position in card.named]
            named = {(edge.name, edge.place) for edge in edges}
            inner = [end for edge in edges[:1] for end in (edge.source, edge.target)]
            edges += [
                one for one in evidence.before_edge(activities, first) if (one.name, one.place) not in named
            ]
            views.append(self.view(card, edges, inner) | {"ring": None})
        return views

    def member(self, suspect: Suspect, brief: bool = False) -> dict[str, Any]:
        row = self.row(self._edge(suspect.node))
        source, target = (cut(end.title, 60) for end in row["ends"])
        amount = f", {row['amount']}" * bool(row["amount"])
        return super().member(suspect, brief) | {"about": f"From {source} to {target}{amount}, {row['time']}"}

    def row(self, edge: Edge) -> dict[str, Any]:
        row = super().row(edge)
        if edge.events is None or edge.events.key != self.ranked.key:
            return row
        position = self.ranked.positions(np.array([edge.place]))
        return row | {"id": self.ranked.names(position)[0], "state": STATES[self.states[position[0]]]}

    def style(self, node: int) -> str:
        return STATES[PLAIN]

    def _edge(self, position: int) -> Edge:
        edge = evidence.timed_edge(self.ranked.ranked, int(self.ranked.places(position)), evidence.LINK)
        return edge._replace(is_alert=bool(self.states[position] == FLAGGED))


def _has_links(edges: Sequence[Edge]) -> bool:
    return any(edge.weight == evidence.LINK for edge in edges)


def _moment(edge: Edge) -> tuple[float, int]:
    assert edge.events is not None
    return float(edge.events.times[edge.place]), edge.place


def _finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def _exact(amount: float) -> str:
    """As in a statement of account."""
    return (
        f"{amount:,.2f}".replace("-", "−")
        if 0.1 <= abs(amount) < 1e15 and abs(amount - round(amount, 2)) < 1e-6 * abs(amount)
        else f"{amount:,.6g}"
    )
