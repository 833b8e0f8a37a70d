"""The rows of the benchmark. Equal work is the same model, loss and precision on each side."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bench.speed import processes
from bench.speed.graphs import store
from bench.speed.outcome import Figure, Outcome, ratio
from bench.speed.turns import CONTENDERS, Arena
from bench.speed.work import Work
from ocgnn_scale.features.structure import STRUCTURE

BEST = ("PyG, torch-sparse", "PyG, torch CSR", "DGL")
WITH_STOCK = (*BEST, "PyG, stock allocator", "DGL, stock allocator")
ENCODERS = {"sage": "GraphSAGE", "gcn": "GCN", "gat": "GAT", "gin": "GIN", "sage-max": "Max-pool"}
FLOOR, MERGED = "gathers alone", "ours, merged"


class Row(NamedTuple):
    name: str
    title: str
    graph: str | None
    measure: Callable[[Arena], Outcome]
    equal_work: bool = True
    """Whether its first figure is a ratio to a peer that does the same work. The chart shows those rows."""


def race(work: Work, names: tuple[str, ...], arena: Arena) -> Outcome:
    """Check the contenders, the first of which is ours, and time them."""
    small = store("typed check" if work.kind == "typed step" else "check", arena.quick)
    gap = arena.check(names, replace(work, graph=str(small)))
    turns = arena.race(names, replace(work, graph=str(store(work.graph, arena.quick))))
    outcome = Outcome.of(turns, [name for name in names if CONTENDERS[name].environment != "ours"])
    outcome.details["largest_difference"] = gap
    if FLOOR in turns:
        outcome.figures.append(ratio(f"as long as its {FLOOR}", turns[names[0]], turns[FLOOR]))
    return outcome


def temporal(work: Work, arena: Arena) -> Outcome:
    """The loader's batches, and then those batches merged into the one graph that pyg-lib returns."""
    outcome = race(work, ("ours", MERGED, "pyg-lib, int64", "pyg-lib, int32"), arena)
    turns = outcome.details["turns"]
    outcome.figures.append(ratio("as fast, merged into one graph", turns[outcome.peer], turns[MERGED]))
    return outcome


def shortcuts(graph: str, arena: Arena) -> Outcome:
    return race(Work("step", graph), ("ours, shortcuts", *BEST), arena)


def shortcuts_quality(arena: Arena) -> Outcome:
    """Whole runs of the paper recipe, with one seed."""
    figures = []
    for what, first_hop, kind in [("without them", "off", "fp32"), ("with the shortcuts", "auto", "bf16")]:
        flags = "--recipe", "paper", "--precompute", first_hop, "--precision", kind
        figures.append(Figure(f"AUROC {what}", processes.train("arxiv", arena, *flags)[1]["auroc"], ""))
    return Outcome({}, figures)


def beside_busy(arena: Arena) -> Outcome:
    """By the mean, since a median would hide the stalls."""
    work = Work("step", str(store("arxiv", arena.quick)))
    turns = arena.race(("ours", "ours, beside a busy process"), work, by_mean=True)
    quiet, busy = turns.values()
    return replace(Outcome.of(turns), figures=[ratio("as long", busy, quiet)])


def _versus(name: str, title: str, work: Work, others: tuple[str, ...] = BEST) -> Row:
    return Row(name, title, work.graph, partial(race, work, ("ours", *others)))


def _at_size(graph: str) -> Iterator[Row]:
    step, at = Work("step", graph), f"{graph} size"
    yield _versus(f"step-sage-{graph}", f"Paper step, GraphSAGE, {at}", step, (*WITH_STOCK, "plain PyG"))
    for encoder, label in list(ENCODERS.items())[1:]:
        name = f"step-{encoder.removeprefix('sage-')}-{graph}"
        yield _versus(name, f"Paper step, {label}, {at}", replace(step, encoder=encoder))
    deep = replace(step, fanout=(15, 10, 5), hidden=128)
    yield _versus(f"deep-{graph}", f"Paper step, three GraphSAGE layers, {at}", deep)
    default = Work("default step", graph, batch=256, extra_columns=len(STRUCTURE))
    yield _versus(f"step-default-{graph}", f"The default's step, {at}", default)
    yield _versus(f"sample-{graph}", f"Sampling alone, {at}", Work("sample", graph), BEST[::2])
    for strategy, which in {"uniform": "uniform", "last": "the latest edges"}.items():
        timed = partial(temporal, Work("temporal", graph, strategy=strategy))
        yield Row(f"temporal-{strategy}-{graph}", f"Temporal sampling, {which}, {at}", graph, timed)
    whole_rows = FLOOR, *BEST, "torch embedding_bag"
    fused = Work("fused", graph, batch=50_000 if graph == "products" else 170_000)
    yield _versus(f"fused-{graph}", f"The fused op, {at}", fused, whole_rows)
    yield _versus(f"score-{graph}", f"Exact scoring of every node, {at}", Work("score", graph), whole_rows)
    yield Row(
        f"shortcuts-{graph}", f"Paper step with every shortcut, {at}", graph, partial(shortcuts, graph), False
    )


_SHAPES = {
    "hubs": ("half of the edges at 16 hubs", Work("step", "hubs")),
    "narrow": ("10 features", Work("step", "narrow")),
    "wide": ("1,500 features", Work("step", "wide")),
    "cora": ("Cora size", Work("step", "cora")),
    "batch-64": ("batch 64", Work("step", "arxiv", batch=64)),
    "batch-8192": ("batch 8,192", Work("step", "arxiv", batch=8192)),
}

ROWS = [
    Row(
        "whole-default", "The default as a whole process, products size", "products", processes.default, False
    ),
    Row("whole-paper", "The paper recipe as a whole process, products size", "products", processes.paper),
    Row(
        "whole-tables", "`train` and `score` on tables of 10 million edges", "tables", processes.tables, False
    ),
    *_at_size("arxiv"),
    *_at_size("products"),
    _versus(
        "step-mag",
        "Paper step, GraphSAGE on four node types, mag size",
        Work("typed step", "mag"),
        (*BEST, "DGL, unfused sampler"),
    ),
    Row("whole-mag", "The default as a whole process, mag size", "mag", processes.typed_default, False),
    Row(
        "relations",
        "200 default steps as a whole process, 100,000 nodes, 30 relations against 3",
        None,
        processes.relations,
        False,
    ),
    *(_versus(f"shape-{name}", f"Paper step, {text}", work) for name, (text, work) in _SHAPES.items()),
    Row("pygod", "Fit and score beside PyGOD, arxiv size", "arxiv", processes.beside_pygod, False),
    Row("reading", "OGB's raw files to a graph, arxiv size", None, processes.reading),
    Row("shortcuts-auroc", "The paper recipe's quality, arxiv size", "arxiv", shortcuts_quality, False),
    Row("busy", "A step beside a busy process", "arxiv", beside_busy, False),
    Row("startup", "Start-up", None, processes.startup, False),
    Row("ranks", "Two ranks of one thread beside one", "arxiv", processes.two_ranks, False),
]
