"""Time ocgnn-scale beside PyG, DGL, PyGOD and its own first release, on Linux, on the CPU.

    python -m bench --setup             build the peers' environments and the graphs under .peers/
    python -m bench                     every row
    python -m bench --only 'step-*'     some rows; --list names them
    python -m bench --quick             a rehearsal on tiny graphs, whose figures mean nothing

Each row first checks that the peers compute what we do. Its result replaces that row in the results file.
"""

import argparse
import os
import subprocess
import sys
import time
import traceback
from contextlib import closing
from datetime import UTC, datetime
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bench import environments
from bench.speed import graphs, outcome
from bench.speed.rows import ROWS, Row
from bench.speed.turns import Arena
from ocgnn_scale.benchmark.machine import describe_host


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", metavar="ROW", default=["*"], help="names, or patterns with *")
    parser.add_argument("--list", action="store_true", help="name the rows")
    parser.add_argument("--setup", action="store_true", help="prepare what the rows need, and time nothing")
    parser.add_argument("--quick", action="store_true", help="rehearse; the results go under .peers/")
    parser.add_argument("--seconds", type=float, default=0.4, help="of a contender's turn (default: 0.4)")
    parser.add_argument("--repeats", type=int, default=2, help="of a whole process (default: 2)")
    parser.add_argument("--out", type=Path, help="the results file (default: bench/results/speed.json)")
    options = parser.parse_args()

    for pattern in options.only:
        if not any(fnmatch(row.name, pattern) for row in ROWS):
            parser.error(f"no row is named {pattern}; --list names them")
    rows = [row for row in ROWS if any(fnmatch(row.name, pattern) for pattern in options.only)]
    if options.list:
        print("\n".join(f"{row.name:<24}{row.title}" for row in rows))
        return
    for name in ("pyg", "dgl"):
        environments.python(name)
    for graph in {"check", "arxiv", *(row.graph for row in rows if row.graph)}:
        graphs.table_files(options.quick) if graph == "tables" else graphs.store(graph, options.quick)
    if not options.setup:
        path = options.out or (environments.PEERS / "rehearsal.json" if options.quick else outcome.RESULTS)
        arena = Arena(seconds=options.seconds, repeats=options.repeats)
        if options.quick:
            arena = Arena(quick=True, seconds=0.02, rounds=1, repeats=1)
        with closing(arena):
            _run(rows, arena, path)


def _run(rows: list[Row], arena: Arena, path: Path) -> None:
    """A row that fails leaves its earlier result as it was, and does not hold up the others."""
    run, failed, began = _describe_run(arena), [], time.monotonic()
    for row in rows:
        try:
            found = row.measure(arena)
        except RuntimeError:
            traceback.print_exc(limit=0)
            failed.append(row.name)
            arena.close()
            continue
        outcome.merge(path, row.name, row.title, found, run)
        times = (f"{name} {outcome.duration(seconds)}" for name, seconds in found.seconds.items())
        print(f"[{time.monotonic() - began:3.0f} s] {row.name}: {'; '.join(map(str, found.figures))}")
        print(f"        {' | '.join(times)}", flush=True)
    if failed:
        sys.exit(f"error: these rows failed: {' '.join(failed)}")
    print(f"Wrote {path}")


def _describe_run(arena: Arena) -> dict[str, Any]:
    git = subprocess.run(
        "git describe --always --dirty", shell=True, capture_output=True, cwd=environments.ROOT
    )
    return {
        "began": datetime.now(UTC).isoformat(timespec="seconds"),
        "version": version("ocgnn-scale"),
        "commit": git.stdout.decode().strip(),
        "hardware": describe_host(),
        "environment": {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("OMP_", "MALLOC_", "NUMBA_NUM"))
        },
        "libraries": arena.versions,  # filled in as the contenders run
    }


if __name__ == "__main__":
    main()
