"""The rows of the benchmark, with their targets. Equal work is fp32, with precompute off."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bench import processes
from bench.graphs import store
from bench.outcome import Figure, Outcome, against_peers
from bench.turns import CONTENDERS, Arena, summary
from bench.work import Work

BEST = ("PyG, torch-sparse", "PyG, torch CSR", "DGL")
ALL = (*BEST, "plain PyG")
ENCODERS = {"sage": "GraphSAGE", "gcn": "GCN", "gat": "GAT", "gin": "GIN", "sage-max": "Max-pool"}


class Row(NamedTuple):
    name: str
    title: str
    graph: str | None
    measure: Callable[[Arena], Outcome]


def race(work: Work, names: tuple[str, ...], target: float | None, arena: Arena) -> Outcome:
    """Check the contenders, the first of which is ours, and time them."""
    gap = arena.check(names, replace(work, graph=str(store("check", arena.quick))))
    times = arena.race(names, replace(work, graph=str(store(work.graph, arena.quick))))
    runs = {name: summary(values) for name, values in times.items()}
    seconds = {name: run["median"] for name, run in runs.items()}
    peers = [name for name in names if CONTENDERS[name].environment != "ours"]
    outcome = against_peers(seconds, peers, target) if peers else Outcome(seconds, [])
    return replace(outcome, details={"times": runs, "largest_difference": gap})


def shortcuts(graph: str, arena: Arena) -> Outcome:
    outcome = race(Work("step", graph), ("ours, shortcuts", *BEST), 10, arena)
    plain, short = (
        processes.train(graph, arena, "--recipe", "paper", "--precompute", first_hop, "--precision", kind)[1]
        for first_hop, kind in [("off", "fp32"), ("auto", "bf16")]
    )
    outcome.figures.append(Figure("AUROC lost", plain["auroc"] - short["auroc"], "", at_most=0.005))
    outcome.details["auroc"] = {"equal work": plain["auroc"], "shortcuts": short["auroc"]}
    return outcome


def fused(graph: str, rows: int, arena: Arena) -> Outcome:
    """Either of its two targets will do, so only the one that is nearer to being met is kept."""
    names = "ours", "gather only", *BEST, "torch embedding_bag"
    outcome = race(Work("fused", graph, batch=rows), names, None, arena)
    speed, share = outcome.figures[0], 100 * outcome.seconds["gather only"] / outcome.seconds["ours"]
    by_speed = speed.value / 2 >= share / 70
    outcome.figures = [
        replace(speed, at_least=2 if by_speed else None),
        Figure("of the gather bandwidth", share, "%", at_least=None if by_speed else 70),
    ]
    return outcome


def beside_busy(arena: Arena) -> Outcome:
    """By the mean, since a median would hide the stalls."""
    outcome = race(Work("step", "arxiv"), ("ours", "ours, beside a busy process"), None, arena)
    outcome.seconds = {name: run["mean"] for name, run in outcome.details["times"].items()}
    quiet, busy = outcome.seconds.values()
    return replace(outcome, figures=[Figure("as long", busy / quiet, "x", at_most=3)])


def _versus(name: str, title: str, work: Work, peers: tuple[str, ...], target: float | None) -> Row:
    return Row(name, title, work.graph, partial(race, work, ("ours", *peers), target))


def _at_size(graph: str) -> Iterator[Row]:
    step, at, large = Work("step", graph), f"{graph} size", graph == "products"
    for encoder, label in ENCODERS.items():
        peers, target = (ALL, 6 if large else 4) if encoder in ("sage", "gcn") else (BEST, 3)
        name = f"step-{encoder.removeprefix('sage-')}-{graph}"
        yield _versus(name, f"{label} step, {at}", replace(step, encoder=encoder), peers, target)
    for encoder in ("sage", "gcn"):
        deep = replace(step, encoder=encoder, fanout=(15, 10, 5), hidden=128)
        yield _versus(
            f"deep-{encoder}-{graph}", f"{ENCODERS[encoder]} step, three layers, {at}", deep, BEST, 5
        )
    yield _versus(f"sample-{graph}", f"Sampling alone, {at}", Work("sample", graph), BEST[::2], 5)
    yield Row(
        f"fused-{graph}", f"The fused op, {at}", graph, partial(fused, graph, 50_000 if large else 170_000)
    )
    yield _versus(f"score-{graph}", f"Exact scoring of every node, {at}", Work("score", graph), BEST, 3)
    yield Row(f"shortcuts-{graph}", f"Step with every shortcut, {at}", graph, partial(shortcuts, graph))


_SHAPES = {
    "hubs": ("half of the edges at 16 hubs", Work("step", "hubs")),
    "narrow": ("10 features", Work("step", "narrow")),
    "wide": ("1,500 features", Work("step", "wide")),
    "cora": ("Cora size", Work("step", "cora")),
    "batch-64": ("batch 64", Work("step", "arxiv", batch=64)),
    "batch-8192": ("batch 8,192", Work("step", "arxiv", batch=8192)),
}

ROWS = [
    *_at_size("arxiv"),
    *_at_size("products"),
    *(
        _versus(f"shape-{name}", f"GraphSAGE step, {text}", work, BEST, 1)
        for name, (text, work) in _SHAPES.items()
    ),
    Row("busy", "A step beside a busy process", "arxiv", beside_busy),
    Row("pygod", "Fit and score as a whole process, arxiv size", "arxiv", processes.beside_pygod),
    Row("reading", "OGB's raw files to a graph, arxiv size", None, processes.reading),
    Row("startup", "Start-up", None, processes.startup),
    Row("ranks", "Two ranks of one thread beside one", "arxiv", processes.two_ranks),
    *(
        Row(
            name,
            f"The {name} recipe as a whole process, products size",
            "products",
            partial(processes.whole_run, name),
        )
        for name in ("default", "paper")
    ),
]
