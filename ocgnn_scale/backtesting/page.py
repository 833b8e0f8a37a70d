"""backtest.html: a table and charts for each budget, in one file with no scripts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ocgnn_scale.backtesting.outcome import MODEL, RANDOM, Backtest
from ocgnn_scale.graph.times import DAY
from ocgnn_scale.report.charts import BOTTOM, LEFT, RIGHT, TOP, Axis, Chart
from ocgnn_scale.report.page import render

_POINTS = 200
_BEGUN = "begun"  # the style of the line that no method can pass


def write_page(path: Path, found: Backtest, title: str) -> None:
    methods = list(dict.fromkeys(outcome.method for outcome in found.outcomes))
    baselines = [method for method in methods if method not in (MODEL, RANDOM)]
    styles = {MODEL: "series flagged lead", RANDOM: "series plain"}
    styles |= {method: f"series detector{number}" for number, method in enumerate(baselines)}
    context = {
        "title": title,
        "found": found,
        "keys": [(method, styles[method].split()[1]) for method in methods],
        "budgets": [_budget(found, top, styles) for top in found.budgets],
        "by_budget": _by_budget(found, styles) if len(found.budgets) > 2 else None,
    }
    render("backtest.html.jinja", context, path)


def _budget(found: Backtest, top: int, styles: Mapping[str, str]) -> dict[str, Any]:
    periods, outcomes = found.periods, [outcome for outcome in found.outcomes if outcome.top == top]
    span = periods.ends[-1] - periods.start
    unit, units = (1, "Steps") if periods.in_steps else (DAY, "Days") if span > 2 * DAY else (3600, "Hours")
    elapsed = np.r_[0, periods.ends - periods.start] / unit

    def chart(across: str, lines: Mapping[str, Sequence[float]]) -> Chart:
        return _chart(across, elapsed, {style: [0, *line] for style, line in lines.items()}, found.cases)

    over_time = {styles[one.method]: one.caught_by_period for one in outcomes}
    by_delay = {styles[one.method]: one.caught_within for one in outcomes}
    rivals = [one for one in outcomes if one.method not in (MODEL, RANDOM)]
    return {
        "heading": found.heading(top),
        "table": found.table(top),
        "ours": found.outcome(top=top),
        "rival": max(rivals, key=lambda one: one.caught, default=None),
        "random": found.outcome(RANDOM, top),
        "over_time": chart(
            f"{units} since {periods.moment(periods.start)}", over_time | {_BEGUN: found.begun_by_period}
        ),
        "by_delay": None
        if found.ranks_edges
        else chart(f"{units} from a case's start to its alert", by_delay),
    }


def _by_budget(found: Backtest, styles: Mapping[str, str]) -> Chart:
    tops = sorted(found.budgets)
    lines = {style: [0, *(found.outcome(name, top).caught for top in tops)] for name, style in styles.items()}
    return _chart("Alerts in each period", np.array([0, *tops]), lines, found.cases)


def _chart(across: str, xs: Any, lines: Mapping[str, Sequence[float]], cases: int) -> Chart:
    chart = Chart(Axis(across, 0, xs[-1], LEFT, RIGHT), Axis("Cases caught", 0, max(cases, 4), BOTTOM, TOP))
    kept = np.unique(np.linspace(0, len(xs) - 1, _POINTS).round().astype(int))
    for style, line in sorted(lines.items(), key=lambda item: "lead" in item[0]):  # the model's on top
        chart.line(style, xs[kept], np.asarray(line)[kept])
    return chart
