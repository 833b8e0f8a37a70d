"""Statistics that need a node's rows together: its partners, its medians, its busiest and its latest period.

They are the same for every relation and direction, and know nothing of any pattern of fraud. A node's values
depend on its own rows, on its partners' rows and on the date at which the export ends.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ocgnn_scale.datasets.tables import histories
from ocgnn_scale.datasets.tables import history_passes as passes
from ocgnn_scale.datasets.tables.edge_rows import EdgeRows
from ocgnn_scale.datasets.tables.histories import PERIODS, Clock
from ocgnn_scale.datasets.tables.measures import Measure
from ocgnn_scale.system import memory
from ocgnn_scale.system.threads import in_threads

_MEDIANS = 4  # columns of numbers that get one, since each takes a sort

# In these names, {} stands for the amount.
_DEGREE = "number of partners"
_LARGEST_DEGREE = "partners' largest degree"
_BURST = "burst of edges"
_OVER_MEDIAN = "most {} in a period, over its median"
_LATEST_BURST = "burst of edges in the latest period"
_LATEST_AMOUNT = "{} in the latest period, over all before"
_NEW_PARTNERS = "new partners in the latest period"
_ONE_TIME = "largest {} with a one-time partner, over its median"
_JOINED_BURST = "partner's burst that it took part in"
_PARTNER_LATEST = "partner's burst in the latest period"
_PASSED = "most {} passed straight through"
_PASSED_SHARE = "share of {} passed straight through"

_OF_MAIN_PARTNER = ("number of edges", "total {}", "largest {}", _BURST, _LATEST_AMOUNT, _PASSED_SHARE)
_SECOND_GENERATION = (
    *(_LATEST_BURST, _LATEST_AMOUNT, _NEW_PARTNERS, _ONE_TIME),
    *(_JOINED_BURST, _PARTNER_LATEST, _PASSED, _PASSED_SHARE),
)
_SIGNALS = (_LARGEST_DEGREE, _BURST, _OVER_MEDIAN, *_SECOND_GENERATION)

Values = NDArray[np.float64]
Statistics = dict[str, Values]


class Behavior:
    """Of one relation. Each list has the sources first, and then the targets.

    The first column of numbers is the amount. A node's main partner has most of it. The first `generation`
    lacks the columns on the latest period, on the partners' bursts and on amounts that pass through.
    """

    def __init__(
        self, rows: EdgeRows, counts: list[Values], clock: Clock | None, one_type: bool, generation: int
    ) -> None:
        self.rows, self.counts, self.one_type = rows, counts, one_type
        self.is_timed, self.has_latest = clock is not None, clock is not None and generation > 1
        self.numbers = [at for at, one in enumerate(rows.fields) if one.kind == "number" and not one.part]
        self.amount = rows.fields[self.numbers[0]].name if self.numbers else ""
        self.sides = histories.gather(rows, counts, clock, self.numbers[0] if self.numbers else None)
        # What the first pass over a side leaves for the second
        self.is_first = [memory.allocate(len(rows), np.bool_) for _ in counts]
        self.shown = [memory.allocate(len(count), passes.SHOWN) for count in counts]
        self.main = [memory.allocate(len(count), np.intp) for count in counts]
        self.units, self.totals = ([memory.allocate(len(c), np.float64) for c in counts] for _ in range(2))

    def measures(self, plain: Sequence[Statistics], words: Sequence[str]) -> list[list[Measure]]:
        """`plain` has the statistics of edge_statistics.py, and `words` a name for each side."""
        own = [self._of_own_rows(side) for side in (0, 1)]
        sides = [
            {_DEGREE: self.shown[side]["degree"].astype(np.float64)}
            | self._in_blocks(side, self._partners)
            | own[side]
            for side in (0, 1)
        ]
        if self.has_latest and self.one_type and self.amount:
            sides[0] |= self._in_blocks(0, self._passed)
        measures = [
            [self._measure(f"{what} ({word})", what, row) for what, row in side.items()]
            for side, word in zip(sides, words, strict=True)
        ]
        # Money that passes through shows in what the partner does next, in either direction.
        amount = next((one.name for one in self.rows.fields if one.kind == "number"), "")
        wanted = [name.format(amount) for name in _OF_MAIN_PARTNER if self.one_type and amount]
        copied = [
            (side, what, f"main partner ({words[side]}): {what} ({words[theirs]})", row)
            for side in (0, 1)
            for theirs in (0, 1)
            for what, row in (plain[theirs] | sides[theirs]).items()
            if what in wanted
        ]
        for (side, what, title, _), row in zip(copied, in_threads(self._at_main, copied), strict=True):
            measures[side].append(self._measure(title, what, row))
        return measures

    def _measure(self, title: str, what: str, values: Values) -> Measure:
        def is_among(names: Sequence[str]) -> bool:
            return self.has_latest and what in (name.format(self.amount) for name in names)

        return Measure(title, values, (), 1 + is_among(_SECOND_GENERATION), is_among(_SIGNALS))

    def _at_main(self, job: tuple[int, str, str, Values]) -> Values:
        main, values = self.main[job[0]], job[3]
        found = values.take(main, out=memory.allocate(len(main), np.float64), mode="clip")
        found[main < 0] = np.nan
        return found

    def _in_blocks(self, side: int, describe: Callable[[int, slice], Statistics]) -> Statistics:
        """Statistics of all nodes from those of each block. They are NaN at a node that has no row."""

        def of_block(nodes: slice) -> Statistics:
            with np.errstate(invalid="ignore", divide="ignore"):
                named = describe(side, nodes)
            return {name: np.where(self.counts[side][nodes], row, np.nan) for name, row in named.items()}

        blocks, found = self.sides[side].blocks(), {}
        for nodes, named in zip(blocks, in_threads(of_block, blocks), strict=True):
            for name, values in named.items():
                if name not in found:
                    found[name] = memory.allocate(len(self.counts[side]), np.float64)
                found[name][nodes] = values
        return found

    def _of_own_rows(self, side: int) -> Statistics:
        columns = {
            f"median {self.rows.fields[at].name}": self.sides[side].entries["value"]
            if at == self.numbers[0]
            else histories.by_node(self.sides[side], self.rows.ends[side], self.rows.values[at])
            for at in self.numbers[:_MEDIANS]
        }
        return self._in_blocks(side, partial(self._own, columns))

    def _own(self, columns: Statistics, side: int, nodes: slice) -> Statistics:
        bounds, entries = self.sides[side].bounds(nodes), self.sides[side].entries
        own, rows = np.zeros(len(bounds) - 1, passes.OWN), slice(bounds[0], bounds[-1])
        most = min(int(np.diff(bounds).max(initial=0)), len(self.sides[1 - side]))  # partners of one node
        table = memory.allocate(1 << (2 * most).bit_length(), passes.PAIR)
        passes.count_partners(bounds, entries, table, self.is_first[side], own)
        shown, unit = self.shown[side][nodes], own["unit"]
        shown["degree"], self.main[side][nodes] = own["degree"], own["main"]
        named = {name: _medians(bounds, column[rows]) for name, column in columns.items()}
        if not self.is_timed:
            return named

        passes.slide_period(bounds, entries, own)
        self.units[side][nodes], self.totals[side][nodes] = unit, own["total"] * unit
        burst = _burst(own["peak"], own["dated"] / PERIODS)
        latest = _burst(own["latest"], (own["dated"] - own["latest"]) / (PERIODS - 1))
        shown["peak_age"], shown["burst"], shown["latest"] = own["peak_age"], burst, latest
        named |= {"most edges in a period": own["peak"], _BURST: burst}
        if self.has_latest:
            named |= {_LATEST_BURST: latest, _NEW_PARTNERS: own["new"]}
        if not self.amount:
            return named

        values, typical = entries["value"][rows], named[f"median {self.amount}"]
        if not ((values >= 0) & (values < np.inf)).all():
            typical = _medians(bounds, np.abs(np.nan_to_num(values)))
        typical = np.where(typical > 0, typical, np.nan) / unit
        amounts = {
            "most {} in a period": own["most"] * unit,
            "share of {} in its busiest period": own["most"] / own["total"].clip(min=1),
            _OVER_MEDIAN: own["most"] / typical,
        }
        if self.has_latest:
            amounts[_LATEST_AMOUNT] = own["latest_amount"] / (own["total"] - own["latest_amount"] + typical)
            amounts[_ONE_TIME] = own["one_time"] / typical
        return named | {name.format(self.amount): row for name, row in amounts.items()}

    def _partners(self, side: int, nodes: slice) -> Statistics:
        bounds, entries = self.sides[side].bounds(nodes), self.sides[side].entries
        around = np.zeros(len(bounds) - 1, passes.AROUND)
        passes.look_at_partners(bounds, entries, self.is_first[side], self.shown[1 - side], around)
        named = {
            "partners' mean degree": around["degrees"] / self.shown[side]["degree"][nodes],
            _LARGEST_DEGREE: around["largest_degree"],
        }
        if self.has_latest:
            named |= {_JOINED_BURST: around["joined"], _PARTNER_LATEST: around["latest"]}
        return named

    def _passed(self, _: int, nodes: slice) -> Statistics:
        (sent, received), units = self.sides, np.maximum(*(units[nodes] for units in self.units))
        passed = np.zeros(len(units))
        passes.pass_through(
            sent.bounds(nodes), sent.entries, received.bounds(nodes), received.entries, units, passed
        )
        share = passed / np.maximum(*(totals[nodes] for totals in self.totals))
        return {_PASSED.format(self.amount): passed, _PASSED_SHARE.format(self.amount): share}


def _burst(count: Values, usual: Values) -> Values:
    """In standard deviations of a Poisson count, with a floor for nodes that have few rows."""
    burst: Values = (count - usual) / np.sqrt(usual + 0.3)
    return burst


def _medians(bounds: NDArray[np.int64], values: Values) -> Values:
    """In float32, whose bits fit beside the node in one key. Empty cells sort last, and are left out."""

    def flipped(bits: NDArray[Any]) -> NDArray[np.int32]:
        """Negative floats fall as their bits rise. This puts them in order, and back."""
        ordered: NDArray[np.int32] = bits ^ (bits >> 31 & 0x7FFFFFFF)
        return ordered

    counts, firsts = np.diff(bounds), bounds[:-1] - bounds[0]
    if not len(values):
        return np.full(len(counts), np.nan)
    keys, single = (
        np.repeat(np.arange(len(counts)) << 32, counts),
        values.clip(-1e38, 1e38).astype(np.float32),
    )
    if len(gaps := np.flatnonzero(~np.isfinite(values))):
        single[gaps] = np.inf
        counts = counts - np.bincount(keys[gaps] >> 32, minlength=len(counts))
    keys += flipped(single.view(np.int32))
    keys.sort()
    middle = keys.take(firsts + np.stack([(counts - 1) // 2, counts // 2]), mode="clip")
    medians = flipped(middle.astype(np.int32)).view(np.float32).mean(axis=0, dtype=np.float64)
    return np.where(counts > 0, medians, np.nan)
