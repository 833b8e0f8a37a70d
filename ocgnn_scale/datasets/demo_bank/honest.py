"""What the demo bank's honest customers do. Much of it looks like fraud from one side."""

import numpy as np

from ocgnn_scale.datasets.demo_bank.ledger import CUSTOMERS, DAYS, Array, Ledger

_MONTHS = np.array([[0], [31], [61]])  # the day on which each begins
_FRIENDS, _FAVOURITE_SHOPS = 5, 6


def live(bank: Ledger) -> None:
    for habit in (_shop, _pay_friends, _log_in, _pay_wages, _pay_rent, _pay_suppliers):
        habit(bank)
    for occasion, count in ((_collect_for_a_gift, 40), (_buy_a_car, 45), (_lend, 40), (_go_on_a_spree, 70)):
        for time in bank.moments(count):
            occasion(bank, time)


def _repeated(bank: Ledger, a_day: float) -> Array:
    """A customer for each row of something that the average customer does at this rate."""
    return np.repeat(np.arange(CUSTOMERS), bank.rng.poisson(a_day * DAYS * bank.activity))


def _shop(bank: Ledger) -> None:
    rng, buyers = bank.rng, _repeated(bank, 0.13)
    favourites = bank.shops(CUSTOMERS * _FAVOURITE_SHOPS).reshape(CUSTOMERS, -1)
    usual = favourites[buyers, rng.integers(_FAVOURITE_SHOPS, size=len(buyers))]
    shops = np.where(rng.random(len(buyers)) < 0.75, usual, bank.shops(len(buyers)))
    prices = bank.price[shops] * (bank.income[buyers] / 34_000) ** 0.3
    bank.purchase(buyers, shops, bank.moments(len(buyers)), bank.around(prices, 0.6))


def _pay_friends(bank: Ledger) -> None:
    """Friends are near each other in one order of the customers, so they have friends in common."""
    rng, payers = bank.rng, _repeated(bank, 0.05)
    order = rng.permutation(CUSTOMERS)
    friends = order[(order.argsort()[:, None] + rng.integers(-9, 10, (CUSTOMERS, _FRIENDS))) % CUSTOMERS]
    usual = friends[payers, rng.integers(_FRIENDS, size=len(payers))]
    payees = np.where(rng.random(len(payers)) < 0.88, usual, rng.integers(CUSTOMERS, size=len(payers)))
    amounts = bank.around(60 * np.sqrt(bank.income[payers] / 34_000), 1.0)
    bank.transfer(payers, payees, bank.moments(len(payers)), amounts)


def _log_in(bank: Ledger) -> None:
    """Some change their phone, households share a tablet, and anyone may use a terminal in a branch."""
    rng, users = bank.rng, _repeated(bank, 0.05)
    times = bank.moments(len(users))
    changed = rng.uniform(0, 8 * DAYS, CUSTOMERS)
    devices = np.where(times < changed[users], bank.phone[users], bank.new_devices(CUSTOMERS)[users])
    sizes = rng.choice([2, 3, 4, 5], 260, p=[0.6, 0.25, 0.1, 0.05])
    tablets = np.full(CUSTOMERS, -1)
    tablets[bank.people(sizes.sum())] = np.repeat(bank.new_devices(len(sizes)), sizes)
    devices = np.where((tablets[users] >= 0) & (rng.random(len(users)) < 0.4), tablets[users], devices)
    terminals = rng.choice(bank.new_devices(3), len(users))
    bank.login(users, np.where(rng.random(len(users)) < 0.02, terminals, devices), times)


def _pay_wages(bank: Ledger) -> None:
    """An employer pays all of its staff within minutes, once a month."""
    rng, employers, staff = bank.rng, bank.people(70, "business"), bank.people(600, "personal")
    employer = rng.choice(len(employers), len(staff), p=bank.income[employers] / bank.income[employers].sum())
    payday = bank.daytime(_MONTHS + rng.integers(19, 28, len(employers)))[:, employer]
    bank.transfer(
        employers[employer], staff, payday + rng.uniform(0, 0.005, payday.shape), bank.income[staff] / 16
    )


def _pay_rent(bank: Ledger) -> None:
    """A landlord hears from all of the tenants in the first days of a month."""
    rng, tenants = bank.rng, bank.people(450, "personal", "student")
    landlords = rng.choice(bank.people(80, "business", "retired"), len(tenants))
    days = _MONTHS + rng.integers(4, size=(len(_MONTHS), len(tenants)))
    bank.transfer(tenants, landlords, bank.daytime(days), bank.around(650, 0.35, len(tenants)).round(-1))


def _pay_suppliers(bank: Ledger) -> None:
    rng, firms = bank.rng, np.flatnonzero(bank.segment == "business")
    suppliers = rng.choice(firms, (len(firms), 4))
    payers = rng.integers(len(firms), size=9 * len(firms))
    payees = suppliers[payers, rng.integers(4, size=len(payers))]
    amounts = bank.around(bank.income[firms[payers]] / 150, 0.9)
    bank.transfer(firms[payers], payees, bank.moments(len(payers)), amounts)


def _collect_for_a_gift(bank: Ledger, time: float) -> None:
    """Many strangers pay one customer, who soon spends all of it."""
    organiser, *givers = bank.people(bank.rng.integers(6, 16))
    shares = bank.around(30, 0.5, len(givers)).round()
    bank.transfer(givers, organiser, bank.daytime(time + bank.rng.uniform(0, 4, len(givers))), shares)
    bank.purchase(organiser, bank.shops(1, "electronics", "travel"), bank.daytime(time + 5), shares.sum())


def _buy_a_car(bank: Ledger, time: float) -> None:
    """One large payment to a stranger. In half of the cases a parent's money passes straight through."""
    parent, buyer, seller = bank.people(3)
    price = bank.around(3800, 0.6).round(-2)
    if bank.rng.random() < 0.5:
        bank.transfer(parent, buyer, time - bank.rng.uniform(0.1, 3), price)
    bank.transfer(buyer, seller, time, price)


def _lend(bank: Ledger, time: float) -> None:
    """Money that comes back."""
    pair, loan = bank.people(2), bank.around(900, 0.7).round(-1)
    bank.transfer(pair, pair[::-1], np.r_[time, bank.daytime(time + bank.rng.uniform(2, 25))], loan)


def _go_on_a_spree(bank: Ledger, time: float) -> None:
    """A holiday or a move: many purchases in a few days."""
    shops = bank.shops(bank.rng.integers(5, 14), "restaurant", "clothing", "travel", "electronics")
    times = bank.daytime(time + bank.rng.uniform(0, 4, len(shops)))
    bank.purchase(bank.people(1), shops, times, bank.around(bank.price[shops] * 1.5, 0.6))
