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


class _Dates(NamedTuple):
    """A column that holds a time as a share of the training span. Its value is `offset` + `scale` · share."""

    name: str
    offset: float
    scale: float


class _Side(NamedTuple):
    """Words for a node's edges in one relation and direction, and for a node at their other end."""

    edges: str
    partner: str
    period: str = "period"
    """The length of a short period in its columns, such as "2 days"."""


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

        self._sides = {"out": _Side("edges sent", "recipient"), "in": _Side("edges received", "sender")}
        self._dates: dict[str, _Dates] = {}
        saved = SavedEncodings.from_json(signature.encoding) if encoding else None
        for (source, name, target), relation in saved.relations.items() if saved else ():
            out, into, edges = (
                side_name(name, target, True),
                side_name(name, source, False),
                noun(name, 2, "edge"),
            )
            self._sides[out] = (
                _Side(f"{edges} sent", "recipient") if source == target else _Side(edges, target)
            )
            self._sides[into] = _Side(f"{edges} received", "sender" if source == target else source)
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
            return name
        what, (edges, partner, period) = name.removesuffix(f" ({side})"), self._sides[side]
        partners = noun(partner, 2)
        if what.startswith("partner's burst"):
            when = f"in the last {period}" if "latest" in what else "that it took part in"
            return f"one of its {partners} had a burst of activity {when}"
        if period != "period":
            what = what.replace("a period", period).replace("the latest period", f"the last {period}")
            what = what.replace("busiest period", f"busiest {period}")
        if " edges" in what:
            return what.replace(" edges", f" {edges}")
        if what.startswith("new partners"):
            return f"number of new {partners}{what.removeprefix('new partners')}"
        return {
            "number of partners": f"number of {partners}",
            "partners' mean degree": f"mean number of partners of its {partners}",
            "partners' largest degree": f"number of partners of its most popular {noun(partner, 1)}",
        }.get(what, f"{what} ({edges})")

    def _add_dates(self, relation: Encoding, sides: Sequence[str]) -> None:
        dated = [field for field in relation.edge_fields if field.name in relation.spans]
        for field in sorted(dated, key=lambda field: field.name != relation.roles.get("time"))[:1]:
            calendar, span = Calendar(0, 0, field.style == STEPS.style), relation.spans[field.name]
            period = calendar.length(span / PERIODS / (DAY if calendar.in_steps else 1), nearest=True)
            self._sides |= {side: self._sides[side]._replace(period=period) for side in sides}
        for field in dated:
            unit, span = "steps" if field.style == STEPS.style else "days", relation.spans[field.name] / DAY
            for column in (f"{field.name} ({side})" for side in sides):
                for end in ("first", "last"):
                    self._dates[f"{end} {column}"] = _Dates(f"{unit} since {end} {column}", span, -span)
                self._dates[f"spread of {column}"] = _Dates(f"{unit} of spread in {column}", 0, span)
