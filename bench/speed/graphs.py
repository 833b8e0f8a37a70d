"""The benchmark's graphs. Each is generated once, into a store under .peers/data."""

from pathlib import Path

import numpy as np

from bench import tables
from bench.environments import PEERS
from ocgnn_scale.datasets import prepare_dataset
from ocgnn_scale.graph import Graph, save_store

DATA = PEERS / "data"

# Name: the graph, and its stand-in in a rehearsal. The sizes are nodes, undirected edges and features.
GRAPHS = {
    "check": ("synthetic:2000,5000,100", "synthetic:2000,5000,100"),  # sparse enough to have isolated nodes
    "cora": ("synthetic:2708,5278,1433", "synthetic:2708,5278,150"),
    "arxiv": ("synthetic:arxiv", "synthetic:4000,28000,128"),
    "products": ("synthetic:products", "synthetic:5000,120000,100"),
    "hubs": ("hubs:200000,2000000,100", "hubs:3000,30000,100"),
    "narrow": ("synthetic:169343,1166243,10", "synthetic:4000,28000,10"),
    "wide": ("synthetic:100000,700000,1500", "synthetic:2000,14000,300"),
    "typed check": ("synthetic:mag-small", "synthetic:mag-small"),
    "mag": ("synthetic:mag", "synthetic:mag-small"),
    "3 relations": ("relations:100000,1000000,32,3", "relations:2000,20000,32,3"),
    "30 relations": ("relations:100000,1000000,32,30", "relations:2000,20000,32,30"),
    "30 relations, ten times the edges": ("relations:100000,10000000,32,30", "relations:2000,200000,32,30"),
}
_HUBS = 16


def store(name: str, quick: bool) -> Path:
    source = GRAPHS[name][quick]
    path = DATA / source.replace(":", "-").replace(",", "-")
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        if source.startswith("hubs:"):
            save_store(_hubs(*map(int, source.removeprefix("hubs:").split(","))), path)
        elif source.startswith("relations:"):
            save_store(_relations(*map(int, source.removeprefix("relations:").split(","))), path)
        else:
            prepare_dataset(source, path, data_dir=DATA)
    return path


def table_files(quick: bool) -> list[Path]:
    """An analyst's CSV files: ten million transactions between a million accounts."""
    return tables.files(DATA, *((2_000, 20_000) if quick else (1_000_000, 10_000_000)))


def _hubs(nodes: int, edges: int, features: int) -> Graph:
    """Half of the edges end at one of a few hubs."""
    rng = np.random.default_rng(0)
    pairs = rng.integers(nodes, size=(2, edges))
    pairs[1, ::2] = rng.choice(nodes, _HUBS)[pairs[1, ::2] % _HUBS]
    return Graph.from_edges(pairs, rng.standard_normal((nodes, features), np.float32))


def _relations(nodes: int, edges: int, features: int, count: int) -> Graph:
    """One node type, whose edges are spread evenly over `count` relations."""
    rng = np.random.default_rng(0)
    parts = np.array_split(rng.integers(nodes, size=(2, edges)), count, axis=1)
    relations = {("node", f"kind {place}", "node"): pairs for place, pairs in enumerate(parts)}
    return Graph.from_relations({"node": rng.standard_normal((nodes, features), np.float32)}, relations)
