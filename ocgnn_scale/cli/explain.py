"""`ocgnn-scale explain`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from ocgnn_scale.cli.flags import JsonFlag, expand_flags
from ocgnn_scale.cli.score import Model
from ocgnn_scale.cli.source import Source
from ocgnn_scale.errors import InputError

if TYPE_CHECKING:
    from ocgnn_scale.decision.explanation import Explanation


@expand_flags
def explain(model: Model, source: Source, as_json: JsonFlag = False) -> None:
    """Say which base detectors, features and neighbours drive the scores of some nodes."""
    from ocgnn_scale.graph.edge_graph import EdgeGraph

    if model.nodes is None:
        raise InputError("explain needs --nodes, a file with one node id a line")
    with model.opened(source) as (detector, graph, nodes, ranks):
        found = detector.explain(graph, graph.names(nodes), ranks=ranks)
        if ranks.rank == 0:
            kind = "Edge" if isinstance(graph, EdgeGraph) else "Node"
            text = "\n\n".join(_text(kind, one) for one in found)
            print(json.dumps(list(map(asdict, found))) if as_json else text)


def _text(kind: str, found: "Explanation") -> str:
    from ocgnn_scale.decision.partners import mention

    p_value = "" if found.p_value is None else f", p = {found.p_value:.2g}"
    lists = {
        "detectors": [f"{view} {part:.3g}" for view, part in found.views.items() if part],
        "features": [f"{f['name']} {f['contribution']:.2g}" for f in found.features],
        "neighbours": [f"{mention(n)} ({n['contribution']:.2g})" for n in found.neighbors],
    }
    lines = [
        f"{kind} {found.node}: score {found.score:.3g}{p_value}, {'' if found.flagged else 'not '}flagged",
        *(f"  - {reason}" for reason in found.reasons),
        *(f"  {title + ':':<12}{', '.join(entries)}" for title, entries in lists.items() if entries),
    ]
    return "\n".join(
        line if line.isprintable() else repr(line)[1:-1] for line in lines
    )  # ids are users' text
