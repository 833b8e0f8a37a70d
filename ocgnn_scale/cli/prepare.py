"""`ocgnn-scale prepare`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ocgnn_scale import progress
from ocgnn_scale.cli.flags import JsonFlag, expand_flags
from ocgnn_scale.cli.source import Source
from ocgnn_scale.errors import InputError


@expand_flags
def prepare(
    source: Source,
    out: Annotated[Path, Option(help="The store, which is then a --dataset.")],
    append: Annotated[
        bool, Option("--append", help="Add this export to the store, which need not exist yet.")
    ] = False,
    entity: Annotated[str | None, Option(help="The node type that --labels is for.")] = None,
    directed: Annotated[bool, Option("--directed", help="Keep the edges' directions.")] = False,
    precision: Annotated[str | None, Option(metavar="fp32|bf16|fp16", help="Of the stored features.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Convert a graph once, to a store that opens at once and need not fit in memory."""
    from ocgnn_scale.graph.store import is_store, locked, was_appended_to

    if source.window is not None:
        raise InputError("a store keeps every row, whatever its age; give --window to train")
    is_rebuilt = source.dataset is not None and Path(source.dataset).expanduser().resolve() == out.resolve()
    if not append and was_appended_to(out) and not (is_rebuilt and source.until is None):
        raise InputError(
            f"{out}: holds exports that were appended, which would be lost; give --append, or delete it first"
        )
    # Without this lock, the second of two first exports would replace the other.
    with locked(out.with_name(f"{out.name}.append")) if append and not is_store(out) else nullcontext():
        if append and is_store(out):
            result, summary = _append(source, out, entity, directed)
        else:
            result, summary = _convert(source, out, entity, directed, precision, append)
    print(json.dumps(result | {"out": str(out)}) if as_json else f"{summary} to {out}")


def _convert(
    source: Source, out: Path, entity: str | None, directed: bool, precision: str | None, will_grow: bool
) -> tuple[dict[str, Any], str]:
    from ocgnn_scale.datasets import prepare_dataset
    from ocgnn_scale.graph import save_store

    is_whole = all(flag is None for flag in (source.labels, source.text_encoding, source.until))
    if source.dataset is not None and is_whole and not will_grow:
        graph = prepare_dataset(
            source.dataset, out, data_dir=source.data_dir, directed=directed, dtype=precision
        )
    else:
        graph = source.load(directed, entity=entity)
        if will_grow and graph.records is None:
            raise InputError(
                f"{source.name}: is no table with times, which --append needs; give the edges a column of "
                "times, and name it with --time-column"
            )
        save_store(graph, out, dtype=precision)
    for note in graph.notes:
        progress.say(note)
    result = {"nodes": graph.num_nodes, "edges": graph.num_edges, "features": graph.num_features}
    return result, "Wrote {nodes:,} nodes, {edges:,} edges and {features:,} features".format(**result)


def _append(source: Source, out: Path, entity: str | None, directed: bool) -> tuple[dict[str, Any], str]:
    from ocgnn_scale.datasets import append_export
    from ocgnn_scale.datasets.catalog import is_schema

    if source.dataset is not None and not is_schema(Path(source.dataset).expanduser()):
        raise InputError(f"{source.dataset}: is not a schema; --append takes one, or tables with --edges")
    added = append_export(
        out,
        source.dataset or source.edges,
        source.features or None,
        labels=source.labels,
        entity=entity,
        until=source.until,
        directed=directed,
        text_encoding=source.text_encoding,
        **source.columns,
    )
    for note in added.notes:
        progress.say(note)
    if added.repeats:
        progress.say(f"Passed over {added.repeats:,} rows of edges that the store has already")
    result = {name: count for name, count in vars(added).items() if name != "notes"}
    return result, "Added {edges:,} edges, {nodes:,} nodes and {node_rows:,} rows of nodes".format(**result)
