"""Numbers, times and the user's own names, as they stand in a sentence."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ocgnn_scale.graph.events import Events
from ocgnn_scale.graph.times import DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_UNITS = {"second": 1, "minute": 60, "hour": 3_600, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}
_UNITS["year"] = 365 * DAY


def figure(value: float) -> str:
    """Three digits or so: 3,120 or 4.25."""
    return (f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value + 0.0:.3g}").replace("-", "−")


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 or share == 0 else f"{100 * share:.2g}%"


def noun(name: str, count: float, kind: str = "node") -> str:
    """A type or a relation is named by the user, so it changes its ending only where that is sure to work."""
    if not name.isalpha() or re.search("(ss|us|ies|ses|[^aeou]y|x|[cs]h|ed)$", name):
        return f"{kind}{'s' * (count != 1)} of type {name}"
    return name.removesuffix("s") + "s" * (count != 1)


def counted(count: int, name: str, kind: str = "node") -> str:
    return f"{count:,} {noun(name, count, kind)}"


def edge_name(events: Events) -> str:
    """What one of these edges is called. The one relation of a plain table has no name."""
    if events.key[1] != "edges":
        return events.key[1]
    return "transaction" if events.amount else "edge"


def _fits(count: float) -> bool:
    """Whether a length is told in a unit of which it has this many."""
    return count == 1 or count >= 1.5


@dataclass(frozen=True)
class Calendar:
    """Times in UTC, or step numbers. The year is left out where the data is too short to leave a doubt."""

    start: float
    end: float
    in_steps: bool

    @classmethod
    def of(cls, *timed: Events) -> "Calendar":
        starts, ends = ([events.times[at] for events in timed if len(events)] for at in (0, -1))
        return cls(min(starts, default=0.0), max(ends, default=0.0), any(one.in_steps for one in timed))

    def day(self, moment: float, *, year: bool = False, short: bool = False) -> str:
        if not self._has_dates:
            return f"step {moment:.15g}"
        date = _EPOCH + timedelta(seconds=moment)
        text = f"{date.day} {_MONTHS[date.month - 1][: 3 if short else None]}"
        return f"{text} {date.year}" if year or self.end - self.start > 300 * DAY else text

    def moment(self, moment: float) -> str:
        """Such as "9 Mar 14:05". Midnight is what a table without times of day holds, and is left out."""
        if not self._has_dates or not moment % DAY:
            return self.day(moment, short=True)
        clock = "%H:%M:%S" if self.end - self.start < 2 * DAY else "%H:%M"
        return f"{self.day(moment, short=True)} {_EPOCH + timedelta(seconds=moment):{clock}}"

    def during(self, start: float, end: float) -> str:
        """Such as "on 9 March" or "on 9–10 March"."""
        first, last = self.day(start), self.day(end)
        if not self._has_dates:
            return f"at {first}" if start == end else f"in steps {start:.15g} to {end:.15g}"
        if self.end - self.start < 2 * DAY and self.start % DAY:
            first, last = self.moment(start), self.moment(end)
            return f"on {first}" if start == end else f"from {first} to {last}"
        if first == last:
            return f"on {first}"
        same_month = first.split()[1:] == last.split()[1:]
        return f"on {first.split()[0]}–{last}" if same_month else f"from {first} to {last}"

    def within(self, start: float, end: float) -> str:
        """Such as "within 3 hours on 9 March"."""
        return f"within {self.length(end - start)} " * bool(end > start) + self.during(start, end)

    def length(self, length: float, *, nearest: bool = False) -> str:
        """Rounded up, as after "within", or to the `nearest`."""
        units = {"step": 1} if self.in_steps else dict(list(_UNITS.items())[:4])
        unit = next((name for name in reversed(units) if _fits(length / units[name])), next(iter(units)))
        return counted(max(1, (round if nearest else math.ceil)(length / units[unit])), unit)

    def rate(self, count: float, length: float) -> str:
        """Such as "2 a week": in the shortest unit that holds at least one."""
        units = {"a step": 1} | {f"in {10**power:,} steps": 10**power for power in range(1, 7)}
        if not self.in_steps:
            units = {f"{'an' if name == 'hour' else 'a'} {name}": size for name, size in _UNITS.items()}
        for unit, size in units.items():
            if size <= length and count * size >= 0.95 * length:
                return f"{count * size / length:,.0f} {unit}"
        return f"{count:,.0f} in {self.length(length)}"

    @property
    def _has_dates(self) -> bool:
        return not self.in_steps and -6e10 < self.start <= self.end < 2.5e11
