import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bench.groups import Bank, Match, replay
from ocgnn_scale import OCGNN, Graph, load_dataset, load_tables
from ocgnn_scale.decision import groups
from ocgnn_scale.decision.groups import group_alerts, group_periods, with_groups
from ocgnn_scale.decision.links import CHANCE, Links
from ocgnn_scale.graph.edge_graph import for_entity

CUSTOMERS, START = 3000, pd.Timestamp("2026-01-01")


def typed(logins=(), purchases=()):
    """Every customer has a device of their own, and all from 100 on shop at one of five merchants."""
    everyone = np.arange(CUSTOMERS)
    edges = {
        ("customer", "login", "device"): [(one, one) for one in everyone] + list(logins),
        ("customer", "purchase", "merchant"): [(one, one % 5) for one in everyone[100:]] + list(purchases),
    }
    return Graph.from_relations({}, {key: np.array(pairs).T for key, pairs in edges.items()})


def payments(*planted):
    """Two months of small payments, and then the `planted` rows of source, target, day and amount."""
    rng, count = np.random.default_rng(0), 8 * CUSTOMERS
    source = np.arange(count) % CUSTOMERS
    rows = np.c_[source, (source + rng.integers(100, 200, count)) % CUSTOMERS, rng.uniform(0, 60, count)]
    rows = np.vstack([np.c_[rows, rng.lognormal(4, 0.7, count)], *planted])
    table = pd.DataFrame({"source": rows[:, 0].astype(int), "target": rows[:, 1].astype(int)})
    times = (START + pd.to_timedelta(rows[:, 2], unit="D")).round("s")
    return load_tables(table.assign(time=times, amount=rows[:, 3].round(2)))


def numbers(graph, alerts, earlier=()):
    located = (graph.locate(list(nodes)) if len(nodes) else None for nodes in (alerts, earlier))
    return group_alerts(graph, *located).numbers.tolist()


@pytest.fixture(scope="module")
def paid():
    chain = [(0, 1, 30, 5000), (1, 2, 30.1, 4900), (2, 3, 30.2, 4800)]
    through_a_stranger = [(10, 11, 40, 3000), (11, 12, 40.05, 2950)]
    payroll = [(20, staff, day, 2500) for staff in range(21, 61) for day in (10, 40)]
    shop = [(buyer, 70, 5 + buyer / 1e4, 99) for buyer in range(71, 99)]
    large_payroll = [(2000, staff, 20, 2500) for staff in range(2300, 2360)]
    return payments(*chain, *through_a_stranger, *large_payroll, *payroll, *shop)


def test_a_shared_device_joins_alerts_and_groups_are_numbered_by_their_first():
    graph = typed(logins=[(one, 5000) for one in (3, 4, 5)] + [(7, 5001), (8, 5001)])
    assert numbers(graph, [7, 1, 3, 8, 5, 2]) == [1, 2, 3, 1, 3, 4]


@pytest.mark.parametrize("size", [15, 100, CUSTOMERS])
def test_a_popular_merchant_joins_nobody(size):
    """Ten alerts have no other shop, and are the only alerts."""
    graph = typed(purchases=[(one, 9) for one in range(size)])
    assert numbers(graph, range(10)) == list(range(1, 11))


def test_a_partner_of_alerts_alone_joins_them_unless_a_large_share_of_all_nodes_are_alerts():
    graph = typed(logins=[(one, 5000) for one in range(40)])
    assert set(numbers(graph, range(40))) == {1}
    assert len(set(numbers(graph, [*range(100, 1500), *range(40)]))) == 1440


def test_money_joins_alerts_also_through_a_node_that_is_none(paid):
    assert numbers(paid, [1, 10, 500, 0, 3, 2, 12]) == [1, 2, 3, 1, 1, 1, 2]


def test_neither_a_payroll_nor_a_busy_payee_joins_alerts(paid):
    assert numbers(paid, [21, 22, 23, 71, 72, 73]) == [1, 2, 3, 4, 5, 6]


def test_earlier_alerts_link_new_ones_and_take_no_number_of_their_own(paid):
    assert numbers(paid, [0, 3]) == [1, 2]
    found = group_alerts(paid, paid.locate([500, 0, 3]), paid.locate([10, 12, 1, 2]))
    assert found.numbers.tolist() == [1, 2, 2]
    assert (paid.names(found.earlier).tolist(), found.earlier_numbers.tolist()) == (["1", "2"], [2, 2])


def test_a_larger_budget_keeps_the_groups_of_the_highest_scores():
    households = [(one + 1, one) for one in range(100, 2000, 2)]
    graph = typed(logins=[*households, (3, 4)])
    assert numbers(graph, [3, 4, *range(2000, 2020)])[:2] == [1, 1]
    assert numbers(graph, [3, 4, *range(2000, 3000)])[:2] == [1, 1]
    assert numbers(graph, [*range(2000, 3000), 3, 4])[-2:] == [1001, 1002]


