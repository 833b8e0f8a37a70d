"""snapml's GraphFeaturePreprocessor with XGBoost. `bench.edge_speed` runs this in the peer's environment.

    python -m bench.edge_peer EDGES.npz OUT.npz THREADS

EDGES holds `edges` (id, source, target, time and the edge's own columns), the `labels` of the first of them,
and `has_amount`. OUT gets `scores`, `seconds`, `cpu_seconds` and `threads`, with one entry for each window.
"""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

WINDOWS = (8, 64, 512, 4096)
"""It looks back over the training span divided by each of these."""

_BATCH = 128  # faster than larger ones. Within a batch, an edge sees those after it.
_LARGEST = 1e38  # some of its moments overflow, and XGBoost refuses an infinity


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    scores: NDArray[Any]


def timed(work: Callable[[], NDArray[Any]], repeats: int) -> Timing:
    """The quickest of some runs."""

    def once() -> Timing:
        began, cpu = time.perf_counter(), time.process_time()
        scores = work()
        return Timing(time.perf_counter() - began, time.process_time() - cpu, scores)

    return min((once() for _ in range(repeats)), key=lambda run: run.seconds)


def run(
    edges: NDArray[np.float64], labels: NDArray[np.int64], has_amount: bool, fraction: int, cores: int
) -> tuple[Timing, int]:
    """With the preprocessor's default features, and the number of threads that suits it best."""
    from snapml import GraphFeaturePreprocessor
    from xgboost import XGBClassifier

    window = max(1, int(edges[len(labels), 3] / fraction))
    settings: dict[str, Any] = {"vertex_stats_cols": [3, 4] if has_amount else [3]}
    settings |= dict.fromkeys(("time_window", "vertex_stats_tw", "fan_tw"), window)

    def features(threads: int, count: int = len(edges)) -> NDArray[np.float32]:
        preprocessor = GraphFeaturePreprocessor()
        preprocessor.set_params(settings | {"num_threads": threads})
        batches = (preprocessor.transform(edges[first : first + _BATCH]) for first in range(0, count, _BATCH))
        with np.errstate(over="ignore"):
            found = np.concatenate([batch[:, 4:] for batch in batches], dtype=np.float32)  # no ids or time
        return found.clip(-_LARGEST, _LARGEST, out=found)

    threads = min({1, cores}, key=lambda count: timed(lambda: features(count, len(edges) // 8), 1).seconds)
    known = np.flatnonzero(labels >= 0)
    trees = XGBClassifier(n_jobs=cores).fit(features(threads, len(labels))[known], labels[known])
    return timed(lambda: trees.predict_proba(features(threads))[:, 1], 2), threads


def main() -> None:
    given, cores = np.load(sys.argv[1]), int(sys.argv[3])
    timings, threads = zip(
        *(run(given["edges"], given["labels"], bool(given["has_amount"]), one, cores) for one in WINDOWS),
        strict=True,
    )
    np.savez(
        sys.argv[2], threads=threads, **dict(zip(Timing._fields, zip(*timings, strict=True), strict=True))
    )


if __name__ == "__main__":
    main()
