"""Where a command's graph comes from."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ocgnn_scale.errors import InputError
from ocgnn_scale.system.scratch import temporary_folder

if TYPE_CHECKING:
    from ocgnn_scale.graph import Graph
    from ocgnn_scale.ranks import Ranks


@dataclass(frozen=True)
class Source:
    dataset: Annotated[
        str | None,
        Option(help="demo, cora, citeseer, pubmed, ogbn-NAME, synthetic:NODES,EDGES,FEATURES, or a path."),
    ] = None
    edges: Annotated[Path | None, Option(help="A table of edges: CSV, TSV, an edge list or Parquet.")] = None
    features: Annotated[Path | None, Option(help="A table of nodes, with an id and their features.")] = None
    source_column: Annotated[str | None, Option(help="The column of --edges that edges come from.")] = None
    target_column: Annotated[str | None, Option(help="The column of --edges that edges go to.")] = None
    weight_column: Annotated[str | None, Option(help="The column of --edges that weighs them.")] = None
    id_column: Annotated[str | None, Option(help="The column of --features with the ids.")] = None
    label_column: Annotated[
        str | None, Option(help="The column of --features with the labels; for a data set, its number.")
    ] = None
    ignore_column: Annotated[list[str] | None, Option(help="A column to leave out. May be repeated.")] = None
    data_dir: Annotated[
        Path | None, Option(help="Where downloads are kept. [default: ~/.cache/ocgnn-scale]")
    ] = None

    def __post_init__(self) -> None:
        if (self.dataset is None) == (self.edges is None):
            raise InputError("give either --dataset or --edges; to try it out, --dataset demo")
        for name in (
            "features",
            "source_column",
            "target_column",
            "weight_column",
            "id_column",
            "ignore_column",
        ):
            if self.dataset is not None and getattr(self, name):
                raise InputError(f"--{name.replace('_', '-')} goes with --edges, not with --dataset")

    @property
    def name(self) -> str:
        return self.dataset or str(self.edges)

    @property
    def label_number(self) -> int | None:
        """Which of a data set's label columns to use. Tables are read with only the one."""
        if self.dataset is None or self.label_column is None:
            return None
        if not self.label_column.isdecimal():
            raise InputError(
                f"--label-column is {self.label_column!r}, but a data set's columns go by number"
            )
        return int(self.label_column)

    def load(self, directed: bool, encoding: dict[str, Any] | None = None) -> "Graph":
        from ocgnn_scale import datasets

        if self.dataset is not None:
            return datasets.load_dataset(self.dataset, data_dir=self.data_dir, directed=directed)
        return datasets.load_tables(
            self.edges,
            self.features,
            source_column=self.source_column,
            target_column=self.target_column,
            id_column=self.id_column,
            weight_column=self.weight_column,
            label_column=self.label_column,
            ignore_columns=self.ignore_column or (),
            directed=directed,
            encoding=encoding,
        )

    def load_shared(self, ranks: "Ranks", directed: bool, encoding: dict[str, Any] | None = None) -> "Graph":
        """One rank of each machine reads the graph, and all of them map one store of it."""
        from ocgnn_scale.graph import open_store, save_store

        if ranks.size == 1:
            return self.load(directed, encoding)
        with ExitStack() as cleanup:

            def convert() -> Path:
                graph = self.load(directed, encoding)
                if graph.store is not None:
                    return graph.store
                store = cleanup.enter_context(temporary_folder()) / "graph"
                save_store(graph, store)
                return store

            graph = open_store(ranks.on_local_rank_zero(convert))
            ranks.wait()  # all have mapped it, so a temporary store can go
        return graph
