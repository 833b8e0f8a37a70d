import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from ocgnn_scale.graph import Graph
from ocgnn_scale.report import charts, drawings
from ocgnn_scale.report.findings import MAP_NODES, TRAINING_CARDS, Card, Findings, Known, Suspect
from ocgnn_scale.report.page import write_report

MARKUP = "<script>document.title='x'</script>\"><img src=x>{{ 7*7 }}"
SECTIONS = {"distribution", "map", "roc", "precision", "loss", "radius"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(html)
        self.ids = {value for name, value in self.attributes if name == "id"}

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


def run_of(count, ids=None, steps=300):
    """Findings on a graph whose node 0 is a hub with the highest score."""
    rng = np.random.default_rng(0)
    edges = np.c_[rng.integers(count, size=(2, 3 * count)), [np.zeros(count, int), np.arange(count)]]
    labels = (np.arange(count) % 20 == 0).astype(int)
    scores = (rng.normal(size=count) + 2.5 * labels).astype(np.float32)
    scores[0] = 40
    top = np.argsort(-scores)[:TRAINING_CARDS]
    shown = np.union1d(top, np.arange(min(count, MAP_NODES - TRAINING_CARDS)))
    step = np.arange(1, steps + 1)
    return Findings(
        Graph.from_edges(edges, ids=ids, num_nodes=count),
        scores,
        scores > 2,
        2.0,
        title="transactions.csv",
        p_values=1 / (1 + np.exp(scores)),
        known=Known(np.arange(1, count, 4)),
        cards=[
            Card([Suspect(node, ["balance is high"], {"learned": 3, "features": 1, "links": -1})])
            for node in top
        ],
        history={"step": step, "loss": 1 / step - 0.5, "radius": 1 / step},
        test_scores=scores,
        test_flagged=scores > 2,
        test_labels=labels,
        metrics={"auroc": 0.9612, "average_precision": 0.7},
        map_nodes=shown,
        embeddings=rng.normal(size=(len(shown), 8)) * (1 + 3 * labels[shown, None]),
        notes=["A fifth of the normals set the threshold."],
        settings={"encoder": "sage"},
    )


@pytest.fixture
def render(tmp_path):
    def html(findings):
        write_report(tmp_path / "report.html", findings)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return html


@pytest.fixture(scope="module")
def marked_up():
    run = run_of(200, [MARKUP, *(f"n{node}" for node in range(1, 200))])
    cards = [Card([Suspect(0, [MARKUP], {MARKUP: 1})]), *run.cards[1:]]
    return replace(run, title=MARKUP, cards=cards, notes=[MARKUP], settings={MARKUP: MARKUP})


def points_of(path):
    return np.array(re.findall(r"([\d.]+) ([\d.]+)", path), float)


def test_the_page_has_every_section_and_the_figures_of_the_run(render):
    run = run_of(2000)
    page = Page(render(run))
    assert page.ids == SECTIONS | {f"rank-{rank + 1}" for rank in range(TRAINING_CARDS)}
    assert {"2,000", f"{run.flagged.sum():,}", "0.961", "balance is high"} <= set(page.texts)
    assert f"1,999 neighbours, {run.flagged.sum() - 1} flagged; top 12 drawn" in page.texts
    assert ("title", "learned: 75%") in page.attributes


def test_the_page_needs_nothing_else_and_users_text_stays_text(render, marked_up):
    page = Page(render(marked_up))
    assert page.texts.count(MARKUP) >= 4
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


def test_the_size_is_bounded_whatever_the_graph(render):
    ids = [f"{node:0{50_000 if node % 20 == 0 and node < 2000 else 1}}" for node in range(100_000)]
    assert len(render(run_of(100_000, pa.array(ids), steps=200_000))) < 200_000


@pytest.mark.parametrize(("score", "threshold"), [(0.0, 0.0), (5.0, np.inf), (-3e30, 1e-30)])
def test_a_bare_run_on_one_node_gives_a_page(score, threshold, render):
    graph = Graph.from_edges(np.zeros((2, 0), int), np.zeros((1, 1), np.float32))
    html = render(
        Findings(graph, np.full(1, score, "f"), np.zeros(1, bool), threshold, cards=[Card([Suspect(0)])])
    )
    assert Page(html).ids == {"distribution", "rank-1"}
    assert not re.search(r"\b(nan|inf)\b", html)


def test_flat_curves_equal_embeddings_and_one_class_are_drawn_or_left_out(render):
    run = run_of(50)
    history = {"step": [1, 2, 3], "loss": [0, 0, 0], "radius": [np.nan] * 3}
    html = render(replace(run, history=history, embeddings=np.ones((50, 1)), test_labels=np.zeros(50)))
    assert Page(html).ids & SECTIONS == {"distribution", "map", "loss"}
    assert not re.search(r"\b(nan|inf)\b", html)


@pytest.mark.parametrize("digits", [0, 6])
def test_the_area_under_the_drawn_curve_is_the_auroc(digits):
    run = run_of(5000)
    scores = run.scores.round(digits)
    roc, precision = charts.detection_curves(scores, run.test_labels == 1, run.flagged)
    x, y = points_of(roc.paths["curve"]).T
    x, y = (
        (x - charts.LEFT) / (charts.RIGHT - charts.LEFT),
        (charts.BOTTOM - y) / (charts.BOTTOM - charts.TOP),
    )
    assert np.diff(x) @ (y[1:] + y[:-1]) / 2 == pytest.approx(
        roc_auc_score(run.test_labels, scores), abs=2e-3
    )
    assert precision.mark[1] == precision.y.pixels(run.test_labels[run.flagged].mean())


def test_the_bars_count_every_node_on_its_side_of_the_threshold():
    scores = np.repeat([-1e6, 0.0, 1.0, 1.5, 1e9], [1, 5000, 100, 10, 1]).astype(np.float32)
    chart = charts.distribution(scores, 1.0, None)
    for style, counts in {"plain": [5001, 100], "flagged": [10, 1]}.items():
        tops = [
            top for top in map(float, re.findall(r"V([\d.]+)H", chart.paths[style])) if top < charts.BOTTOM
        ]
        assert tops == chart.y.pixels(counts).tolist()


def test_a_ring_holds_the_highest_scoring_neighbours_and_their_links():
    graph = Graph.from_edges([[0] * 30 + [30, 1], [*range(1, 31), 29, 2]])
    ring = drawings.ring(graph, 0, np.arange(31.0))
    assert ring.nodes == list(range(30, 18, -1))
    assert ring.links == "M{:g} {:g}L{:g} {:g}".format(*ring.points[0], *ring.points[1])


def test_one_far_node_does_not_flatten_the_map():
    embeddings = np.random.default_rng(0).normal(size=(400, 16))
    embeddings[:200, 3] += 8
    embeddings[-1, 5] = 1e6
    across = drawings.project(embeddings)[:-1, 0]
    assert abs(np.median(across[:200]) - np.median(across[200:])) > charts.WIDTH / 4


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_page_and_runs_nothing(render, marked_up, tmp_path):
    from matplotlib.image import imread

    # Without its content policy, only the escaping keeps the script from running.
    (tmp_path / "report.html").write_text(
        re.sub("<meta http-equiv.*", "", render(marked_up)), encoding="utf-8"
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    flags += "--disable-component-update --disable-sync --window-size=1200,900 --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    paths = [
        f"--user-data-dir={tmp_path}/profile",
        f"--screenshot={tmp_path}/page.png",
        tmp_path / "report.html",
    ]
    shown = subprocess.run(["chromium", *flags.split(), *paths], capture_output=True, check=True, timeout=120)

    page = Page(shown.stdout.decode())
    assert page.texts.count(f"Anomalies in {MARKUP}") == 2  # the title and the heading
    assert page.ids >= SECTIONS and "script" not in page.tags
    red, _, blue = imread(tmp_path / "page.png")[..., :3].transpose(2, 0, 1)
    assert (red - blue > 0.4).sum() > 2000 and (blue - red > 0.4).sum() > 2000  # flagged and normal bars
