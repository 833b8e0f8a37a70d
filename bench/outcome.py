"""What a row of the benchmark yields, and the file that keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results" / "speed.json"


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def target(self) -> str:
        bounds = {"≥": self.at_least, "≤": self.at_most}
        return ", ".join(
            f"{sign} {bound:g}{self.unit}" for sign, bound in bounds.items() if bound is not None
        )

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self) -> str:
        return f"{rounded(self.value)}{self.unit} {self.what}"


@dataclass
class Outcome:
    seconds: dict[str, float]
    """By contender, ours first."""
    figures: list[Figure]
    peer: str | None = None
    """The fastest peer, where the first figure is our speed over its speed."""
    details: dict[str, Any] = field(default_factory=dict)


def against_peers(seconds: dict[str, float], peers: list[str], target: float | None) -> Outcome:
    peer = min(peers, key=seconds.__getitem__)
    ratio = seconds[peer] / next(iter(seconds.values()))
    return Outcome(seconds, [Figure("as fast", ratio, "x", at_least=target)], peer)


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
