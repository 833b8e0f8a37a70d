"""The customers and merchants of the demo bank, and the rows that are booked for them."""

from collections import defaultdict
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

FIRST_DAY = np.datetime64("2026-03-01", "s")
HISTORY, DAYS = 61, 92
"""March and April are the history, and May is the month of alerts. Times count days from `FIRST_DAY`."""

CUSTOMERS, MERCHANTS = 2500, 150
HONEST = -1  # in place of the number of a ring

# For each segment its share of the customers, its median income a year, and its range of ages.
_SEGMENTS = {
    "personal": (0.68, 34_000, (23, 66)),
    "student": (0.10, 9_000, (18, 28)),
    "retired": (0.15, 22_000, (63, 90)),
    "business": (0.07, 160_000, (28, 68)),
}
# For each trade its share of the merchants, and its median price.
_TRADES = {
    "groceries": (0.24, 28),
    "restaurant": (0.24, 24),
    "fuel": (0.08, 55),
    "clothing": (0.14, 65),
    "games": (0.10, 12),
    "electronics": (0.08, 190),
    "travel": (0.07, 320),
    "crypto": (0.05, 240),
}
_NEW_A_DAY = 2  # accounts that are opened
_BUSY_HOURS = np.array([2, 1, 1, 1, 1, 2, 5, 9, 13, 15, 16, 17, 20, 18, 16, 16, 18, 20, 20, 17, 13, 10, 7, 4])


class Ledger:
    """Arguments of the methods that book rows are broadcast against each other."""

    def __init__(self, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        shares, incomes, ages = map(np.array, zip(*_SEGMENTS.values(), strict=True))
        kind = rng.choice(len(shares), CUSTOMERS, p=shares)
        self.segment = np.array(list(_SEGMENTS))[kind]
        self.income = self.around(incomes[kind], 0.45).round(-2)
        self.age = rng.integers(*ages[kind].T)
        recent = np.arange(_NEW_A_DAY * DAYS) // _NEW_A_DAY
        earlier = -np.ceil(rng.exponential(1100, CUSTOMERS - len(recent)))
        self.opened = np.concatenate([np.sort(earlier), recent])
        self.activity = self.around(np.where(self.segment == "business", 2.2, 1), 0.55)

        shares, prices = map(np.array, zip(*_TRADES.values(), strict=True))
        kind = rng.permutation(np.repeat(np.arange(len(shares)), np.ceil(shares * MERCHANTS).astype(int)))
        self.trade, self.price = np.array(list(_TRADES))[kind[:MERCHANTS]], prices[kind[:MERCHANTS]]
        popularity = 1 / (2 + rng.permutation(MERCHANTS)) / np.sqrt(self.price)
        self.popularity = popularity / popularity.sum()

        self.devices = 0
        self.phone = self.new_devices(CUSTOMERS)
        self.members: list[tuple[int, str, int, float]] = []
        """Of each customer in a ring: the customer, the kind of ring, its number and the time it began."""
        self._rows: dict[str, list[Array]] = defaultdict(list)

    def transfer(
        self, payer: ArrayLike, payee: ArrayLike, time: ArrayLike, amount: ArrayLike, ring: int = HONEST
    ) -> None:
        self._book("transfer", payer, payee, time, amount, ring)

    def purchase(
        self, buyer: ArrayLike, merchant: ArrayLike, time: ArrayLike, amount: ArrayLike, ring: int = HONEST
    ) -> None:
        self._book("purchase", buyer, merchant, time, amount, ring)

    def login(self, customer: ArrayLike, device: ArrayLike, time: ArrayLike, ring: int = HONEST) -> None:
        self._book("login", customer, device, time, 0, ring)

    def rows(self, relation: str) -> Array:
        """[source, target, time, amount, ring; rows] in order of time, among accounts that are open."""
        rows = np.concatenate(self._rows[relation], axis=1)
        source, target, time = rows[0].astype(int), rows[1].astype(int), rows[2]
        kept = (time >= np.maximum(0, self.opened[source])) & (time < DAYS)
        if relation == "transfer":
            kept &= (time >= self.opened[target]) & (source != target)
        return rows[:, kept][:, time[kept].argsort(kind="stable")]

    def around(self, median: ArrayLike, spread: float, size: SupportsIndex | None = None) -> Array:
        """Log-normal values."""
        return np.asarray(self.rng.lognormal(np.log(median), spread, size))

    def daytime(self, days: ArrayLike) -> Array:
        """A time on each of these days, more often by day than by night."""
        hours = self.rng.choice(24, np.shape(days), p=_BUSY_HOURS / _BUSY_HOURS.sum())
        return np.asarray(np.floor(days) + (hours + self.rng.random(np.shape(days))) / 24)

    def moments(self, count: int) -> Array:
        """Times anywhere in the three months."""
        return self.daytime(self.rng.integers(DAYS, size=count))

    def people(self, count: SupportsIndex, *segments: str) -> Array:
        """Distinct customers of these segments. By default they are any but businesses."""
        allowed = np.isin(self.segment, segments) if segments else self.segment != "business"
        return self.rng.choice(np.flatnonzero(allowed), count, replace=False)

    def shops(self, count: SupportsIndex, *trades: str) -> Array:
        """Merchants of these trades, or of any, the popular ones more often."""
        weights = self.popularity * (np.isin(self.trade, trades) if trades else 1)
        return self.rng.choice(MERCHANTS, count, p=weights / weights.sum())

    def new_devices(self, count: int) -> Array:
        self.devices += count
        return np.arange(self.devices - count, self.devices)

    def _book(self, relation: str, *columns: ArrayLike) -> None:
        self._rows[relation].append(np.stack([column.ravel() for column in np.broadcast_arrays(*columns)]))
