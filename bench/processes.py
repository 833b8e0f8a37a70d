"""The rows that time whole commands, from the start of the interpreter to its exit."""

import json
import os
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench import environments
from bench.graphs import store
from bench.outcome import Figure, Outcome, against_peers
from bench.turns import Arena
from bench.watch import COMMAND, Usage, watch
from bench.work import EMBEDDING, Work

EPOCHS = 5
"""Beside PyGOD, whose own default is 100. More epochs would favour us, by thinning out the start-up."""

_GIB = 2**30


def train(graph: str, arena: Arena, *flags: object) -> tuple[Usage, dict[str, Any]]:
    """A whole `train` on one of the benchmark's graphs, and its metrics."""
    arena.close()
    path = store(graph, arena.quick)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        usage = watch(*COMMAND, "train", "--dataset", path, "--out", out, "--json", *flags, store=path)
    return usage, json.loads(usage.output)


def beside_pygod(arena: Arena) -> Outcome:
    """Both train on every node. Ours also scores exactly, where PyGOD samples, and writes its results."""
    gap = arena.check(["PyGOD"], Work("score", str(store("check", arena.quick)), hidden=EMBEDDING))
    epochs = 1 if arena.quick else EPOCHS
    flags = f"--recipe paper --hide-labels --precompute off --embedding-dim 64 --epochs {epochs}".split()
    train("check", arena, *flags)  # compiles what is not compiled yet
    ours, metrics = train("arxiv", arena, *flags)
    theirs = watch(
        environments.python("pyg"), "-m", "bench.contenders.pygod_fit", store("arxiv", arena.quick), epochs
    )
    outcome = against_peers({"ours": ours.seconds, "PyGOD": theirs.seconds}, ["PyGOD"], 10)
    outcome.figures.append(
        Figure("of its peak memory", 100 * ours.resident / theirs.resident, "%", at_most=50)
    )
    outcome.details = {
        "epochs": epochs,
        "largest_difference": gap,
        "ours": _memory(ours) | {"seconds": metrics["seconds"]},
        "PyGOD": _memory(theirs) | {"seconds": json.loads(theirs.output)},
    }
    return outcome


def reading(arena: Arena) -> Outcome:
    arena.close()
    size = "3000,20000,128" if arena.quick else "arxiv"
    found = json.loads(watch(sys.executable, "-m", "bench.reading", "--size", size, "--turns", 2).output)
    seconds = found.pop("median_seconds")
    return replace(against_peers({"ours": seconds["ours"], "ogb": seconds["ogb"]}, ["ogb"], 3), details=found)


def startup(arena: Arena) -> Outcome:
    """The first run has empty caches of compiled kernels and of their checks, and the others reuse them."""
    arena.close()
    with tempfile.TemporaryDirectory() as folder:
        demo = *COMMAND, "train", "--dataset", "demo", "--out", Path(folder, "run"), "--overwrite"
        caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "XDG_CACHE_HOME": f"{folder}/cache"}
        commands = {
            "--help": (*COMMAND, "--help"),
            "import torch": (sys.executable, "-c", "import torch"),
            "demo": demo,
        }
        first = watch(*demo, env=caches).seconds
        rounds = [
            [watch(*command, env=caches).seconds for command in commands.values()]
            for _ in range(arena.rounds)
        ]
    seconds = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    figures = [
        Figure("for --help", seconds["--help"], " s", at_most=0.3),
        Figure(
            "beyond import torch for the demo", seconds["demo"] - seconds["import torch"], " s", at_most=3
        ),
        Figure("beyond it for the first demo", first - seconds["import torch"], " s", at_most=20),
    ]
    return Outcome(seconds | {"first demo": first}, figures)


def two_ranks(arena: Arena) -> Outcome:
    """Seconds for 1,024 seeds. Each process is held to as many cores as it has ranks."""
    arena.close()
    cores = sorted(os.sched_getaffinity(0))

    def seconds(ranks: int, batch: int) -> float:
        launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", ranks) * (ranks > 1)
        usage = watch(
            sys.executable, *launcher, "-m", "ocgnn_scale", "bench", "--dataset", store("arxiv", arena.quick),
            "--recipe", "paper", "--hide-labels", "--precompute", "off", "--batch-size", batch,
            "--seconds", 4 * arena.seconds, "--training-only", "--json",
            env={"OMP_NUM_THREADS": "1"}, setup=lambda: os.sched_setaffinity(0, cores[:ranks]),
        )  # fmt: skip
        return float(1024 / json.loads(usage.output)["seeds_per_second"])

    times = {
        "two ranks": seconds(2, 2048),
        "one rank": seconds(1, 1024),
        "two ranks, one batch": seconds(2, 1024),
    }
    figures = [
        Figure(
            "the seeds a second, at 1,024 seeds a rank",
            times["one rank"] / times["two ranks"],
            "x",
            at_least=1.7,
        ),
        Figure("with 1,024 seeds between them", times["one rank"] / times["two ranks, one batch"], "x"),
    ]
    return Outcome(times, figures)


def whole_run(recipe: str, arena: Arena) -> Outcome:
    train("arxiv", arena, "--recipe", recipe, "--steps", 1)  # compiles what is not compiled yet
    usage, metrics = train("products", arena, "--recipe", recipe)
    figures = [
        Figure("to train, score and write", usage.seconds, " s", at_most=120),
        Figure("resident beyond the mapped store", usage.beyond_store / _GIB, " GiB", at_most=3),
        Figure("private", usage.private / _GIB, " GiB"),
    ]
    details = _memory(usage) | {name: metrics[name] for name in ("seconds", "steps", "auroc")}
    return Outcome({"ours": usage.seconds}, figures, details=details)


def _memory(usage: Usage) -> dict[str, Any]:
    return {"peak_resident_gib": usage.resident / _GIB, "peak_private_gib": usage.private / _GIB}
