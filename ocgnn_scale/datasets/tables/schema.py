"""A schema: a TOML file that names a table for each node type and each relation. See docs/relations.md."""

import difflib
import glob
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ocgnn_scale.datasets.tables.parts import paths_of
from ocgnn_scale.datasets.tables.text import shown
from ocgnn_scale.errors import InputError
from ocgnn_scale.graph.graph import Graph
from ocgnn_scale.graph.invariants import check_counts
from ocgnn_scale.graph.relation import REVERSE_PREFIX, RelationKey

_COLUMNS = {"nodes": ("id", "time", "label"), "edges": ("id", "time", "weight", "label")}
_ENDS = ("source", "target")


@dataclass(frozen=True)
class Entry:
    """One table of a schema."""

    place: str
    """Such as "edges.transfer"."""
    files: list[Path]
    columns: dict[str, str] = field(default_factory=dict)
    """The name that the schema gives for each role."""
    ignored: list[str] = field(default_factory=list)


class Schema:
    """The entries of a schema, checked as far as is possible without reading a table."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            content = tomllib.loads(path.read_text("utf-8-sig"))
        except ValueError as error:
            raise InputError(f"{path}: is not valid TOML in UTF-8 ({error}); correct it") from None
        self._check_keys("", content, _COLUMNS)
        nodes, edges = (self._sections(kind, content.get(kind, {})) for kind in _COLUMNS)
        if not edges:
            raise self.mistake("edges", 'is missing; add [edges.NAME] with file = "…" for each relation')
        self.types = {name: self._entry("nodes", name, section) for name, section in nodes.items()}
        self.relations: dict[RelationKey, Entry] = {}
        for name, section in edges.items():
            entry = self._entry("edges", name, section)
            source, target = (self._end(entry, end, section.get(end, {}), nodes) for end in _ENDS)
            if name.startswith(REVERSE_PREFIX):
                raise self.mistake(
                    entry.place, f"begins with {REVERSE_PREFIX}, which marks a reversed relation; rename it"
                )
            self.relations[source, name, target] = entry
        linked = [name for key in self.relations for name in key[::2]]
        for name in dict.fromkeys(linked):
            self._check_type(name, [known for known in nodes if known not in linked], nodes)
            self.types.setdefault(name, Entry(f"nodes.{name}", []))
        check_counts(len(self.types), len(self.relations), str(path))
        for name, entry in self.types.items():
            if not entry.files and name not in linked:
                raise self.mistake(
                    entry.place, "has no file and is in no relation; give it a file, or remove it"
                )

    @property
    def files(self) -> list[Path]:
        return [file for entry in (*self.types.values(), *self.relations.values()) for file in entry.files]

    def mistake(self, key: str, complaint: str) -> InputError:
        return InputError(f"{self.path}: {key} {complaint}")

    def _sections(self, kind: str, sections: Any) -> dict[str, dict[str, Any]]:
        if not isinstance(sections, dict):
            raise self.mistake(kind, f"is not a table; write [{kind}.NAME] for each, in single brackets")
        for name, section in sections.items():
            if not isinstance(section, dict):
                raise self.mistake(f"{kind}.{name}", f"is not a table; write [{kind}.NAME] above its keys")
            known = ["file", *_ENDS * (kind == "edges"), *_COLUMNS[kind], "ignore"]
            self._check_keys(f"{kind}.{name}.", section, known)
        return sections

    def _entry(self, kind: str, name: str, section: dict[str, Any]) -> Entry:
        place, files = f"{kind}.{name}", []
        if not name.isprintable() or not name.strip():
            raise self.mistake(
                f"{kind}.{shown(name)}", "is not a usable name; give it one of letters or digits"
            )
        for given in self._texts(f"{place}.file", section.get("file", [])):
            file = self.path.parent / Path(given).expanduser()
            if not paths_of(file):  # perhaps a pattern, in a folder whose own name looks like one
                file = Path(glob.escape(str(self.path.parent))) / Path(given).expanduser()
            if not paths_of(file):
                raise self.mistake(
                    f"{place}.file",
                    f"names {shown(given)}, which does not exist; give a path relative to the schema",
                )
            files.append(file)
        if not files and (kind == "edges" or section):
            raise self.mistake(f"{place}.file", 'is missing; name the table, as in file = "table.csv"')
        columns = {
            role: self._text(f"{place}.{role}", section[role]) for role in _COLUMNS[kind] if role in section
        }
        return Entry(place, files, columns, self._texts(f"{place}.ignore", section.get("ignore", [])))

    def _end(self, entry: Entry, end: str, given: Any, types: Collection[str]) -> str:
        """The type at one end of a relation. Its column is added to `entry`."""
        place = f"{entry.place}.{end}"
        given = given if isinstance(given, dict) else {"column": given}
        self._check_keys(f"{place}.", given, ("column", "type"))
        if "column" in given:
            entry.columns[end] = self._text(f"{place}.column", given["column"])
        if "type" in given:
            return self._text(f"{place}.type", given["type"])
        if len(types) > 1:
            raise self.mistake(f"{place}.type", f'is missing; write {end} = {{ column = "…", type = "…" }}')
        return next(iter(types), Graph.node_type)

    def _check_type(self, name: str, unlinked: list[str], declared: Collection[str]) -> None:
        """A type needs no entry, so a misspelt one would become a type of its own."""
        if name in declared:
            return
        folded = {known.casefold(): known for known in declared}
        close = difflib.get_close_matches(name.casefold(), [known.casefold() for known in unlinked], 1, 0.6)
        for match in close or difflib.get_close_matches(name.casefold(), folded, 1, 0.8):
            key, entry = next(item for item in self.relations.items() if name in item[0][::2])
            raise self.mistake(
                f"{entry.place}.{_ENDS[key[0] != name]}.type",
                f"is {shown(name)}, which is much like {shown(folded[match])}; correct it, "
                f"or add an empty [nodes.{name}] if it is another type",
            )

    def _check_keys(self, prefix: str, given: dict[str, Any], known: Collection[str]) -> None:
        for key in (key for key in given if key not in known):
            close = difflib.get_close_matches(key, known, 1)
            remedy = f"write {close[0]}" if close else f"use {', '.join(known)}"
            raise self.mistake(
                prefix + (key if key.isprintable() else shown(key)), f"is not a key of a schema; {remedy}"
            )

    def _text(self, place: str, value: Any) -> str:
        if not (isinstance(value, str) and value):
            raise self.mistake(place, f"is {shown(str(value))}; give one name, in quotes")
        return value

    def _texts(self, place: str, value: Any) -> list[str]:
        return [self._text(place, one) for one in (value if isinstance(value, list) else [value])]
