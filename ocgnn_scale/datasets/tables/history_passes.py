"""The compiled passes over `Histories`. Each takes the bounds of some nodes, and fills a record for each.

Amounts are added up as whole multiples of a unit, which is the node's largest amount over 2³⁰. Such sums are
exact in any order, and no pass tells the rows of one moment apart, so the order of the table never shows.
"""

from typing import Any

import numpy as np

from ocgnn_scale.system.jit import AHEAD, compiled, inner, prefetch

TICKS = 1 << 12
"""To a period. A row's age is counted in these, back from the end of the export. With no date it is -1."""

_OWN = "unit degree new main one_time dated peak peak_age latest total most latest_amount"
OWN = np.dtype([(name, np.float64) for name in _OWN.split()])
"""What a node's own rows show. The amounts among these are in its `unit`."""

AROUND = np.dtype([(name, np.float64) for name in ("degrees", "largest_degree", "joined", "latest")])
"""What its partners show: the sum and the largest of their degrees, and the two largest of their bursts."""

SHOWN = np.dtype([("degree", "i4"), ("peak_age", "i4"), ("burst", "f4"), ("latest", "f4")])
"""What a node shows its partners: their number, when its busiest period began, and its two bursts."""

PAIR = np.dtype([("partner", "i4"), ("rows", "i4"), ("total", "i8")])
"""A slot of the hash table in which one node's partners are counted."""

_NOBODY = 2**31 - 1


@inner
def _amount(value: float) -> float:
    return min(abs(value), 1e100) if value == value else 0.0


@inner
def _units(value: float, unit: float) -> int:
    return int(np.rint(_amount(value) / unit))


@compiled
def count_partners(bounds: Any, entries: Any, table: Any, is_first: Any, found: Any) -> None:
    """It also marks each pair's first row. `table` is empty before and after; its size is a power of two."""
    for node in range(len(found)):
        low, high = bounds[node], bounds[node + 1]
        largest, size = 1e-100, 1
        for row in range(low, high):
            largest = max(largest, _amount(entries[row].value))
        while size < 2 * (high - low) and size < len(table):
            size *= 2
        unit, degree, new = largest / 2**30, 0, 0
        for row in range(low, high):
            entry = entries[row]
            slot = (entry.partner * 0x61C8864680B583EB >> 32) & (size - 1)
            while table[slot].rows and table[slot].partner != entry.partner:
                slot = (slot + 1) & (size - 1)
            pair = table[slot]
            is_first[row] = pair.rows == 0
            degree += pair.rows == 0
            new += (pair.rows == 0) & (entry.age >= 0) & (entry.age < TICKS)
            pair.partner, pair.rows = entry.partner, min(pair.rows + 1, 2)
            pair.total += _units(entry.value, unit)
        best, one_time, main = 0, 0, _NOBODY
        for slot in range(size):
            best = max(best, table[slot].total)
            one_time = max(one_time, table[slot].total * (table[slot].rows == 1))
        for slot in range(size):
            pair = table[slot]
            main = min(main, pair.partner if (pair.rows > 0) & (pair.total == best) else _NOBODY)
            pair.rows, pair.total = 0, 0
        own = found[node]
        own.unit, own.degree, own.new, own.one_time = unit, degree, new, one_time
        own.main = main if degree else -1


@compiled
def slide_period(bounds: Any, entries: Any, found: Any) -> None:
    """The most rows, and the most of the amount, that any period holds. And what the latest one holds."""
    for node in range(len(found)):
        first, own = bounds[node], found[node]
        dated = peak = peak_age = latest = total = held = most = latest_amount = 0
        for row in range(bounds[node], bounds[node + 1]):
            age, amount = entries[row].age, _units(entries[row].value, own.unit)
            total += amount
            if age < 0:
                continue
            while entries[first].age - age >= TICKS:
                held -= _units(entries[first].value, own.unit)
                first += 1
            dated, held = dated + 1, held + amount
            most = max(most, held)
            if row + 1 - first >= peak:
                peak, peak_age = row + 1 - first, entries[first].age
            latest += age < TICKS
            latest_amount += amount * (age < TICKS)
        own.dated, own.peak, own.peak_age, own.latest = dated, peak, peak_age, latest
        own.total, own.most, own.latest_amount = total, most, latest_amount


@compiled
def look_at_partners(bounds: Any, entries: Any, is_first: Any, shown: Any, found: Any) -> None:
    """A node takes part in a partner's burst if one of their rows lies within that busiest period."""
    for node in range(len(found)):
        degrees = largest = 0
        joined = latest = 0.0
        for row in range(bounds[node], bounds[node + 1]):
            prefetch(shown, entries[min(row + AHEAD, len(entries) - 1)].partner)
            age, partner = entries[row].age, shown[entries[row].partner]
            degrees += partner.degree * is_first[row]
            largest = max(largest, partner.degree)
            takes_part = (age >= 0) & (age <= partner.peak_age) & (partner.peak_age - age < TICKS)
            joined = max(joined, partner.burst * takes_part)
            latest = max(latest, partner.latest * ((age >= 0) & (age < TICKS)))
        around = found[node]
        around.degrees, around.largest_degree, around.joined, around.latest = degrees, largest, joined, latest


@compiled
def pass_through(bounds: Any, sent: Any, received_bounds: Any, received: Any, units: Any, found: Any) -> None:
    """The largest amount that was both received and sent in one period, which ends with a row sent."""
    for node in range(len(found)):
        first_sent, first_received = bounds[node], received_bounds[node]
        upcoming, end, unit = first_received, received_bounds[node + 1], units[node]
        out = into = most = 0
        for row in range(bounds[node], bounds[node + 1]):
            age = sent[row].age
            if age < 0:
                break
            out += _units(sent[row].value, unit)
            while sent[first_sent].age - age >= TICKS:
                out -= _units(sent[first_sent].value, unit)
                first_sent += 1
            while upcoming < end and received[upcoming].age >= age:
                into += _units(received[upcoming].value, unit)
                upcoming += 1
            while first_received < upcoming and received[first_received].age - age >= TICKS:
                into -= _units(received[first_received].value, unit)
                first_received += 1
            most = max(most, min(out, into))
        found[node] = most * unit
