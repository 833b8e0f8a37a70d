"""What a row of the benchmark yields, and the file that keeps it."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parents[1] / "results" / "speed.json"

Turns = dict[str, list[float]]
"""For each contender, ours first, the seconds that the work took in each of its turns."""


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    spread: Sequence[float] = ()
    """The least and the greatest value over the turns, where there were several."""

    def __str__(self) -> str:
        spread = f" ({' to '.join(map(rounded, self.spread))})" if self.spread else ""
        return f"{rounded(self.value)}{self.unit}{spread} {self.what}"


@dataclass
class Outcome:
    seconds: dict[str, float]
    """The median by contender, ours first."""
    figures: list[Figure]
    peer: str | None = None
    """The fastest peer, where the first figure is our speed over its speed."""
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, turns: Turns, peers: Sequence[str] = ()) -> "Outcome":
        seconds = {name: statistics.median(values) for name, values in turns.items()}
        peer = min(peers, key=seconds.__getitem__, default=None)
        figures = [] if peer is None else [ratio("as fast", turns[peer], next(iter(turns.values())))]
        return cls(seconds, figures, peer, {"turns": turns})


def ratio(what: str, above: Sequence[float], below: Sequence[float]) -> Figure:
    """The ratio of two medians, with the range of the ratios of turns that followed each other."""
    paired = [a / b for a, b in zip(above, below, strict=False)]
    spread = [min(paired), max(paired)] if len(paired) > 1 else []
    return Figure(what, statistics.median(above) / statistics.median(below), "x", spread)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{rounded(seconds)} s" if seconds >= 1 else f"{rounded(1e3 * seconds)} ms"


def read(path: Path) -> dict[str, Any]:
    """`rows` by name, each naming one of `runs`, which hold the hardware and the versions."""
    results: dict[str, Any] = json.loads(path.read_bytes()) if path.exists() else {"rows": {}, "runs": {}}
    return results


def merge(path: Path, name: str, title: str, outcome: Outcome, run: dict[str, Any]) -> None:
    """Replace one row whole, so that no ratio ever mixes two runs."""
    results = read(path)
    rows = results["rows"] | {name: {"title": title, "run": run["began"], **asdict(outcome)}}
    runs = results["runs"] | {run["began"]: run}
    runs = {row["run"]: runs[row["run"]] for row in rows.values()}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps({"rows": rows, "runs": runs}, indent=1) + "\n")
    draft.replace(path)
