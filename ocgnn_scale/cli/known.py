"""The flags that say what is known about the nodes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ocgnn_scale.cli.source import Source
from ocgnn_scale.errors import InputError
from ocgnn_scale.settings import Settings

if TYPE_CHECKING:
    from ocgnn_scale.datasets.protocol import Protocol
    from ocgnn_scale.graph import Graph

_ANOMALIES = Option(help="A file of confirmed cases. A second column may date each.")
_DISMISSED = Option(help="A file of alerts that were found harmless. A second column may date each.")
_LABEL_USE = Option(
    metavar="train|evaluate",
    help="Train on every label, or keep most for the metrics. [default: train for tables, else evaluate]",
)


@dataclass(frozen=True)
class Known:
    normals: Annotated[Path | None, Option(help="A file of nodes known to be normal, one id a line.")] = None
    anomalies: Annotated[Path | None, _ANOMALIES] = None
    dismissed: Annotated[Path | None, _DISMISSED] = None
    label_use: Annotated[str | None, _LABEL_USE] = None
    normal_class: Annotated[str | None, Option(help="The normal class. [default: the largest]")] = None
    hide_labels: Annotated[bool, Option("--hide-labels", help="Use labels for the metrics alone.")] = False

    def __post_init__(self) -> None:
        if self.hide_labels and self.label_use == "train":
            raise InputError("--hide-labels keeps the labels from training; leave out --label-use train")

    def ids(self, graph: "Graph", source: Source) -> dict[str, Any]:
        """The ids in each file that is given, as the API takes them. A dated list maps ids to dates."""
        if not self._files:
            return {}
        from ocgnn_scale.datasets.tables.node_list import read_lists

        return read_lists(self._files, graph, source.text_encoding)

    def lists(self, graph: "Graph", source: Source) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The lists as `choose_protocol` takes them, and sentences on the ids that are left out."""
        from ocgnn_scale.datasets.lists import locate_lists

        return locate_lists(graph, self.ids(graph, source), self._files)

    @property
    def _files(self) -> dict[str, Path]:
        return {name: path for name, path in vars(self).items() if isinstance(path, Path)}

    def protocol(self, graph: "Graph", source: Source, settings: Settings) -> "Protocol":
        from ocgnn_scale.datasets.protocol import choose_protocol, default_label_use

        lists, notes = self.lists(graph, source)
        try:
            protocol = choose_protocol(
                graph,
                settings.objective,
                **lists,
                label_use=self.label_use or default_label_use(graph, settings),
                normal_class=self.normal_class,
                label_column=source.label_number,
                reveal_labels=not self.hide_labels,
                seed=settings.seed,
            )
        except InputError as error:
            raise InputError(f"{source.label_origin}: {error}") from None
        return replace(protocol, notes=notes)
