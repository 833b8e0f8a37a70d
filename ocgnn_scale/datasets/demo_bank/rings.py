"""The demo bank's fraud. Every member of a ring also goes on living as an honest customer does."""

from collections.abc import Callable

import numpy as np

from ocgnn_scale.datasets.demo_bank.ledger import DAYS, Array, Ledger

_RINGS_OF_A_KIND = 8


def plant(bank: Ledger) -> None:
    """The rings of each kind begin at times that are spread over the three months."""
    rng, free = bank.rng, bank.segment != "business"
    step = (DAYS - 6) / _RINGS_OF_A_KIND
    plans = [
        (float(bank.daytime(2 + step * (turn + rng.random()))), kind)
        for kind in KINDS
        for turn in range(_RINGS_OF_A_KIND)
    ]
    for ring, (start, kind) in enumerate(sorted(plans), 1):
        act, fewest, most = KINDS[kind]
        candidates = np.flatnonzero(free & (bank.opened < start - 1))
        members = rng.choice(candidates, rng.integers(fewest, most + 1), replace=False)
        free[members] = False
        bank.members += [(member, kind, ring, start) for member in members.tolist()]
        act(bank, members, start, ring)


def _mules(bank: Ledger, members: Array, start: float, ring: int) -> None:
    """One account splits a sum among mules, who pass it on to a collector within hours. That is repeated."""
    rng, (source, collector), mules = bank.rng, members[:2], members[2:]
    for time in start + np.r_[0, rng.uniform(2, 12, rng.integers(1, 3))]:
        paid, amounts = time + rng.uniform(0, 0.2, len(mules)), bank.around(1100, 0.35, len(mules))
        bank.transfer(source, mules, paid, amounts, ring)
        kept = rng.uniform(0.03, 0.1, len(mules))
        bank.transfer(mules, collector, paid + rng.uniform(0.02, 0.7, len(mules)), amounts * (1 - kept), ring)


def _takeover(bank: Ledger, members: Array, start: float, ring: int) -> None:
    """One new device logs in to several accounts, and empties each into the same account."""
    rng, drop, victims = bank.rng, members[0], members[1:]
    device, entered = bank.new_devices(1), start + np.r_[0, rng.uniform(0, 3, len(victims) - 1)]
    bank.login(members, device, np.r_[start, entered], ring)
    for victim, time in zip(victims, entered, strict=True):
        count = rng.integers(1, 4)
        bank.transfer(
            victim, drop, time + rng.uniform(0.002, 0.04, count), bank.around(700, 0.5, count), ring
        )


def _round_trip(bank: Ledger, members: Array, start: float, ring: int) -> None:
    """The same money goes round a circle two or three times, and shrinks a little at each step."""
    payers = np.tile(members, bank.rng.integers(2, 4))
    times = start + np.r_[0, bank.rng.uniform(0.05, 0.8, len(payers) - 1)].cumsum()
    amounts = bank.around(2200, 0.5) * bank.rng.uniform(0.97, 1, len(payers)).cumprod()
    bank.transfer(payers, np.roll(payers, -1), times, amounts, ring)


def _scam(bank: Ledger, members: Array, start: float, ring: int) -> None:
    """Sellers on one device take payments from strangers for a week, and buy crypto with each."""
    rng, device, exchange = bank.rng, bank.new_devices(1), bank.shops(1, "crypto")
    for seller in members:
        buyers = bank.people(rng.integers(5, 12))
        times, amounts = start + rng.uniform(0, 7, len(buyers)), bank.around(260, 0.4, len(buyers)).round()
        bank.login(seller, device, [start, *times[:2]], ring)
        bank.transfer(buyers, seller, times, amounts, ring)
        bank.purchase(seller, exchange, times + rng.uniform(0.02, 0.5, len(buyers)), amounts * 0.95, ring)


def _card_testing(bank: Ledger, members: Array, start: float, ring: int) -> None:
    """Stolen cards are tried from one device with tiny purchases, and then used for a large one."""
    rng, device, shop = bank.rng, bank.new_devices(1), bank.shops(1, "games")
    for holder, time in zip(members, start + np.r_[0, rng.uniform(0, 2, len(members) - 1)], strict=True):
        count = rng.integers(3, 8)
        bank.login(holder, device, time, ring)
        bank.purchase(holder, shop, time + rng.uniform(0, 0.02, count), rng.uniform(0.5, 3, count), ring)
        bank.purchase(
            holder, bank.shops(1, "electronics"), time + rng.uniform(0.1, 1), bank.around(900, 0.3), ring
        )


def _structuring(bank: Ledger, members: Array, start: float, ring: int) -> None:
    """For two weeks, several accounts pay one in sums just below 1,000. No single day stands out."""
    for payer in members[1:]:
        count = bank.rng.integers(3, 7)
        times = start + np.r_[bank.rng.random(), bank.rng.uniform(1, 14, count - 1)]
        bank.transfer(payer, members[0], times, bank.rng.integers(88, 100, count) * 10, ring)


KINDS: dict[str, tuple[Callable[[Ledger, Array, float, int], None], int, int]] = {
    "mules": (_mules, 4, 7),
    "takeover": (_takeover, 3, 6),
    "round trip": (_round_trip, 3, 5),
    "scam": (_scam, 2, 3),
    "card testing": (_card_testing, 3, 5),
    "structuring": (_structuring, 3, 4),
}
"""For each kind of ring: what it does, and its fewest and most members."""
