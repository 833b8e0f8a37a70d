"""What types and relations add to detection, and what they cost to load.

python -m bench.relations quality FOLDER    FOLDER holds bank/, fdcompcn/ and weibo_bipartite/
python -m bench.relations loading           the same edges in 1, 3 and 30 relations
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score, roc_auc_score

from bench.watch import COMMAND, watch
from ocgnn_scale import OCGNN, load_dataset, load_tables

Row = dict[str, Any]

_TYPED = {"fdcompcn": {"relation_column": "relation"}, "weibo_bipartite": {"type_column": "type"}}
_KNOWN_NORMALS, _KNOWN_CASES = 0.15, 30


def by_hand(folder: Path) -> NDArray[np.float64]:
    """The aggregates that an analyst who knows the bank's patterns of fraud would write, by customer."""
    names = ("customers", "transfers", "purchases", "logins")
    customers, transfers, purchases, logins = (pd.read_parquet(folder / f"{name}.parquet") for name in names)

    def amounts(rows: Any, own: str, other: str) -> Any:
        groups = rows.groupby(own)
        table = groups.amount.agg(["size", "sum", "max", "mean"]).assign(partners=groups[other].nunique())
        return table.reindex(customers.customer_id, fill_value=0).reset_index(drop=True)

    sent, received = amounts(transfers, "payer", "payee"), amounts(transfers, "payee", "payer")
    users = logins.groupby("device_id").customer_id.transform("nunique")
    totals = np.stack([sent["sum"], received["sum"]])
    columns = [sent, received, amounts(purchases, "customer_id", "merchant_id")]
    columns += [users.groupby(logins.customer_id).agg(["size", "max"])]
    columns += [customers.income, customers.segment == "business", totals.min(0) / (1 + totals.max(0))]
    return np.column_stack([*columns, sent["max"] / customers.income, received["max"] / customers.income])


def bank(folder: Path, seed: int) -> Row:
    """Average precision on the customers other than the confirmed cases, which both methods are given."""
    graph, cases = load_dataset(folder / "bank.toml"), np.loadtxt(folder / "confirmed.txt", int)
    customers = graph.names(np.arange(graph.num_nodes)).astype(int)
    is_fraud = np.isin(customers, pd.read_parquet(folder / "truth_customers.parquet").customer_id)
    others, x = ~np.isin(customers, cases), by_hand(folder)[customers]
    forest = RandomForestClassifier(200, min_samples_leaf=5, class_weight="balanced", random_state=seed)
    scores = {
        "ocgnn-scale": OCGNN(seed=seed).fit(graph, anomalies=cases).decision_scores_,
        "forest on aggregates": forest.fit(x, ~others).predict_proba(x)[:, 1],
    }
    return {name: average_precision_score(is_fraud[others], found[others]) for name, found in scores.items()}


def typed_and_flattened(folder: Path, seed: int) -> Iterator[Row]:
    """Both readings are told of the same nodes, and are judged on all other labelled nodes."""
    tables = folder / "edges.parquet", folder / "nodes.parquet"
    graphs = {"flattened": load_tables(*tables), "typed": load_tables(*tables, **_TYPED[folder.name])}  # type: ignore[arg-type]
    labelled = pd.read_parquet(tables[1]).dropna(subset="label").sample(frac=1, random_state=seed)
    normals, cases = (labelled.id[labelled.label == label] for label in (0, 1))
    settings = {
        "no labels": {},
        "known normals": {"normals": normals[: int(_KNOWN_NORMALS * len(normals))].tolist()},
        "known cases": {"anomalies": cases[:_KNOWN_CASES].tolist()},
    }
    for setting, told in settings.items():
        tested = labelled[~labelled.id.isin([node for nodes in told.values() for node in nodes])]
        for reading, graph in graphs.items():
            scores = OCGNN(seed=seed).fit(graph, **told).decision_scores_[graph.locate(tested.id.tolist())]
            quality = {
                "AUROC": roc_auc_score(tested.label, scores),
                "AP": average_precision_score(tested.label, scores),
            }
            yield {"graph": folder.name, "setting": setting, "reading": reading, **quality}


def loading(nodes: int, edges: int) -> Iterator[Row]:
    """`prepare` on an .npz file and on a table with an amount and a time."""
    random = np.random.default_rng(0)
    ends, x = random.integers(nodes, size=(2, edges)), random.standard_normal((nodes, 16), np.float32)
    rows = pd.DataFrame({"source": ends[0], "target": ends[1], "amount": random.lognormal(size=edges)})
    rows["time"] = pd.to_datetime(1_700_000_000 + random.integers(86_400 * 60, size=edges), unit="s")
    for relations in (1, 3, 30):
        with tempfile.TemporaryDirectory(prefix="ocgnn-scale-") as name:
            arrays, table, store = (Path(name, file) for file in ("graph.npz", "edges.parquet", "store"))
            kinds = random.integers(relations, size=edges)
            np.savez(arrays, edge_index=ends, x=x, edge_type=kinds)
            rows.assign(kind=kinds).to_parquet(table)
            sources = {"npz": ["--dataset", arrays], "table": ["--edges", table, "--relation-column", "kind"]}
            for kind, flags in sources.items():
                usage = watch(*COMMAND, "prepare", *flags, "--out", store, "--json")
                yield {
                    "input": kind,
                    "relations": relations,
                    "features": json.loads(usage.output)["features"],
                    "seconds": usage.seconds,
                    "peak MiB": usage.private / 2**20,
                    "store MiB": sum(file.stat().st_size for file in store.iterdir()) / 2**20,
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["quality", "loading"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/data/tables"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--edges", type=int, default=3_000_000)
    options = parser.parse_args()
    if options.task == "loading":
        print(pd.DataFrame(loading(options.nodes, options.edges)).round(1).to_string(index=False))
        return
    seeds = range(options.seeds)
    print(pd.DataFrame(bank(options.folder / "bank", seed) for seed in seeds).mean().round(3).to_string())
    rows = [
        row for name in _TYPED for seed in seeds for row in typed_and_flattened(options.folder / name, seed)
    ]
    print(pd.DataFrame(rows).groupby(["graph", "setting", "reading"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
