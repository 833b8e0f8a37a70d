"""`ocgnn-scale prepare`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from ocgnn_scale import progress
from ocgnn_scale.cli.flags import JsonFlag, expand_flags
from ocgnn_scale.cli.source import Source


@expand_flags
def prepare(
    source: Source,
    out: Annotated[Path, Option(help="The store, which is then a --dataset.")],
    entity: Annotated[str | None, Option(help="The node type that --labels is for.")] = None,
    directed: Annotated[bool, Option("--directed", help="Keep the edges' directions.")] = False,
    precision: Annotated[str | None, Option(metavar="fp32|bf16|fp16", help="Of the stored features.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Convert a graph once, to a store that opens at once and need not fit in memory."""
    from ocgnn_scale.datasets import prepare_dataset
    from ocgnn_scale.graph import save_store

    if source.dataset is not None and source.labels is None and source.text_encoding is None:
        graph = prepare_dataset(
            source.dataset, out, data_dir=source.data_dir, directed=directed, dtype=precision
        )
    else:
        graph = source.load(directed, entity=entity)
        save_store(graph, out, dtype=precision)
    for note in graph.notes:
        progress.say(note)
    result = {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "features": graph.num_features,
        "out": str(out),
    }
    summary = "Wrote {nodes:,} nodes, {edges:,} edges and {features:,} features to {out}".format(**result)
    print(json.dumps(result) if as_json else summary)
