import re
from dataclasses import fields
from pathlib import Path

import pytest

from bench import chart
from bench.speed import outcome
from ocgnn_scale.presets import PRESETS
from ocgnn_scale.settings import Settings

ROOT = Path(__file__).resolve().parents[1]


def cell(value):
    return (
        ""
        if value is None or value is False
        else ",".join(map(str, value))
        if isinstance(value, tuple)
        else str(value)
    )


def settings_table():
    rows = [["Flag", "Values", "Default", "Meaning"], ["---"] * 4]
    for setting in fields(Settings):
        values, text = setting.metadata["values"].wording.replace("|", ", "), setting.metadata["help"]
        rows.append([f"`--{setting.name.replace('_', '-')}`", values, cell(setting.default), text])
    return rows


def defaults_table():
    rows = [["Setting", *(f"`{name}`" for name in PRESETS)], ["---"] * (1 + len(PRESETS))]
    names = PRESETS["paper"].defaults
    return rows + [[f"`{name}`", *(cell(r.defaults.get(name)) for r in PRESETS.values())] for name in names]


def markdown(rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


@pytest.mark.parametrize("table", [settings_table, defaults_table])
def test_the_reference_has_the_table_that_the_code_gives(table):
    assert markdown(table()) in (ROOT / "docs" / "reference.md").read_text(), "paste this:\n" + markdown(
        table()
    )


def test_the_performance_page_has_the_committed_results():
    assert chart.tables(outcome.read(outcome.RESULTS)) in (ROOT / "docs" / "performance.md").read_text()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
