"""Small random graphs whose edges have step numbers, with repeats, ties and self loops."""

from dataclasses import replace

import numpy as np

from ocgnn_scale import Graph
from ocgnn_scale.graph.events import EventColumn, Events

STEPS = 30
PAYS, BUYS, USES = ("user", "pays", "user"), ("user", "buys", "shop"), ("user", "uses", "phone")


def random_events(key, sources, targets, count, seed=0):
    rng = np.random.default_rng(seed)
    ends = ((rng.random(count) ** 2 * size).astype(np.int32) for size in (sources, targets))
    times = np.sort(rng.integers(STEPS, size=count)).astype(float)
    return Events(key, *ends, times, in_steps=True, row_numbers=rng.permutation(count))


def timed_graph(nodes, count, directed=False, weighted=False):
    events = random_events(("node", "edges", "node"), nodes, nodes, count)
    if weighted:
        amounts = EventColumn("amount", "number", np.random.default_rng(1).uniform(0.1, 9, count))
        events = replace(events, columns=(amounts,), weight_name="amount")
    x = np.random.default_rng(0).standard_normal((nodes, 5), np.float32)
    graph = Graph.from_edges(np.stack([events.sources, events.targets]), x, directed=directed)
    return replace(graph, events=(events,), in_steps=True)


def typed_timed_graph(directed=False):
    """Payments and purchases have times, and the use of phones has none."""
    sizes, rng = {"user": 30, "shop": 6, "phone": 20}, np.random.default_rng(0)
    events = [
        random_events(key, sizes[key[0]], sizes[key[2]], 90, seed)
        for seed, key in enumerate([PAYS, BUYS, USES])
    ]
    nodes = {name: rng.standard_normal((size, 4), np.float32) for name, size in sizes.items()}
    edges = {one.key: np.stack([one.sources, one.targets]) for one in events}
    return replace(
        Graph.from_relations(nodes, edges, directed=directed), events=tuple(events[:2]), in_steps=True
    )