def test_the_alerts_of_several_periods_are_grouped_together(paid):
    periods = [paid.locate(nodes) for nodes in ([500, 0], [10], [1, 12])]
    periods.insert(1, periods[0][:0])
    assert group_periods(paid, periods, [np.ones(len(one)) for one in periods]).tolist() == [1, 2, 3, 2, 3]


def test_edges_that_follow_each_other_at_a_node_are_one_group_unless_it_is_a_busy_one(paid):
    first = 8 * CUSTOMERS
    edges = [first, first + 3, 77, first + 1, first + 4, first + 2, first + 5, first + 7]
    assert numbers(for_entity(paid, "edges"), edges) == [1, 2, 3, 1, 2, 1, 4, 5]
    # A sender with up to 48 partners, such as the small payroll's, does join its simultaneous payments.
    assert numbers(for_entity(paid, "edges"), [first + 65, first + 67]) == [1, 1]


def test_cliques_in_a_plain_graph_are_groups():
    rng, members = np.random.default_rng(0), np.arange(12).reshape(2, 6)
    cliques = [(a, b) for clique in members for a in clique for b in clique if a < b]
    edges = np.c_[rng.integers(CUSTOMERS, size=(2, 5 * CUSTOMERS)), np.array(cliques).T]
    for directed in (False, True):
        graph = Graph.from_edges(edges, directed=directed)
        assert numbers(graph, [*range(12), 100, 200]) == [1] * 6 + [2] * 6 + [3, 4]


def test_the_column_follows_chosen_nodes_and_leaves_the_lowest_of_too_many_alerts_out(monkeypatch):
    graph, nodes = typed(logins=[(3, 5000), (4, 5000)]), np.array([9, 4, 1, 3, 4])
    columns = {"score": np.array([9, 2, 5, 3, 2], "f"), "flagged": np.array([0, 1, 1, 1, 1], bool)}
    assert with_groups(graph, columns, nodes)[0]["group"].tolist() == [0, 2, 1, 2, 2]
    monkeypatch.setattr(groups, "MOST_GROUPED", 2)
    assert with_groups(graph, columns, nodes)[0]["group"].tolist() == [0, 0, 1, 2, 0]


def components(count, *links):
    first, second, chance = map(np.array, zip(*links, strict=True))
    return groups._components(count, [Links(first, second, chance)]).tolist()


def test_weak_links_fuse_no_two_strong_groups_directly_or_through_others():
    strong, weak, weaker = CHANCE / 10, CHANCE / 2, CHANCE
    held = [(0, 1, strong), (2, 3, strong)]
    assert components(4, *held, (1, 2, weak)) == [0, 0, 2, 2]
    assert components(6, *held, (1, 4, weaker), (4, 5, weak), (5, 2, weak)) == [0, 0, 2, 2, 2, 2]
    assert components(3, (0, 1, weak), (1, 2, 2 * CHANCE)) == [0, 0, 2]


def test_a_group_that_is_too_large_is_cut_at_its_weaker_links():
    chain = [(one, one + 1, CHANCE / (5 if one % 50 == 49 else 100)) for one in range(149)]
    assert components(150, *chain) == [0] * 50 + [50] * 50 + [100] * 50


@pytest.mark.parametrize("seed", range(5))
def test_strong_links_give_the_connected_components(seed):
    first, second = np.random.default_rng(seed).integers(90, size=(2, 70))
    labels = connected_components(coo_array((np.ones(70), (first, second)), (90, 90)))[1]
    found = components(90, *zip(first, second, np.zeros(70), strict=True))
    assert found == np.unique(labels, return_index=True)[1][labels].tolist()


@pytest.mark.slow
def test_on_the_bank_four_rings_in_five_are_one_group_and_no_merchant_joins_alerts(shared_data, tmp_path):
    bank = Bank.shared(folder := shared_data / "tables" / "bank")
    (tmp_path / "purchases.toml").write_text(
        f"""
        [nodes.customer]
        file = '{folder / "customers.parquet"}'
        [nodes.merchant]
        [edges.purchase]
        file = '{folder / "purchases.parquet"}'
        source = {{ column = "customer_id", type = "customer" }}
        target = {{ column = "merchant_id", type = "merchant" }}
        """
    )
    purchases = load_dataset(tmp_path / "purchases.toml")  # every merchant has at least 16 customers
    detector = OCGNN().fit(bank.graph, anomalies=bank.cases, until=bank.start)
    for alerts in replay(bank, detector, bank.cases, (50, 10)).values():
        for match in (Match.of(alerts, ["day"], "group"), Match.of(alerts, [], "month_group")):
            assert match.rings >= 25 and match.whole >= 0.8 * match.rings and match.most <= 2
        days = [purchases.locate(nodes.tolist()) for _, nodes in alerts.groupby("day").node]
        assert group_periods(purchases, days, [np.ones(len(one)) for one in days]).max() == len(alerts)
