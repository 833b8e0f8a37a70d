"""The tables of docs/quality.md, from the rows of the results file."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

Row = dict[str, str]
Cells = dict[str, dict[str, list[Row]]]  # the runs of each graph, by method

FRAUD_GRAPHS = ("fdcompcn", "amazon", "tolokers", "reddit", "weibo_bipartite", "amlsim20k")
"""The graphs with hundreds of anomalies that were not injected."""
SETTINGS = {
    "known normals": "15% of the normals",
    "30 cases": "30 cases",
    "20 cases, 80 normals": "20 cases and 80 normals",
    "40% of labels": "40% of all labels",
}
PARTS = {
    "default": "Default",
    "without the network": "Default without the network",
    "sphere alone": "Network alone",
    "forest alone": "Forest alone",
    "contrast alone": "Discriminant alone",
    **{f"{name} alone": f"`{name}` alone" for name in ("features", "affinity", "structure", "novelty")},
}
BASELINES = {
    "RF-Graph": "RF-Graph",
    "XGB-Graph": "XGB-Graph",
    "logistic regression": "Logistic regression",
    "isolation forest": "Isolation forest",
}
PEERS = {"paper": "Paper", "pygod-ocgnn": "PyGOD OCGNN", "pygod-dominant": "PyGOD DOMINANT"}
MISLEADING = ("anomalies absent", "high degree", "contaminated", "nothing unlabelled")


def tables(rows: Iterable[Row]) -> dict[str, str]:
    """By the heading of its section."""
    runs: dict[str, Cells] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row in sorted(rows, key=lambda row: (not row["normal_class"], row["graph"])):
        graph = f"{row['graph']} ({row['normal_class']})" if row["normal_class"] else row["graph"]
        runs[row["scenario"]][graph][row["method"]].append(row)
    known = runs["known normals"]
    every, unlabelled = {"default": "Default"} | BASELINES | PEERS, {"isolation forest": "Isolation forest"}
    return {
        "Learning from what is known": _summary(runs),
        "The detectors on each graph": _by_graph(runs),
        "One class is normal": _methods({g: cells for g, cells in known.items() if "(" in g}, every),
        "15% of the normals are known": _methods(
            {g: cells for g, cells in known.items() if "(" not in g and cells["paper"]}, every
        ),
        "No labels": _methods(
            {g: cells for g, cells in runs["no labels"].items() if cells["paper"]},
            {"default": "Default"} | unlabelled | PEERS,
        ),
        "Known anomalies": table(
            ["Graph", "Normals alone", "With known anomalies"],
            (
                [g, _both(_with_seeds(known[g]["default"], c["default"])), _both(c["default"])]
                for g, c in runs["known anomalies"].items()
            ),
        ),
        "Where exposure can be misled": _robustness(runs),
        "False alarms": _false_alarms(known),
    }


def rewritten(page: str, sections: dict[str, str]) -> str:
    """The page with the first table under each of these headings replaced."""
    for title, text in sections.items():
        found = re.compile(r"(^\|.*\n)+", re.MULTILINE).search(page, page.index(f"## {title}\n"))
        assert found is not None
        page = f"{page[: found.start()]}{text}\n{page[found.end() :]}"
    return page


def _summary(runs: dict[str, Cells]) -> str:
    def mean(scenario: str, method: str) -> str:
        return _both([run for graph in FRAUD_GRAPHS for run in runs[scenario][graph][method]])

    lines = ([name, *(mean(s, method) for s in SETTINGS)] for method, name in (PARTS | BASELINES).items())
    return table(["Method", *SETTINGS.values()], lines)


def _by_graph(runs: dict[str, Cells]) -> str:
    parts = ("default", "sphere alone", "forest alone", "contrast alone")

    def line(scenario: str, graph: str) -> list[str]:
        cells = runs[scenario][graph]
        best = max(BASELINES, key=lambda method: _mean(cells[method], "auroc"))
        found = (_both(cells[method]) if cells[method] else "" for method in (*parts, best))
        return [SETTINGS[scenario], graph, *found, BASELINES[best]]

    others = sorted(runs["30 cases"].keys() - FRAUD_GRAPHS)
    lines = (line(s, g) for s in SETTINGS for g in (*FRAUD_GRAPHS, *others * (s != "known normals")))
    return table(["Known", "Graph", *(PARTS[part] for part in parts), "Best baseline", "Which"], lines)


def _methods(graphs: Cells, methods: dict[str, str]) -> str:
    overall = {method: [run for cells in graphs.values() for run in cells[method]] for method in methods}
    overall = {m: runs * all(cells[m] for cells in graphs.values()) for m, runs in overall.items()}
    lines = (
        [graph, *(_both(cells[m]) for m in methods)] for graph, cells in (graphs | {"Mean": overall}).items()
    )
    return table(["Graph", *methods.values()], lines)


def _robustness(runs: dict[str, Cells]) -> str:
    def pair(cells: dict[str, list[Row]]) -> str:
        return " / ".join(
            _mean(_with_seeds(cells[m], cells["default"]), "auroc") for m in ("default", "paper")
        )

    lines = (
        [graph, *(pair(runs[s][graph]) for s in MISLEADING)]
        for graph in [g for g in runs[MISLEADING[0]] if all(runs[s][g]["default"] for s in MISLEADING)]
    )
    return table(["Graph", *map(str.capitalize, MISLEADING)], lines)


def _false_alarms(graphs: Cells) -> str:
    """With n held-out normals, the exact rate is a = ⌊α (n + 1)⌋ / (n + 1). Over t test normals, one run's
    rate has the variance a (1 - a) (1 / (n + 2) + 1 / t), nearly."""

    def cells(runs: list[Row], percent: int) -> list[str]:
        held_out, tested = int(runs[0]["held_out"]), int(runs[0]["test_normals"])
        exact = percent * (held_out + 1) // 100 / (held_out + 1)
        error = math.sqrt(exact * (1 - exact) * (1 / (held_out + 2) + 1 / tested) / len(runs))
        found = fmean(int(run[f"false_alarms_{percent}"]) for run in runs) / tested
        return [f"{exact:.1%} ± {error:.1%}", f"{found:.1%}"] if exact else ["too few", ""]

    runs = {graph: methods["default"] for graph, methods in graphs.items() if methods["default"]}
    lines = ([graph, rows[0]["held_out"], *cells(rows, 1), *cells(rows, 5)] for graph, rows in runs.items())
    return table(["Graph", "Held out", "Expected at 1%", "Found", "Expected at 5%", "Found"], lines)


def _with_seeds(runs: list[Row], others: list[Row]) -> list[Row]:
    """Those of `runs` whose seed `others` have too, so that the two are compared on the same splits."""
    return [run for run in runs if any(run["seed"] == other["seed"] for other in others)]


def _both(runs: list[Row]) -> str:
    return f"{_mean(runs, 'auroc')} / {_mean(runs, 'average_precision')}" if runs else "-"


def _mean(runs: list[Row], figure: str) -> str:
    return f"{fmean(float(run[figure]) for run in runs):.3f}" if runs else "-"


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines))
