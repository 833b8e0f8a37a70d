"""The rows that time whole commands, from the start of the interpreter to its exit."""

import json
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import csv

from bench import environments
from bench.speed.graphs import store, table_files
from bench.speed.outcome import Figure, Outcome, Turns, ratio, rounded
from bench.speed.turns import CONTENDERS, Arena
from bench.speed.work import EMBEDDING, Work
from bench.watch import COMMAND, Usage, watch
from ocgnn_scale.datasets.protocol import choose_protocol
from ocgnn_scale.evaluation.metrics import ranking_metrics
from ocgnn_scale.graph import open_store

EPOCHS = 2
"""Beside PyGOD, whose own default is 100. More epochs would favour us, by thinning out the start-up."""

RELEASED = "the first release"

_GIB = 2**30
_JOB_PEERS = ("DGL", "DGL, stock allocator", "PyG, torch-sparse")

Job = Callable[[Path], tuple[Usage, float | None]]
"""Runs a whole job with its output in an empty folder, and returns what that took and its AUROC."""


def command(*arguments: object, released: bool = False) -> Usage:
    """`ocgnn-scale` with these arguments, from this checkout or from the first release."""
    root = environments.first_release() if released else environments.ROOT
    return watch(*COMMAND, *arguments, cwd=root, env={"PYTHONPATH": str(root)})


def train(graph: str, arena: Arena, *flags: object, released: bool = False) -> tuple[Usage, dict[str, Any]]:
    """A whole `train` on one of the benchmark's graphs, and its metrics."""
    arena.close()
    with tempfile.TemporaryDirectory() as folder:
        source = "--dataset", store(graph, arena.quick)
        usage = command("train", *source, "--out", Path(folder, "run"), "--json", *flags, released=released)
    return usage, json.loads(usage.output)


def default(arena: Arena) -> Outcome:
    return _compare(_trainings("default", arena, {}), arena)


def typed_default(arena: Arena) -> Outcome:
    return _beside_the_last(["mag", "products"], arena)


def relations(arena: Arena) -> Outcome:
    graphs = ["30 relations", "30 relations, ten times the edges", "3 relations"]
    return _beside_the_last(graphs, arena, "--steps", 2 if arena.quick else 200)


def _beside_the_last(graphs: list[str], arena: Arena, *flags: object) -> Outcome:
    """The time and the peak memory of the default's `train` on each graph, against those on the last."""
    for precision in ("fp32", "fp16"):  # compiles what is not compiled yet
        train("typed check", arena, "--steps", 1, "--precision", precision)
    runs = [[train(graph, arena, *flags)[0] for graph in graphs] for _ in range(arena.repeats)]
    turns = {graph: [run[place].seconds for run in runs] for place, graph in enumerate(graphs)}
    peak = {graph: max(run[place].resident for run in runs) / _GIB for place, graph in enumerate(graphs)}
    outcome, last = Outcome.of(turns), graphs[-1]
    for graph in graphs:
        outcome.figures.append(
            Figure(f"and {rounded(peak[graph])} GiB with {graph}", outcome.seconds[graph], " s")
        )
        if graph != last:
            outcome.figures.append(ratio(f"as long as with {last}", turns[graph], turns[last]))
    outcome.details["peak_resident_gib"] = peak
    return outcome


def paper(arena: Arena) -> Outcome:
    """The peers get our normals and our number of steps."""
    path, metrics = store("products", arena.quick), {}
    protocol = choose_protocol(open_store(path))

    def on_peer(name: str, folder: Path) -> tuple[Usage, float | None]:
        peer, normals, out = CONTENDERS[name], folder / "normals.npz", folder / "scores.csv"
        np.savez(normals, *protocol.roles.hold_out(0))
        program = environments.python(peer.environment), "-m", "bench.speed.contenders.paper_job"
        usage = watch(
            *program, peer.module, peer.form, path, normals, metrics["steps"], out, env=peer.variables
        )
        scores = csv.read_csv(out).sort_by("node")["score"].to_numpy()
        return usage, ranking_metrics(scores[protocol.test], protocol.truth)["auroc"]

    peers: dict[str, Job] = {name: partial(on_peer, name) for name in _JOB_PEERS}
    return _compare(_trainings("paper", arena, metrics) | peers, arena)


def tables(arena: Arena) -> Outcome:
    def job(released: bool, quick: bool, folder: Path) -> tuple[Usage, None]:
        edges, features = table_files(quick)
        run, source = folder / "run", ("--edges", edges, "--features", features)
        trained = command("train", *source, "--out", run, released=released)
        scored = command("score", run, *source, "--out", folder / "scores.csv", released=released)
        return Usage(trained.seconds + scored.seconds, resident=max(trained.resident, scored.resident)), None

    for released in (False, True):  # compiles what is not compiled yet
        with tempfile.TemporaryDirectory() as folder:
            job(released, True, Path(folder))
    return _compare({name: partial(job, name == RELEASED, arena.quick) for name in ("ours", RELEASED)}, arena)


def _trainings(recipe: str, arena: Arena, metrics: dict[str, Any]) -> dict[str, Job]:
    """`train` at products size, now and in the first release. `metrics` gets those of our latest run."""

    def job(released: bool, _: Path) -> tuple[Usage, float | None]:
        usage, found = train("products", arena, "--recipe", recipe, released=released)
        if not released:
            metrics.update(found)
        return usage, found["auroc"]

    for released in (False, True):  # compiles what is not compiled yet
        train("arxiv", arena, "--recipe", recipe, "--steps", 1, released=released)
    return {name: partial(job, name == RELEASED) for name in ("ours", RELEASED)}


