"""A model's columns in the user's own words and units."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ocgnn_scale.datasets.tables.encoders import Number, OneHot
from ocgnn_scale.datasets.tables.encoding import Encoding, SavedEncodings
from ocgnn_scale.datasets.tables.histories import PERIODS
from ocgnn_scale.datasets.tables.spellings import STEPS
from ocgnn_scale.decision.wording import Calendar, noun
from ocgnn_scale.graph.relation import side_name
from ocgnn_scale.graph.signature import Signature
from ocgnn_scale.graph.times import DAY

_MAIN_PARTNER = re.compile(r"main partner \((.+?)\): (.+)")
_WORDS = {
    r"(\w+) since (first|last) {time}": "{1} since its {2} {edge}",
    r"(\w+) of spread in {time}": "spread of its {edges} over time, in {1},",
    r"partner's burst in the latest.*": "one of its {partners} had a burst of activity in the last {period}",
    r"partner's burst.*": "it took part in a burst of activity at one of its {partners}",
    r"number of partners": "number of {partners}",
    r"partners' mean degree": "mean number of partners of its {partners}",
    r"partners' largest degree": "number of partners of its most popular {partner}",
    r"new partners in the latest period": "number of new {partners} in the last {period}",
    r"(number of|burst of) edges": "{1} {edges}",
    r"burst of edges in the latest period": "burst of {edges} in the last {period}",
    r"most edges in a period": "largest number of {edges} within {period}",
    r"most (.+) in a period(, over .+)?": "largest total {1} of {edges} within {period}{2}",
    r"share of (.+) in its busiest period": "share of the {1} of {edges} that is in its busiest {period}",
    r"(.+) in the latest period(, over .+)": "{1} of {edges} in the last {period}{2}",
    r"(.+) with a one-time partner(, over .+)": "{1} of {edges} with a one-time partner{2}",
    r"most (.+) passed straight through": "largest {1} that came in and went straight out in {edges}",
    r"share of (.+) passed straight through": "share of {1} that went straight through in {edges}",
    r"share of (.+ (?:= .+|is missing|is a rare value))": "share of {edges} with {1}",
    r"((?:total|mean|median|largest|smallest|spread of) .+)": "{1} of {edges}",
}
"""For the columns of one relation and direction: a pattern of the name, and the words for it."""


class _Dates(NamedTuple):
    """A column that holds a time as a share of the training span. Its value is `offset` + `scale` · share."""

    name: str
    offset: float
    scale: float


class _Side(NamedTuple):
    """Words for a node's edges in one relation and direction, and for a node at their other end."""

    edges: str
    edge: str
    partner: str
    period: str = "period"
    """The length of a short period in its columns, such as "2 days"."""
    time: str = ""
    """The column that dates the edges."""


def _side(relation: str, way: str, partner: str) -> _Side:
    return _Side(noun(relation, 2, "edge") + way, noun(relation, 1, "edge") + way, partner)


class Units:
    """Features are counted as in `Signature.labels`."""

    def __init__(self, signature: Signature) -> None:
        self.labels = signature.labels
        encoding = signature.entity_encoding
        encoders = Encoding.from_json(encoding).encoders if encoding else []
        self.numbers: dict[int, Number] = {}
        self.categories: dict[int, tuple[int, OneHot]] = {}
        """For each 0/1 feature of a column of categories, the first of those features and their encoder."""
        place = len(self.labels) - sum(len(one.features) for one in encoders)  # an object's own x is first
        for encoder in encoders:
            if isinstance(encoder, Number):
                self.numbers[place] = encoder
            else:
                self.categories |= dict.fromkeys(
                    range(place, place + len(encoder.features)), (place, encoder)
                )
            place += len(encoder.features)

        self._sides = {"out": _side("edge", " sent", "recipient"), "in": _side("edge", " received", "sender")}
        self._dates: dict[str, _Dates] = {}
        own = Encoding.from_json(encoding).node_fields if encoding else []
        self.ages = {f"days since {one.name}": one for one in own if one.kind == "date"}
        """For each feature that is the age of one of a node's own dates, that column."""
        saved = SavedEncodings.from_json(signature.encoding) if encoding and signature.encoding else None
        for (source, name, target), relation in saved.relations.items() if saved else ():
            out, into = side_name(name, target, True), side_name(name, source, False)
            self._sides[out] = _side(name, *((" sent", "recipient") if source == target else ("", target)))
            self._sides[into] = _side(name, " received", "sender" if source == target else source)
            self._add_dates(relation, (out, into))
        if saved and not saved.is_typed:
            self._add_dates(saved.whole, ("out", "in"))

    def name(self, feature: int) -> str:
        """Its label, or for a time, one that names the unit of its `value`."""
        label = self.labels[feature]
        return self._dates[label].name if label in self._dates else label

    def value(self, feature: int, encoded: float) -> float:
        """It keeps or reverses the order of the values, and so maps a median to the median."""
        value = self.numbers[feature].in_user_units(encoded) if feature in self.numbers else encoded
        if dates := self._dates.get(self.labels[feature]):
            return dates.offset + dates.scale * value
        # What is left of a count of 0 or 3 after float32 and asinh is not quite whole.
        slack = 1e-5 * (abs(value) + min(1, self.numbers[feature].spread)) if feature in self.numbers else 0
        return float(np.rint(value)) if math.isfinite(value) and abs(value - round(value)) < slack else value

    def side(self, name: str) -> str | None:
        """The relation and direction that a column describes, as its name ends: "transfer to customer"."""
        return next((side for side in self._sides if name.endswith(f" ({side})")), None)

    def in_words(self, name: str) -> str:
        """Such as "number of transfers sent" for "number of edges (transfer to customer)"."""
        if (found := _MAIN_PARTNER.fullmatch(name)) and found[1] in self._sides:
            return f"its main {self._sides[found[1]].partner}'s {self.in_words(found[2])}"
        if (side := self.side(name)) is None:
            is_in_steps = name in self.ages and self.ages[name].style == STEPS.style
            return name.replace("days", "steps", 1) if is_in_steps else name
        what, words = name.removesuffix(f" ({side})"), self._sides[side]._asdict()
        words |= {"partner": noun(words["partner"], 1), "partners": noun(words["partner"], 2)}
        for pattern, template in _WORDS.items():
            if found := re.fullmatch(pattern.replace("{time}", re.escape(words["time"])), what):
                return template.format("", *found.groups(""), **words)
        return f"{what} ({words['edges']})"

    def _add_dates(self, relation: Encoding, sides: Sequence[str]) -> None:
        dated = [field for field in relation.edge_fields if field.name in relation.spans]
        for field in sorted(dated, key=lambda field: field.name != relation.roles.get("time"))[:1]:
            calendar, span = Calendar(0, 0, field.style == STEPS.style), relation.spans[field.name]
            period = calendar.length(span / PERIODS / (DAY if calendar.in_steps else 1), nearest=True)
            self._sides |= {
                side: self._sides[side]._replace(period=period, time=field.name) for side in sides
            }
        for field in dated:
            unit, span = "steps" if field.style == STEPS.style else "days", relation.spans[field.name] / DAY
            for column in (f"{field.name} ({side})" for side in sides):
                for end in ("first", "last"):
                    self._dates[f"{end} {column}"] = _Dates(f"{unit} since {end} {column}", span, -span)
                self._dates[f"spread of {column}"] = _Dates(f"{unit} of spread in {column}", 0, span)
