"""Draw the README's chart, and print the performance page's tables, from the results file.

python -m bench.chart [--results FILE] [--out docs/speed.svg]
"""

import argparse
import fnmatch
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure as Drawing

from bench import outcome
from bench.environments import ROOT
from bench.outcome import Figure, duration
from bench.rows import ROWS

CHARTED = (
    "step-sage-arxiv", "step-*-products", "deep-sage-products", "shortcuts-products", "sample-products",
    "fused-products", "score-products", "pygod", "reading",
)  # fmt: skip
_OURS, _BEHIND, _INK, _FAINT = "#1f6fb2", "#c2532f", "#222222", "#666666"

Row = dict[str, Any]


def ordered_rows(results: dict[str, Any]) -> dict[str, Row]:
    found = results["rows"]
    return {row.name: found[row.name] for row in ROWS if row.name in found}


def draw(results: dict[str, Any], path: Path) -> None:
    """A bar for each charted row: our speed over that of its fastest peer."""
    named = ordered_rows(results)
    rows = [named[name] for pattern in CHARTED for name in fnmatch.filter(named, pattern)]
    ratios = [row["figures"][0]["value"] for row in rows]
    drawing = Drawing(figsize=(9.5, 1.1 + 0.32 * len(rows)), layout="constrained", facecolor="white")
    axes = drawing.subplots()
    colors = [_OURS if ratio >= 1 else _BEHIND for ratio in ratios]
    axes.barh([row["title"] for row in rows], ratios, 0.68, color=colors)
    for place, (row, ratio) in enumerate(zip(rows, ratios, strict=True)):
        ours, theirs = duration(next(iter(row["seconds"].values()))), duration(row["seconds"][row["peer"]])
        at: dict[str, Any] = {"xy": (max(ratio, 1), place), "textcoords": "offset points", "va": "center"}
        axes.annotate(f"{ratio:.1f}x", xytext=(4, 0), weight="bold", color=_INK, **at)
        axes.annotate(f"{ours} against {theirs} ({row['peer']})", xytext=(40, 0), size=8, color=_FAINT, **at)
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.set(xlim=(0, 2.3 * max([1, *ratios])), ylim=(len(rows) - 0.4, -0.6), xticks=[1], xticklabels=["1x"])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    machines = sorted({_machine(results["runs"][row["run"]]) for row in rows})
    drawing.suptitle(f"Speed beside the fastest peer for each task\n{'; '.join(machines)}", size=11)
    with matplotlib.rc_context({"svg.hashsalt": "ocgnn-scale"}):  # the same results give the same file
        drawing.savefig(path, metadata={"Date": None}, dpi=150)


def tables(results: dict[str, Any]) -> str:
    """Markdown: the rows with a peer, the rows without, and what they ran on."""
    rows = ordered_rows(results).values()
    beside = (
        [row["title"], duration(next(iter(row["seconds"].values()))), _peers(row), *_verdict(_figures(row))]
        for row in rows
        if row["peer"]
    )
    alone = (
        [row["title"], *_verdict([figure])] for row in rows if not row["peer"] for figure in _figures(row)
    )
    return "\n\n".join([
        _table(["Work", "Ours", "Peers, the fastest first", "Result", "Target"], beside),
        _table(["Work", "Result", "Target"], alone),
        "\n".join(dict.fromkeys(_provenance(results["runs"].values()))),
    ])  # fmt: skip


def _figures(row: Row) -> list[Figure]:
    return [Figure(**figure) for figure in row["figures"]]


def _peers(row: Row) -> str:
    peers = sorted(list(row["seconds"].items())[1:], key=lambda pair: pair[1])
    return "; ".join(f"{name} {duration(seconds)}" for name, seconds in peers if name != "gather only")


def _verdict(figures: Sequence[Figure]) -> list[str]:
    targets = (figure.target + ("" if figure.met else " **missed**") for figure in figures if figure.target)
    return ["; ".join(map(str, figures)), "; ".join(targets)]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def _machine(run: dict[str, Any]) -> str:
    return "{processor}, {cores} cores, {memory_gib:.0f} GiB".format(**run["hardware"])


def _provenance(runs: Iterable[dict[str, Any]]) -> Iterator[str]:
    for run in runs:
        yield f"- ocgnn-scale {run['version']} on {_machine(run)}, {run['began'][:10]}"
        for environment, versions in run["libraries"].items():
            yield f"- {environment}: {', '.join(f'{name} {number}' for name, number in versions.items())}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, default=outcome.RESULTS)
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "speed.svg", help="an .svg or a .png")
    options = parser.parse_args()
    if not options.results.exists():
        parser.error(f"there are no results in {options.results}; run python -m bench first")
    results = outcome.read(options.results)
    draw(results, options.out)
    print(tables(results))


if __name__ == "__main__":
    main()
