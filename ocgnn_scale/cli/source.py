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

_TABLE_FLAGS = (
    "features",
    "source_column",
    "target_column",
    "weight_column",
    "id_column",
    "time_column",
    "relation_column",
    "type_column",
    "ignore_column",
    "feature_column",
    "bipartite",
)


@dataclass(frozen=True)
class Source:
    dataset: Annotated[
        str | None,
        Option(help="demo, demo:bank, cora, pubmed, ogbn-NAME, synthetic:NODES,EDGES,FEATURES, or a path."),
    ] = None
    edges: Annotated[
        list[Path] | None,
        Option(help="A table of edges: a file, a folder, a pattern or an archive. Repeat it to join parts."),
    ] = None
    features: Annotated[
        list[Path] | None, Option(help="A table of nodes, with an id and their features. May be repeated.")
    ] = None
    labels: Annotated[Path | None, Option(help="A table of nodes, with an id and their label.")] = None
    source_column: Annotated[str | None, Option(help="The column of --edges that edges come from.")] = None
    target_column: Annotated[str | None, Option(help="The column of --edges that edges go to.")] = None
    weight_column: Annotated[str | None, Option(help="The column of --edges that weighs them.")] = None
    id_column: Annotated[str | None, Option(help="The column of --features with the ids.")] = None
    time_column: Annotated[str | None, Option(help="The column of --edges that dates them.")] = None
    relation_column: Annotated[
        str | None, Option(help="The column of --edges that splits them into relations.")
    ] = None
    type_column: Annotated[
        str | None, Option(help="The column of --features that splits them into types.")
    ] = None
    label_column: Annotated[
        str | None, Option(help="The column with the labels; for a data set, its number.")
    ] = None
    ignore_column: Annotated[list[str] | None, Option(help="A column to leave out. May be repeated.")] = None
    feature_column: Annotated[
        list[str] | None,
        Option(help="A column to use as a feature, whatever it looks like. May be repeated."),
    ] = None
    bipartite: Annotated[
        bool | None,
        Option(help="Whether sources and targets are numbered separately. [default: by their names]"),
    ] = None
    until: Annotated[
        str | None, Option(help="Read nothing at or after this moment, such as 2026-03-01, or this step.")
    ] = None
    window: Annotated[
        str | None, Option(help="How far back to read edges, such as 59d. [default: the model's window]")
    ] = None
    text_encoding: Annotated[
        str | None, Option(help="The encoding of text files, such as cp1252 or utf-16. [default: utf-8]")
    ] = None
    data_dir: Annotated[
        Path | None, Option(help="Where downloads are kept. [default: ~/.cache/ocgnn-scale]")
    ] = None

    def __post_init__(self) -> None:
        if (self.dataset is None) == (not self.edges):
            raise InputError("give either --dataset or --edges; to try it out, --dataset demo")
        for name in _TABLE_FLAGS if self.dataset is not None else ():
            if getattr(self, name) not in (None, []):
                raise InputError(f"--{name.replace('_', '-')} goes with --edges, not with --dataset")

    @property
    def name(self) -> str:
        """The data set, or the first part of the edges."""
        return self.dataset or str((self.edges or [])[0])

    @property
    def label_origin(self) -> str:
        """The file that holds the labels, for messages about them."""
        return str(self.labels or " and ".join(map(str, self.features or ())) or self.name)

    @property
    def columns(self) -> dict[str, Any]:
        """The flags that name a column's role, as arguments of `load_tables`."""
        roles = ("source", "target", "id", "weight", "label", "time", "relation", "type")
        return {f"{role}_column": getattr(self, f"{role}_column") for role in roles}

    def reads(self, path: Path) -> bool:
        """Whether `path` is one of the input tables, or lies in a folder of parts."""
        from ocgnn_scale.datasets.catalog import is_schema
        from ocgnn_scale.datasets.tables.parts import paths_of
        from ocgnn_scale.datasets.tables.schema import Schema

        given = [*(self.edges or ()), *(self.features or ()), *filter(None, [self.labels])]
        if self.dataset is not None and is_schema(schema := Path(self.dataset).expanduser()):
            given += [schema, *Schema(schema).files]
        return any(path.resolve().is_relative_to(one.resolve()) for name in given for one in paths_of(name))

    @property
    def label_number(self) -> int | None:
        """Which of a data set's label columns to use. Tables are read with only the one."""
        if self.dataset is None or self.label_column is None or self.labels is not None:
            return None
        if not self.label_column.isdecimal():
            raise InputError(
                f"--label-column is {self.label_column!r}, but a data set's columns go by number"
            )
        return int(self.label_column)

    def load(
        self,
        directed: bool,
        encoding: dict[str, Any] | None = None,
        entity: str | None = None,
        typed: bool = True,
    ) -> "Graph":
        """`encoding` is that of a model which is to score the graph, or {} if it has none.

        `entity` and `typed` are those of `load_dataset`.
        """
        from ocgnn_scale import datasets

        if self.dataset is not None:
            graph = datasets.load_dataset(
                self.dataset,
                data_dir=self.data_dir,
                directed=directed,
                encoding=encoding,
                entity=entity,
                until=self.until,
                window=self.window,
                typed=typed,
                text_encoding=self.text_encoding,
            )
            graph = datasets.as_graph(graph, encoding=encoding)
            if self.labels is None:
                return graph
            from ocgnn_scale.datasets.tables.labels import with_labels

            return with_labels(graph, self.labels, self.label_column, self.text_encoding)
        return datasets.load_tables(
            self.edges,
            self.features or None,
            labels=self.labels,
            **self.columns,
            entity=entity,
            until=self.until,
            window=self.window,
            ignore_columns=self.ignore_column or (),
            feature_columns=self.feature_column or (),
            directed=directed,
            bipartite=self.bipartite,
            text_encoding=self.text_encoding,
            encoding=encoding,
        )

    def format_1_encoding(self) -> dict[str, Any]:
        """The `encoding` under which the data is read as it was for a checkpoint of format 1."""
        if self.dataset is not None:
            return {}
        from ocgnn_scale.datasets.tables.format1 import FIT_AFRESH

        return FIT_AFRESH

    def load_shared(
        self,
        ranks: "Ranks",
        directed: bool,
        encoding: dict[str, Any] | None = None,
        entity: str | None = None,
        typed: bool = True,
    ) -> "Graph":
        """One rank of each machine reads the graph, and all of them map one store of it."""
        from ocgnn_scale.graph import open_store, save_store

        if ranks.size == 1:
            return self.load(directed, encoding, entity, typed)
        with ExitStack() as cleanup:

            def convert() -> Path:
                graph = self.load(directed, encoding, entity, typed)
                if graph.store is not None:
                    return graph.store
                store = cleanup.enter_context(temporary_folder()) / "graph"
                save_store(graph, store)
                return store

            graph = open_store(ranks.on_local_rank_zero(convert)).with_entity(entity)
            ranks.wait()  # all have mapped it, so a temporary store can go
        return graph
