"""The columns of an edge as clauses, with the relation's own name and with lengths of time in words."""

import re

from ocgnn_scale.decision.wording import Calendar, counted, figure, noun
from ocgnn_scale.graph.times import DAY

_SECONDS = {"d": DAY, "h": 3_600, "m": 60, "s": 1}
_LATELY = re.compile(r"(?<=in the last )([\d.]+)([dhms])\b")
_WHO = {
    "from the source": ("the source", "sent"),
    "to the source": ("the source", "received"),
    "from the target": ("the target", "sent"),
    "to the target": ("the target", "received"),
    "of this pair": ("the source", "sent the target"),
    "in the other direction": ("the target", "sent the source"),
}
_WAYS = "|".join(_WHO)
_COUNT = re.compile(rf"edges ({_WAYS}) (in the last .+?)( as a multiple of the usual)?")
_USUAL = re.compile(rf"(.+) as a multiple of the usual ({_WAYS})")
_MULTIPLE = re.compile(r"(.+) as a multiple of (the usual with this .+|that of the last edge .+)")
_OTHER = re.compile(r"(?:time since the last )?((\S+) (to|from) .+ of the (source|target))( in the last .+)?")
_OWN_EDGES = re.compile(
    rf"(?<=last )edge\b|(?<=average )edge\b|^edges(?= (?:{_WAYS}|with this))|(?<=\d )edges?(?= in the)"
)


class EdgePhrases:
    def __init__(self, relation: str, *, has_amounts: bool, in_steps: bool) -> None:
        self.name = relation if relation != "edges" else "transaction" if has_amounts else "edge"
        self.calendar = Calendar(0, 0, in_steps)

    def clause(self, label: str, value: float, typical: str) -> str | None:
        """Such as "the source had sent 4 transfers in the last day (typical: 0)". None for other columns."""
        if found := _COUNT.fullmatch(label):
            (who, did), when = _WHO[found[1]], self.text(found[2])
            if found[3]:
                edges = noun(self.name, 2, "edge")
                return f"{who} had {did} {edges} {when} at {figure(value)} times the usual rate"
            return f"{who} had {did} {counted(round(value), self.name, 'edge')} {when}{typical}"
        if found := _USUAL.fullmatch(label):
            return f"{found[1]} is {figure(value)} times what {' has usually '.join(_WHO[found[2]])}"
        if found := _MULTIPLE.fullmatch(label):
            return f"{found[1]} is {figure(value)} times {self.text(found[2])}"
        if (found := _OTHER.fullmatch(label)) and found[5]:
            edges, did = counted(round(value), found[2], "edge"), "made" if found[3] == "to" else "received"
            return f"the {found[4]} had {did} {edges}{self.text(found[5])}{typical}"
        return None

    def text(self, text: str) -> str:
        """A column's label, or a detector's sentence."""
        if text.startswith("time since") and (found := _OTHER.fullmatch(text)):
            edge = noun(found[2], 1, "edge")
            return f"time since the last {edge} {'from' if found[3] == 'to' else 'to'} the {found[4]}"
        text = _OWN_EDGES.sub(lambda word: noun(self.name, 1 + word[0].endswith("s"), "edge"), text)
        return _LATELY.sub(lambda one: self.length(float(one[1]) * _SECONDS[one[2]], lately=True), text)

    def length(self, length: float, *, lately: bool = False) -> str:
        """Such as "27 minutes". After "in the last", one day is "day"."""
        words = self.calendar.length(abs(length), nearest=True) if length else "0"
        return words.removeprefix("1 ") if lately else "−" * (length < 0) + words
