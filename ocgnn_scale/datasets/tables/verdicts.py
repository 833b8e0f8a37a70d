"""Which columns hold labels, and which would give the answer away as features. Values count too."""

import re
import unicodedata
from collections.abc import Sequence

from ocgnn_scale.datasets.tables.names import LABEL_NAMES, VERDICT_WORDS, declared_role, key, words
from ocgnn_scale.datasets.tables.table import Column, Table

_WORDS = {
    -1: "unknown unlabelled unlabeled na n/a nan null ? -",
    0: "false no f n normal good legit legitimate licit benign genuine ok",
    1: "true yes t y anomaly anomalous outlier bad fraud fraudulent illicit malicious suspicious",
}
_MEANINGS = {word: label for label, listed in _WORDS.items() for word in listed.split()}
_ACCUSATION = re.compile(
    r"fraud(ulent|ster)?|illicit|laundering|anomal(y|ous)|malicious|suspicious|mule|scam"
)
_TIERS = {"bronze", "silver", "gold", "platinum", "basic", "standard", "premium", "vip", "economy", "retail"}
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing", "holdout"}
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_FEW = 32  # values of a column that is looked at as a verdict
_FEWEST_NUMBERS = 8  # fewer rows than this may each have a class of their own


def meaning(cell: str) -> int | None:
    """The class that a cell names by number or as a verdict, −1 for "unknown", and else None."""
    cell = unicodedata.normalize("NFKC", cell)
    if whole := re.fullmatch(r"(-1|\+?[0-9]{1,9})([.,]0*)?", cell):
        return int(whole[1])
    return _MEANINGS.get(cell.casefold())


def has_label_name(table: Table, column: Column) -> bool:
    """Beside a column "x", "y" is a coordinate. A graph database's "label" is a node's type."""
    name = key(column.repeats or column.name)
    return name in LABEL_NAMES and not (name == "y" and table.find(["x"])) and not declared_role(column.name)


def holds_amounts(table: Table, column: Column) -> bool:
    """Whether a "target" or a "y" is a quantity, such as a sales target. Class numbers are small."""
    values = [cell for cell in _values(table, column) if meaning(cell) != -1]
    if key(column.name) not in ("target", "y") or not all(map(_NUMBER.fullmatch, values)):
        return False
    return any((found := meaning(cell)) is None or found > 10 * len(values) for cell in values)


def holds_names(table: Table, column: Column) -> bool:
    """Whether nearly every row has a value of its own, as under Gephi's "Label"."""
    meanings = [meaning(cell) for cell in _values(table, column)]
    fewest = 3 if None in meanings else _FEWEST_NUMBERS
    if len(meanings) < fewest:
        return False
    [(cells, distinct)] = table.select(f"count({column.sql}), count(DISTINCT {column.sql})")
    return bool(distinct >= max(fewest, 0.8 * cells) or (distinct > _FEW and 2 * distinct > cells))


def holds_tiers(table: Table, column: Column) -> bool:
    """Whether a column with a label's name sorts customers instead: gold and silver, or class 1, 2 and 3."""
    values = _values(table, column)
    meanings = {meaning(cell) for cell in values}
    if key(column.name) != "class":
        return key(column.name) in ("label", "labels") and len(_TIERS & {v.casefold() for v in values}) > 1
    if any(_ACCUSATION.fullmatch(word) for cell in values for word in words(cell)):
        return False
    if meanings == {1, 2} and table.select("1", f"WHERE {column.sql} IS NULL LIMIT 1"):
        return False  # Elliptic's, with its "unknown" left blank
    return None in meanings or (meanings.isdisjoint((-1, 0)) and len(meanings) > 1)


def named_like_a_verdict(table: Table, column: Column) -> bool:
    """Whether a column such as "confirmed_fraud" or "fraud_type" holds verdicts, and not counts or scores."""
    said = [word for word in words(column.name) if VERDICT_WORDS.fullmatch(word)]
    if not said or declared_role(column.name) or column.stored == "LIST":
        return False
    values = _values(table, column)
    if all(meaning(cell) in (-1, 0, 1) for cell in values):
        return True
    weak = set(said) <= {"target", "y", "label", "labels", "bad", "bot"}
    is_score = all(_NUMBER.fullmatch(cell) or meaning(cell) == -1 for cell in values)
    return not weak and (column.stored == "TIME" or not is_score)


def are_verdicts(table: Table, column: Column, categories: Sequence[str]) -> bool:
    """Whether a column's values accuse some rows, as "closed: fraud" does. Those rows may be very few."""
    return accuse_some(_values(table, column) if len(categories) == 1 else categories)


def accuse_some(values: Sequence[str]) -> bool:
    return len(values) <= _FEW and any(_ACCUSATION.fullmatch(word) for cell in values for word in words(cell))


def are_splits(categories: Sequence[str]) -> bool:
    found = {cell.casefold() for cell in categories}
    return not found.isdisjoint(("train", "training")) and found <= _SPLITS | {"none", "unlabeled", "unused"}


def _values(table: Table, column: Column) -> list[str]:
    rows = table.select(
        f"DISTINCT {column.text}", f"WHERE {column.sql} IS NOT NULL ORDER BY 1 LIMIT {_FEW + 1}"
    )
    return [cell for (cell,) in rows]