def _compare(jobs: dict[str, Job], arena: Arena) -> Outcome:
    """Run the jobs in turn. Of the peers, only the fastest is run again."""
    arena.close()
    peers = [name for name in jobs if name in CONTENDERS and name != "ours"]
    turns: Turns = {name: [] for name in jobs}
    peak, auroc = dict.fromkeys(jobs, 0.0), {}
    for repeat in range(arena.repeats):
        slower = sorted(peers, key=turns.__getitem__)[1:] if repeat else []
        for name in (name for name in jobs if name not in slower):
            with tempfile.TemporaryDirectory() as folder:
                usage, auroc[name] = jobs[name](Path(folder))
            turns[name].append(usage.seconds)
            peak[name] = max(peak[name], usage.resident / _GIB)
    outcome = Outcome.of(turns, peers)
    outcome.figures.append(ratio(f"as fast as {RELEASED}", turns[RELEASED], turns["ours"]))
    others = [name for name in (RELEASED, outcome.peer) if name]
    for what, unit, values in (("at its peak", " GiB", peak), ("AUROC", "", auroc)):
        if values["ours"] is not None:
            theirs = ", ".join(f"{name} {rounded(values[name])}" for name in others)
            outcome.figures.append(Figure(f"{what} ({theirs})", values["ours"], unit))
    outcome.details |= {"peak_resident_gib": peak, "auroc": auroc}
    return outcome


def beside_pygod(arena: Arena) -> Outcome:
    """Both train on every node. Ours also scores exactly, where PyGOD samples, and writes its results."""
    gap = arena.check(["PyGOD"], Work("score", str(store("check", arena.quick)), hidden=EMBEDDING))
    epochs = 1 if arena.quick else EPOCHS
    flags = f"--recipe paper --hide-labels --precompute off --embedding-dim 64 --epochs {epochs}".split()
    train("check", arena, *flags)  # compiles what is not compiled yet
    program = environments.python("pyg"), "-m", "bench.speed.contenders.pygod_fit"
    turns: Turns = {"ours": [], "PyGOD": []}
    for _ in range(arena.repeats):
        turns["ours"].append(train("arxiv", arena, *flags)[0].seconds)
        theirs = watch(*program, store("arxiv", arena.quick), epochs, env=CONTENDERS["PyGOD"].variables)
        turns["PyGOD"].append(theirs.seconds)
    outcome = Outcome.of(turns, ["PyGOD"])
    outcome.details |= {"epochs": epochs, "largest_difference": gap}
    return outcome


def reading(arena: Arena) -> Outcome:
    arena.close()
    size = "3000,20000,128" if arena.quick else "arxiv"
    program = sys.executable, "-m", "bench.speed.reading", "--size", size, "--turns", arena.repeats
    found = json.loads(watch(*program).output)
    seconds = found.pop("median_seconds")
    return replace(Outcome.of({name: [seconds[name]] for name in ("ours", "ogb")}, ["ogb"]), details=found)


def startup(arena: Arena) -> Outcome:
    """A first demo has empty caches of compiled kernels and of their checks, and the next one reuses them."""
    arena.close()
    turns: Turns = defaultdict(list)
    for _ in range(arena.repeats):
        with tempfile.TemporaryDirectory() as folder:
            demo = *COMMAND, "train", "--dataset", "demo", "--out", Path(folder, "run"), "--overwrite"
            caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "XDG_CACHE_HOME": f"{folder}/cache"}
            commands = {
                "--help": (*COMMAND, "--help"),
                "import torch": (sys.executable, "-c", "import torch"),
                "first demo": demo,
                "demo": demo,
            }
            for name, program in commands.items():
                turns[name].append(watch(*program, env=caches).seconds)
    outcome = Outcome.of(dict(turns))
    seconds, importing = outcome.seconds, outcome.seconds["import torch"]
    outcome.figures = [
        Figure("for `--help`", seconds["--help"], " s"),
        Figure("beyond `import torch` for the first demo", seconds["first demo"] - importing, " s"),
        Figure("for a later one", seconds["demo"] - importing, " s"),
    ]
    return outcome


def two_ranks(arena: Arena) -> Outcome:
    """Seconds for 1,024 seeds. Each process is held to as many cores as it has ranks."""
    arena.close()
    cores = sorted(os.sched_getaffinity(0))

    def seconds(ranks: int, batch: int) -> float:
        launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", ranks) * (ranks > 1)
        source = "--dataset", store("arxiv", arena.quick)
        flags = f"--recipe paper --hide-labels --precompute off --batch-size {batch} --training-only --json"
        usage = watch(
            *(sys.executable, *launcher, "-m", "ocgnn_scale", "bench", *source, *flags.split()),
            *("--seconds", 3 * arena.seconds),
            env={"OMP_NUM_THREADS": "1"},
            setup=lambda: os.sched_setaffinity(0, cores[:ranks]),
        )
        return float(1024 / json.loads(usage.output)["seeds_per_second"])

    jobs = {"two ranks": (2, 2048), "one rank": (1, 1024), "two ranks, one batch": (2, 1024)}
    rounds = [[seconds(*job) for job in jobs.values()] for _ in range(arena.repeats)]
    turns = dict(zip(jobs, map(list, zip(*rounds, strict=True)), strict=True))
    figures = [
        ratio("the seeds a second, at 1,024 seeds a rank", turns["one rank"], turns["two ranks"]),
        ratio("with 1,024 seeds between them", turns["one rank"], turns["two ranks, one batch"]),
    ]
    return replace(Outcome.of(turns), figures=figures)
