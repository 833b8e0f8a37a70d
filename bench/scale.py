"""Prepare, train on and score a generated graph with private memory capped, on Linux.

    python -m bench.scale                                    2.5 and then 25 million nodes, under 4 GiB
    python -m bench.scale --size 1000000,10000000,128 -- --recipe paper

Flags after `--` go to `train`, which also scores every node and writes the results. The cap is RLIMIT_DATA,
which counts all writable private mappings, used or not. Everything is written under TMPDIR, and removed.
"""

import argparse
import json
import resource
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.speed.outcome import RESULTS
from bench.watch import COMMAND, Usage, watch
from ocgnn_scale.benchmark.machine import describe_host

SIZES = ("2500000,25000000,128", "25000000,250000000,128")

_GIB = 2**30


def measure(size: str, cap_gib: float, precision: str | None, flags: Sequence[str]) -> dict[str, Any]:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (int(cap_gib * _GIB),) * 2)

    with tempfile.TemporaryDirectory(prefix="ocgnn-scale-") as folder:
        store, run = Path(folder, "store"), Path(folder, "run")
        shared = ("--precision", precision, "--json") if precision else ("--json",)
        source = "--dataset", f"synthetic:{size}", "--data-dir", folder
        prepare = watch(*COMMAND, "prepare", *source, "--out", store, *shared, setup=cap)
        train = watch(*COMMAND, "train", "--dataset", store, "--out", run, *shared, *flags, setup=cap)
        graph, metrics = json.loads(prepare.output), json.loads(train.output)
        return {
            **{name: graph[name] for name in ("nodes", "edges", "features")},
            "seconds": prepare.seconds + train.seconds,
            "prepare": _cost(prepare, store),
            "train_and_score": _cost(train, run) | {"phases": metrics["seconds"]},
            "steps": metrics["steps"],
            "auroc": metrics["auroc"],
        }


def _cost(usage: Usage, output: Path) -> dict[str, Any]:
    """The peak on disk is what the command wrote, with its temporary files, at the worst moment."""
    kept = sum(file.stat().st_size for file in output.iterdir())
    return {
        "seconds": usage.seconds,
        "peak_private_gib": usage.private / _GIB,
        "peak_disk_gib": max(usage.disk, kept) / _GIB,
        "output_gib": kept / _GIB,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", action="append", metavar="NODES,EDGES,FEATURES", help="may be repeated")
    parser.add_argument("--cap-gib", type=float, default=4)
    parser.add_argument("--precision", choices=["fp32", "bf16", "fp16"], help="else the commands choose")
    parser.add_argument("--out", type=Path, default=RESULTS.with_name("scale.json"))
    parser.add_argument("flags", nargs="*", help="for train")
    options = parser.parse_args()

    sizes: list[dict[str, Any]] = []
    conditions = {name: getattr(options, name) for name in ("cap_gib", "precision", "flags")}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for size in options.size or SIZES:
        sizes.append(found := measure(size, *conditions.values()))
        found["times_as_long_as_the_first"] = found["seconds"] / sizes[0]["seconds"]
        print(json.dumps(found), flush=True)
        results = {"hardware": describe_host(), **conditions, "sizes": sizes}
        options.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
