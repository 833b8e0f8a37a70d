"""Draw the README's chart, and write the tables of docs/performance.md, from the results file.

python -m bench.chart [--results FILE] [--out docs/speed.svg] [--page docs/performance.md]
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure as Drawing

from bench.environments import ROOT
from bench.speed import outcome
from bench.speed.outcome import Figure, duration
from bench.speed.processes import RELEASED
from bench.speed.rows import FLOOR, MERGED, ROWS

BEGIN, END = "<!-- written by python -m bench.chart -->", "<!-- end -->"
_OURS, _BEHIND, _INK, _FAINT = "#1f6fb2", "#c2532f", "#222222", "#666666"

Row = dict[str, Any]


def ordered_rows(results: dict[str, Any]) -> dict[str, Row]:
    found = results["rows"]
    return {row.name: found[row.name] for row in ROWS if row.name in found}


def draw(results: dict[str, Any], path: Path) -> None:
    """A bar for each row of equal work: our speed over that of its fastest peer."""
    found = results["rows"]
    rows = [found[row.name] for row in ROWS if row.equal_work and row.name in found]
    ratios = [row["figures"][0]["value"] for row in rows]
    drawing = Drawing(figsize=(9.5, 1.1 + 0.26 * len(rows)), layout="constrained", facecolor="white")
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
    drawing.suptitle(
        f"Speed beside the fastest peer on equal work; 1x is level\n{'; '.join(machines)}", size=11
    )
    with matplotlib.rc_context({"svg.hashsalt": "ocgnn-scale"}):  # the same results give the same file
        drawing.savefig(path, metadata={"Date": None}, dpi=150)


def tables(results: dict[str, Any]) -> str:
    """Markdown: the rows with a peer or a release beside them, the rows without, and what they ran on."""
    rows = ordered_rows(results).values()
    beside = [row for row in rows if row["peer"] or RELEASED in row["seconds"]]
    compared = (
        [row["title"], duration(next(iter(row["seconds"].values()))), _result(row), _others(row)]
        for row in beside
    )
    alone = ([row["title"], _result(row)] for row in rows if row not in beside)
    parts = [
        _table(["Work", "Ours", "Result", "The others, the fastest first"], compared),
        _table(["Work", "Result"], alone),
        "\n".join(dict.fromkeys(_provenance(results["runs"].values()))),
    ]
    return "\n\n".join(parts)


def write_tables(results: dict[str, Any], page: Path) -> None:
    before, rest = page.read_text().split(BEGIN)
    page.write_text(f"{before}{BEGIN}\n\n{tables(results)}\n\n{END}{rest.split(END)[1]}")


def _result(row: Row) -> str:
    return "; ".join(str(Figure(**figure)) for figure in row["figures"])


def _others(row: Row) -> str:
    others = sorted(list(row["seconds"].items())[1:], key=lambda pair: pair[1])
    return "; ".join(f"{name} {duration(seconds)}" for name, seconds in others if name not in (FLOOR, MERGED))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def _machine(run: dict[str, Any]) -> str:
    return "{processor}, {cores} cores, {memory_gib:.0f} GiB".format(**run["hardware"])


def _provenance(runs: Iterable[dict[str, Any]]) -> Iterator[str]:
    libraries: dict[str, list[str]] = {}
    for run in runs:
        yield f"- {_machine(run)}, {run['began'][:10]}"
        for environment, versions in run["libraries"].items():
            libraries.setdefault(environment, []).extend(map(" ".join, versions.items()))
    for environment, names in libraries.items():
        yield f"- {environment}: {', '.join(dict.fromkeys(names))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, default=outcome.RESULTS)
    parser.add_argument("--out", type=Path, default=ROOT / "docs" / "speed.svg", help="an .svg or a .png")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    options = parser.parse_args()
    if not options.results.exists():
        parser.error(f"there are no results in {options.results}; run python -m bench first")
    results = outcome.read(options.results)
    draw(results, options.out)
    write_tables(results, options.page)


if __name__ == "__main__":
    main()
