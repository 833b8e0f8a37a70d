"""Small graphs with several node types and relations."""

import numpy as np

from ocgnn_scale import Graph

SIZES = {"user": 48, "device": 12, "shop": 9, "city": 3}


def shops(seed=0, weighted=False, directed=False, **edges):
    """Users are ranked. Devices have no features, cities lie two hops away, and three users have no edges."""
    random = np.random.default_rng(seed)

    def pairs(source, target, count):
        ends = (SIZES[name] - 3 * (name == "user") for name in (source, target))
        return np.stack([(size * random.random(count) ** 2).astype(int) for size in ends])

    def features(name, width):
        return random.standard_normal((SIZES[name], width), np.float32)

    nodes = {
        "user": {"x": features("user", 6), "y": np.arange(SIZES["user"]) % 3},
        "device": SIZES["device"],
        "shop": features("shop", 9),
        "city": features("city", 2),
    }
    buys = pairs("user", "shop", 200)
    relations = {
        ("user", "pays", "user"): pairs("user", "user", 130),
        ("user", "buys", "shop"): (buys, random.random(200) + 0.5) if weighted else buys,
        ("user", "returns", "shop"): pairs("user", "shop", 20),
        ("user", "uses", "device"): pairs("user", "device", 60),
        ("shop", "lies_in", "city"): pairs("shop", "city", 9),
    }
    relations |= {key: edges[key[1]] for key in relations if key[1] in edges}
    return Graph.from_relations(nodes, relations, directed=directed)


def two_types():
    """Small enough for Triton's interpreter. One relation is dense, and the other sparse."""
    random = np.random.default_rng(0)
    edges = {
        ("user", "pays", "user"): random.integers(48, size=(2, 30)),
        ("user", "uses", "device"): random.integers([[46], [12]], size=(2, 130)),
    }
    return Graph.from_relations({"user": random.standard_normal((48, 3), np.float32), "device": 12}, edges)


def many_relations(relations, nodes=2_000, edges=40_000, features=16):
    """One type, with `edges` spread evenly over the relations."""
    random = np.random.default_rng(0)
    parts = np.array_split(random.integers(nodes, size=(2, edges)), relations, axis=1)
    x = random.standard_normal((nodes, features), np.float32)
    return Graph.from_relations({"n": x}, {("n", f"r{i}", "n"): part for i, part in enumerate(parts)})
