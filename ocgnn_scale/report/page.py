"""report.html: one file with no scripts, whose size does not grow with the graph."""

import math
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.decision.groups import MOST_GROUPED
from ocgnn_scale.decision.wording import edge_name, figure, noun, percent
from ocgnn_scale.graph.edge_graph import EdgeGraph
from ocgnn_scale.report import charts, drawings, flow
from ocgnn_scale.report.cards import STATES, EdgeCards, NodeCards, cut, node_states
from ocgnn_scale.report.findings import MAP_NODES, SCORING_CARDS, Findings
from ocgnn_scale.system.files import atomic

_LINES = 60  # of notes, and of settings
_PIN_GAP = 17  # pixels between numbered pins on the map


def write_report(path: str | Path, findings: Findings) -> None:
    """Write the page. All text is escaped and cut to a fixed length, whatever the user's ids hold."""
    render("report.html.jinja", _context(findings), path)


def render(template: str, context: dict[str, Any], path: str | Path) -> None:
    """Fill one of this folder's templates, with every value escaped, and write it."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "figure": figure, "percent": percent, "cut": cut}
    environment.globals["box"] = charts
    page = environment.get_template(template).render(context)
    with atomic(Path(path)) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _context(findings: Findings) -> dict[str, Any]:
    graph, history, known = findings.graph, findings.history, findings.known
    if known.normals is not None and len(known.normals) in (0, graph.num_nodes):
        known = replace(known, normals=None)  # where all are taken as normal, none is known to be
    findings = replace(findings, known=known, cards=findings.cards[:SCORING_CARDS])
    states, scores = node_states(findings), findings.scores
    scores = scores[~np.isnan(scores)] if np.isnan(scores.min()) else scores

    ranks_edges = isinstance(graph, EdgeGraph)
    shares = [suspect.shares for card in findings.cards for suspect in card.suspects]
    detectors = list(dict.fromkeys(name for one in shares for name, share in one.items() if share > 0))
    cards = (EdgeCards if ranks_edges else NodeCards)(findings, states, detectors)
    curves = {
        name: charts.curve(name.capitalize(), history["step"], history[name])
        for name in ("loss", "radius")
        if name in history
    }
    calendar = cards.calendar
    return {
        "findings": findings,
        "graph": graph,
        "flow_width": flow.WIDTH,
        "nodes": noun(
            edge_name(graph.ranked) if isinstance(graph, EdgeGraph) else graph.node_type,
            2,
            "edge" if ranks_edges else "node",
        ),
        "period": [
            calendar.day(end, year=True) for end in (calendar.start, calendar.end) if cards.graph.events
        ],
        "most_grouped": MOST_GROUPED,
        "scored": len(scores),
        "flagged": int(np.count_nonzero(findings.flagged)),
        "known": {name: 0 if nodes is None else len(nodes) for name, nodes in vars(known).items()},
        "distribution": charts.distribution(scores, findings.threshold, known.normals),
        "map": _map(findings, states),
        "detectors": detectors,
        "cards": cards.all(),
        "evaluation": _evaluation(findings),
        "curves": {name: chart for name, chart in curves.items() if chart},
        "notes": list(dict.fromkeys([*findings.notes, *graph.notes]))[:_LINES],
        "settings": list(islice(findings.settings.items(), _LINES)),
    }


def _map(findings: Findings, states: NDArray[np.int8]) -> dict[str, Any] | None:
    if findings.map_nodes is None or findings.embeddings is None or len(findings.map_nodes) < 3:
        return None
    nodes = findings.map_nodes[: MAP_NODES + SCORING_CARDS]
    pixels = drawings.project(findings.embeddings[: len(nodes)])
    pins: list[tuple[int, list[int]]] = []
    for rank, card in enumerate(findings.cards, 1):
        for point in pixels[nodes == card.suspects[0].node][:1].tolist():
            if all(math.dist(point, other) >= _PIN_GAP for _, other in pins):
                pins.append((rank, point))
    dots = {
        name: "".join(f"M{x} {y}h0" for x, y in pixels[states[nodes] == state].tolist())
        for state, name in enumerate(STATES)
    }
    return {"count": len(nodes), "dots": dots, "pins": pins}


def _evaluation(findings: Findings) -> dict[str, Any] | None:
    if findings.test_scores is None or findings.test_labels is None:
        return None
    anomalous = findings.test_labels == 1
    if anomalous.all() or not anomalous.any():
        return None
    flagged = np.asarray(findings.test_flagged, bool)
    roc, precision = charts.detection_curves(findings.test_scores, anomalous, flagged)
    counts = {"anomalies": anomalous, "flagged": flagged, "found": flagged & anomalous}
    totals = {name: int(np.count_nonzero(mask)) for name, mask in counts.items()}
    return {"roc": roc, "precision": precision, "nodes": len(anomalous), **totals}
