"""`score --report`, and the column `group`, from the command and from Python."""

import json
import re
from html import unescape

import numpy as np
import pandas as pd
import pytest

from bench.groups import Bank, Match, replay
from ocgnn_scale import OCGNN, InputError, load_tables
from ocgnn_scale.report.findings import SCORING_CARDS
from tests.commands import run_here
from tests.report.test_page import MARKUP, Page

START, COUNT = pd.Timestamp("2026-01-01"), 400
RING = ["r0", "r1", "r2", MARKUP]
QUICK = {"steps": 5, "hidden": 8, "embedding_dim": 4, "directed": True}


def payments(with_ring):
    """Small payments for 60 days. On 26 February, 7,000 goes round the ring, less 10 at each step."""
    rng, names = np.random.default_rng(0), np.array([*RING, *(f"a{n}" for n in range(COUNT - 4))])
    payer = np.arange(10 * COUNT) % COUNT
    payee = (payer + rng.integers(10, 14, len(payer))) % COUNT
    days, amounts = rng.uniform(0, 60, len(payer)), rng.uniform(20, 80, len(payer)).round(2)
    rows = [
        *zip(names[payer], names[payee], days, amounts, rng.choice(["app", "web"], len(payer)), strict=True)
    ]
    rows += [(RING[n], RING[(n + 1) % 4], 56.5 + n / 24, 7000 - 10 * n, MARKUP) for n in range(4 * with_ring)]
    table = pd.DataFrame(rows, columns=["payer", "payee", "time", "amount", "channel"])
    table["time"] = (START + pd.to_timedelta(table.time, unit="D")).dt.round("s")
    return table.assign(transaction_id=[f"T{row}" for row in range(len(table))])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alerts")
    payments(True).to_csv(folder / "today.csv", index=False)
    for name, entity in {"nodes": None, "edges": "edges"}.items():
        graph = load_tables(payments(False), directed=True, entity=entity)
        OCGNN(**QUICK, entity=entity).fit(graph).save(folder / name)
    return folder


@pytest.fixture
def score(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*flags, model="nodes", report="day.html"):
        outputs = ["--out", "day.csv", "--report", report]
        return run_here(capsys, "score", folder / model, "--edges", folder / "today.csv", *outputs, *flags)

    return run


def cards(path):
    return re.findall(r"(?s)<article.*?</article>", path.read_text(encoding="utf-8"))


def text(html):
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def test_a_ring_is_one_group_and_one_card_with_its_transactions_and_its_flow(score, tmp_path):
    done = score("--top", 4, "--json")
    assert json.loads(done.out).items() >= {"flagged": 4, "groups": 1, "report": "day.html"}.items(), done.err
    results = pd.read_csv("day.csv")
    assert results.columns[-1] == "group" and set(results.node[results.group == 1]) == set(RING)
    assert (results.group == results.flagged).all()
    [card] = cards(tmp_path / "day.html")
    assert "4 linked alerts on 26 February" in text(card)
    assert "Received 7,000 from r0 and passed on 6,990 to r2" in text(card)
    assert "26 Feb 13:00 r1 r2 6,990.00 transaction T4001" in text(card)
    assert re.findall(r'class="amount"[^>]*>([^<]*)', card) == ["7,000", "6,990", "6,980", "6,970"]
    assert len(re.findall(r'<path d="M[^"]*Z"', card)) == 4  # the heads of the arrows


def test_users_text_stays_text_and_drift_is_shown(score, tmp_path):
    score("--top", 4)
    html = (tmp_path / "day.html").read_text(encoding="utf-8")
    page = Page(html)
    assert MARKUP in page.texts and not page.tags & {"script", "img"}
    drift = text(re.search(r'(?s)id="drift">(.*?)</section>', html)[1])
    assert "New categories in" in drift and "<script>" in drift


def test_cases_earlier_alerts_and_dismissed_ones_are_not_flagged_and_are_marked(score, tmp_path):
    for name, node in {"cases": "r0", "earlier": "r1", "dismissed": "r2"}.items():
        (tmp_path / f"{name}.txt").write_text(node)
    done = score("--top=1", "--anomalies=cases.txt", "--exclude=earlier.txt", "--dismissed=dismissed.txt")
    assert done.out == f"Flagged 1 of {COUNT} nodes, leaving out 3, and wrote day.csv and day.html\n"
    assert pd.read_csv("day.csv").query("flagged == 1").node.tolist() == [MARKUP]
    [card] = cards(tmp_path / "day.html")
    linked = text(re.search(r"(?s)Linked to.*?</p>", card)[0])
    assert "r0 confirmed case" in linked and "r1 seen before" in linked and "r2" not in linked
    assert '<bdi class="who normal">r2</bdi>' in card


