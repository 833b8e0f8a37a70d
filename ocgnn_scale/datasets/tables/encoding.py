"""All that a model keeps of its training tables, so that a later export becomes the same features."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from ocgnn_scale.datasets.tables.encoders import Encoder, Number, OneHot
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.relation import RelationKey

FORMAT = 2

_OF_TIMES = ("period", "ranked")
_DAMAGED = "the model's table encoding is damaged; restore it, or train again"


@dataclass(frozen=True)
class Period:
    """How much of a timed relation training saw. Lengths are in seconds, and a step counts as a day."""

    length: float
    """From its first row to the end of the export."""
    rows: int
    window: float = 0.0
    """The window that the user gave, if any."""


@dataclass(frozen=True)
class Encoding:
    roles: dict[str, str]
    """The name of the "source", "target", "weight", "id" and "label" column, where there was one."""
    ignored: list[str]
    directed: bool
    node_fields: list[Field]
    edge_fields: list[Field]
    encoders: list[Encoder]
    """One for each measure: first the nodes' own, then those of their edges."""
    spans: dict[str, float] = field(default_factory=dict)
    """How long each of the edges' columns of dates ran."""
    closed: list[str] = field(default_factory=list)
    """The edges' columns that held nothing but their listed categories."""
    format: int = FORMAT
    behavior: int = 0
    """The generation of behavior.py's statistics that the edges give too, or 0 for none."""
    period: Period | None = None
    """The encodings of releases that knew no window have none, and read all of every export."""
    ranked: str = ""
    """The relation whose edges are ranked. Nodes then have no statistics of their edges."""

    @property
    def closed_node_columns(self) -> list[str]:
        pairs = zip(self.node_fields, self.encoders, strict=False)
        return [one.name for one, encoder in pairs if isinstance(encoder, OneHot) and encoder.groups[-2] < 0]

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value or name not in _OF_TIMES}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        try:
            if saved["format"] > FORMAT:
                raise InputError(
                    f"the model's table encoding has format {saved['format']}, and this version reads "
                    f"format {FORMAT}; upgrade ocgnn-scale"
                )
            return cls(
                dict(saved["roles"]),
                list(saved["ignored"]),
                saved["directed"],
                [Field(**entry) for entry in saved["node_fields"]],
                [Field(**entry) for entry in saved["edge_fields"]],
                [OneHot(**entry) if "groups" in entry else Number(**entry) for entry in saved["encoders"]],
                dict(saved["spans"]) if saved["format"] > 1 else {},
                list(saved["closed"]) if saved["format"] > 1 else [],
                saved["format"],
                saved.get("behavior", 0),
                Period(**saved["period"]) if saved.get("period") else None,
                saved.get("ranked", ""),
            )
        except (KeyError, TypeError):
            raise InputError(_DAMAGED) from None


@dataclass(frozen=True)
class SavedEncodings:
    """The encoding of each type and of each relation. A plain graph has one that serves as both."""

    json: dict[str, Any]
    whole: Encoding
    """A plain graph's, or else the roles of the two tables that were split into types and relations."""
    types: dict[str, Encoding] = field(default_factory=dict)
    relations: dict[RelationKey, Encoding] = field(default_factory=dict)
    is_growing: bool = False
    """Whether these are a store's, to which an export may bring further types, relations and nodes."""

    @classmethod
    def fitted(
        cls, types: dict[str, Encoding], relations: dict[RelationKey, Encoding], roles: dict[str, str]
    ) -> Self:
        nodes, edges = next(iter(types.values())), next(iter(relations.values()))
        if len(types) == len(relations) == 1:
            both = {"roles": edges.roles | nodes.roles, "ignored": sorted({*edges.ignored, *nodes.ignored})}
            return cls.from_json(
                replace(edges, node_fields=nodes.node_fields, encoders=nodes.encoders).to_json() | both
            )
        saved = Encoding(roles, [], edges.directed, [], [], [], ranked=edges.ranked).to_json()
        saved["types"] = {name: encoding.to_json() for name, encoding in types.items()}
        saved["relations"] = [[list(key), encoding.to_json()] for key, encoding in relations.items()]
        return cls.from_json(saved)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        whole = Encoding.from_json(saved)
        try:
            types = {name: Encoding.from_json(entry) for name, entry in saved.get("types", {}).items()}
            relations = {
                (key[0], key[1], key[2]): Encoding.from_json(entry)
                for key, entry in saved.get("relations", ())
            }
        except (AttributeError, LookupError, TypeError):
            raise InputError(_DAMAGED) from None
        return cls(saved, whole, types, relations)

    @property
    def is_typed(self) -> bool:
        return bool(self.relations)

    def unknown(self, types: Iterable[str], relations: Collection[RelationKey]) -> list[str]:
        """Notes on what a typed model was trained without. It must know one of the relations."""
        new = [key for key in relations if key not in self.relations]
        if len(new) == len(relations):
            known = ", ".join(f"{name} from {source} to {target}" for source, name, target in self.relations)
            raise InputError(
                f"none of the relations is among the model's, which are {known}; name them alike"
            )
        names = [
            *(f"type {name!r}" for name in types if name not in self.types),
            *(f"relation {key}" for key in new),
        ]
        return [f"The model was trained without the {what}, which is left out." for what in names]

    def of_type(self, name: str) -> Encoding | None:
        return self.types.get(name) if self.is_typed else self.whole

    def of_relation(self, key: RelationKey) -> Encoding | None:
        return self.relations.get(key) if self.is_typed else self.whole


def in_user_units(encoding: dict[str, Any] | None, values: Sequence[float]) -> list[float]:
    """A row of features in the units of the tables. It keeps each column's order, and so maps medians."""
    encoders = Encoding.from_json(encoding).encoders if encoding else []
    found = [float(value) for value in values]
    place = len(found) - sum(len(encoder.features) for encoder in encoders)  # an object's own x comes first
    for encoder in encoders:
        if isinstance(encoder, Number):
            found[place] = encoder.in_user_units(found[place])
        place += len(encoder.features)
    return found
