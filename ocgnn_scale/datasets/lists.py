"""Lists of known nodes. They outlive the export that they were made for, so some of their ids may be gone."""

from collections.abc import Iterator, Mapping
from typing import Any

from ocgnn_scale.errors import InputError
from ocgnn_scale.graph import Graph
from ocgnn_scale.graph.nodes import as_numpy


def locate_lists(
    graph: Graph, lists: Mapping[str, Any], origins: Mapping[str, object] | None = None
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The positions in each list that is not None, and a sentence on each list that has ids of no node.

    A list of which more than half is missing was made for another graph, or is spelled in another way, and
    is refused. `origins` names the lists' files for the messages.
    """
    located, notes = {}, []
    for name, nodes in lists.items():
        if nodes is None:
            continue
        origin = (origins or {}).get(name, name)
        try:
            nodes = list(nodes) if isinstance(nodes, Iterator) else nodes
            positions = graph.locate(nodes, strict=False)
            missing = positions < 0
            if 2 * missing.sum() > len(positions):
                graph.locate(nodes)  # raises, and says what the graph's ids look like
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        located[name] = positions[~missing]
        if missing.any():
            example = as_numpy(nodes, "the nodes").reshape(-1)[missing][:1].tolist()[0]
            notes.append(
                f"{origin}: skipped {missing.sum():,} of {len(positions):,} ids "
                f"that the graph does not have, such as {example!r}."
            )
    return located, tuple(notes)