def test_a_model_of_edges_gives_a_card_of_its_transactions(score, tmp_path):
    (tmp_path / "cases.txt").write_text("T4000")
    done = score("--since=2026-02-26", "--top=3", "--anomalies=cases.txt", model="edges")
    assert done.status == 0, done.err
    alerts = pd.read_csv("day.csv").query("flagged == 1")
    assert sorted(alerts.edge) == ["T4001", "T4002", "T4003"] and set(alerts.group) == {1}
    [card] = cards(tmp_path / "day.html")
    assert "From r1 to r2, 6,990.00, 26 Feb 13:00" in text(card) and "T4000 confirmed case" in text(card)
    assert card.count('<tr class="tinted flagged"') == 3
    reasons = text(" ".join(re.findall("<li>.*?</li>", card)))
    assert re.search(r"amount is 6,9\d0 \(typical: \d\d|times what the", reasons)
    assert not re.search(r"\bedges?\b|\d[dhm]\b", reasons)


def test_explain_calls_an_edge_an_edge(folder, tmp_path, capsys):
    (tmp_path / "ids.txt").write_text("T4001")
    done = run_here(
        capsys, "explain", folder / "edges", "--edges", folder / "today.csv", "--nodes", tmp_path / "ids.txt"
    )
    assert done.out.startswith("Edge T4001: score "), done.err


def test_the_page_is_bounded_when_all_are_flagged_and_says_so_when_none_is(score, tmp_path):
    score("--top", COUNT)
    assert len(cards(tmp_path / "day.html")) == SCORING_CARDS
    assert (tmp_path / "day.html").stat().st_size < 500_000
    (tmp_path / "day.csv").rename(tmp_path / "yesterday.csv")
    assert score("--top", 5, "--exclude", "yesterday.csv").status == 0
    assert "No alerts" in (tmp_path / "day.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("report", "flags", "complaint"),
    [
        ("day.pdf", [], "day.pdf: cannot write this kind of file; end the name in .html"),
        ("mine.html", [], "mine.html: was not written by ocgnn-scale"),
        ("day.html", ["--anomalies", "day.csv"], "day.csv: is one of the inputs"),
        ("day.html", ["--anomalies", "mine.html"], "mine.html: node '<p>mine</p>' is not in the graph"),
    ],
)
def test_mistakes_get_one_line_and_change_no_file(score, tmp_path, report, flags, complaint):
    (tmp_path / "mine.html").write_text("<p>mine</p>")
    done = score(*flags, report=report)
    assert done.status == 1 and complaint in done.err.splitlines()[-1]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"mine.html": "<p>mine</p>"}


def test_python_gives_the_same_groups_and_page(folder, score, tmp_path):
    score("--top", 9)
    detector = OCGNN.load(folder / "nodes")
    graph = load_tables(folder / "today.csv", directed=True, encoding=detector.encoding_)
    table, written = detector.score_table(graph, top=9, report="python.html"), pd.read_csv("day.csv")
    assert table["group"][graph.locate(written.node.tolist())].tolist() == written.group.tolist()
    assert cards(tmp_path / "python.html") == cards(tmp_path / "day.html")
    few = detector.score_table(graph, ["a7", *RING], top=4, report=tmp_path / "few.html")
    assert few["group"].tolist() == [0, 1, 1, 1, 1] and len(cards(tmp_path / "few.html")) == 1


def test_a_model_that_flags_nothing_has_no_groups_and_no_report(tmp_path):
    graph = load_tables(payments(False)[["payer", "payee"]])
    detector = OCGNN(objective="similarity", steps=1).fit(graph)
    assert "group" not in detector.score_table(graph)
    with pytest.raises(InputError, match="a report is of alerts"):
        detector.score_table(graph, report=tmp_path / "day.html")


@pytest.mark.slow
def test_on_the_demo_bank_a_days_rings_are_groups(tmp_path):
    bank = Bank.demo()
    detector = OCGNN(steps=50).fit(bank.graph, anomalies=bank.cases, until=bank.start)
    match = Match.of(replay(bank, detector, bank.cases, [10], days=10)[10], ["day"], "group")
    assert match.rings >= 8 and match.whole >= 0.8 * match.rings and match.most <= 2
    # Nodes that do not exist yet have a row too, and are in no group.
    table = detector.score_table(bank.graph, top=5, until=bank.start, report=tmp_path / "day.html")
    assert np.isnan(table["score"]).any() and ((table["group"] != 0) == table["flagged"]).all()
    assert "confirmed cases" in text(cards(tmp_path / "day.html")[0])
