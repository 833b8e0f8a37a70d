"""report.html: one file with no scripts, whose size does not grow with the graph."""

import math
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.report import charts, drawings
from ocgnn_scale.report.findings import MAP_NODES, TOP_NODES, Findings, Suspect
from ocgnn_scale.system.files import atomic

_REASONS = 5
_LINES = 60  # of notes, and of settings
_PIN_GAP = 17  # pixels between numbered pins on the map


def write_report(path: str | Path, findings: Findings) -> None:
    """Write the page. All text is escaped and cut to a fixed length, whatever the user's ids hold."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "figure": _figure, "percent": _percent, "cut": _cut}
    page = environment.get_template("report.html.jinja").render(_context(findings))
    with atomic(Path(path)) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _context(findings: Findings) -> dict[str, Any]:
    graph, history = findings.graph, findings.history
    if findings.normals is not None and len(findings.normals) in (0, graph.num_nodes):
        findings = replace(findings, normals=None)  # where all are taken as normal, none is known to be
    # What each node is drawn as: an index into ("plain", "normal", "flagged").
    states = np.zeros(graph.num_nodes, np.int8)
    normals = findings.normals
    if normals is not None:
        states[normals] = 1
    states[np.asarray(findings.flagged, bool)] = 2

    suspects = findings.suspects[:TOP_NODES]
    detectors = list(dict.fromkeys(detector for suspect in suspects for detector in suspect.shares))
    curves = {
        name: charts.curve(name.capitalize(), history["step"], history[name])
        for name in ("loss", "radius")
        if name in history
    }
    return {
        "box": charts,
        "findings": findings,
        "graph": graph,
        "flagged": int(np.count_nonzero(findings.flagged)),
        "normals": 0 if normals is None else len(normals),
        "distribution": charts.distribution(findings.scores, findings.threshold, normals),
        "map": _map(findings, states),
        "detectors": detectors,
        "suspects": [_card(findings, suspect, states, detectors) for suspect in suspects],
        "evaluation": _evaluation(findings),
        "curves": {name: chart for name, chart in curves.items() if chart},
        "notes": list(dict.fromkeys([*findings.notes, *graph.notes]))[:_LINES],
        "settings": list(islice(findings.settings.items(), _LINES)),
    }


def _card(
    findings: Findings, suspect: Suspect, states: NDArray[np.int8], detectors: list[str]
) -> dict[str, Any]:
    graph, node = findings.graph, suspect.node
    ring = drawings.ring(graph, node, findings.scores)
    around = states[graph.neighbors(node)]
    name, *names = graph.names(np.array([node, *ring.nodes])).tolist()
    raising = {detector: share for detector, share in suspect.shares.items() if share > 0}
    return {
        "name": name,
        "state": states[node],
        "score": findings.scores[node],
        "p_value": None if findings.p_values is None else findings.p_values[node],
        "known_normal": findings.normals is not None and node in findings.normals,
        "reasons": suspect.reasons[:_REASONS],
        "shares": [
            (detectors.index(detector), detector, share / sum(raising.values()))
            for detector, share in raising.items()
        ],
        "degree": len(around),
        "flagged_neighbors": int(np.count_nonzero(around == 2)),
        "neighbors": list(
            zip(names, ring.points, states[ring.nodes], findings.scores[ring.nodes], strict=True)
        ),
        "links": ring.links,
        "relations": [
            (relation.title, count)
            for relation in graph.incoming(graph.node_type)
            if (count := len(relation.neighbors(node)))
        ],
    }


def _map(findings: Findings, states: NDArray[np.int8]) -> dict[str, Any] | None:
    if findings.map_nodes is None or findings.embeddings is None or len(findings.map_nodes) < 3:
        return None
    nodes = findings.map_nodes[: MAP_NODES + TOP_NODES]
    pixels = drawings.project(findings.embeddings[: len(nodes)])
    pins: list[tuple[int, list[int]]] = []
    for rank, suspect in enumerate(findings.suspects[:TOP_NODES], 1):
        for point in pixels[nodes == suspect.node][:1].tolist():
            if all(math.dist(point, other) >= _PIN_GAP for _, other in pins):
                pins.append((rank, point))
    dots = ["".join(f"M{x} {y}h0" for x, y in pixels[states[nodes] == state].tolist()) for state in range(3)]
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


def _figure(value: float) -> str:
    return (f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}").replace("-", "−")


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 or share == 0 else f"{100 * share:.2g}%"


def _cut(value: object, length: int) -> str:
    """Text without its middle, if it is too long: ids often differ only in how they end."""
    text = str(value)
    return text if len(text) <= length else f"{text[: (length - 1) // 2]}…{text[-(length // 2) :]}"
