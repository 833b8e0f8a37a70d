"""The usual names of columns, and what they say about a column's role."""

import re
import unicodedata
from functools import lru_cache

_ENDS = """source/target source/destination source/dest src/dst src/dest src/tgt from/to sender/receiver
    sender/recipient sender/beneficiary payer/payee origin/destination orig/dest originator/beneficiary
    caller/callee head/tail u/v"""
_FORMS = "{} {}id {}node {}nodeid {}account {}accountid {}user {}userid {}address {}ip name{} id{} account{}"
_RARER_ENDS = "buyer/seller start/end follower/followee debtor/creditor"


def _pairs(ends: str) -> list[tuple[str, str]]:
    pairs = [pair.split("/") for pair in ends.split()]
    return [(form.format(source), form.format(target)) for form in _FORMS.split() for source, target in pairs]


END_NAMES = _pairs(_ENDS) + [(f"{stem}1", f"{stem}2") for stem in ("node", "id", "txid", "nodeid")]
"""Keys of the source and the target column, which come in pairs."""

RARER_END_NAMES = _pairs(_RARER_ENDS)
"""Likewise, for a table that has none of those."""

_THINGS = ["node", "account", "user", "customer", "client", "entity", "vertex", "tx"]
ID_NAMES = ["id", *(f"{thing}id" for thing in _THINGS), *_THINGS, "accountnumber", "address", "name"]
"""Keys of the id column, the most telling first."""

_VERDICTS = ["fraud", "fraudulent", "anomaly", "anomalous", "outlier", "illicit", "laundering", "sar"]
LABEL_NAMES = [
    "label",
    "labels",
    *(form.format(word) for word in _VERDICTS for form in ("is{}", "{}", "{}label", "{}flag")),
    "isflaggedfraud",
    "groundtruth",
    "class",
    "target",
    "y",
]
"""Keys of the label column. Its values have a say too."""

EDGE_ID_NAMES = [
    "id",
    *(
        f"{thing}id"
        for thing in ("edge", "transaction", "tx", "txn", "transfer", "payment", "event", "order")
    ),
    "uuid",
]
"""Keys of the column that holds each edge's own id."""

CREATION_NAMES = {
    *("time", "timestep", "opendate", "signupdate", "creationdate", "registrationdate"),
    *(
        form.format(verb)
        for verb in ("opened", "created", "joined", "registered")
        for form in ("{}", "{}at", "{}on", "{}date", "date{}")
    ),
}
"""Keys of the column of dates that says since when a node exists."""

WEIGHT_NAMES = ["weight", "edgeweight"]

STEP_NAMES = {"step", "timestep", "time", "timestamp", "day", "week", "period", "blocknumber", "blockheight"}
"""Keys of columns whose numbers, however small, count time and so are higher in every later export."""

_USUAL_NAMES = frozenset([*(name for pair in END_NAMES for name in pair), *ID_NAMES])

VERDICT_WORDS = re.compile(
    r"(?:is|was)?(?:fraud\w*|anomal\w+|outliers?|illicit|launder\w+|sar|suspicious|mule|malicious|scam\w*"
    r"|spam(?:mer)?|phish\w*|sybil|fake|attack(?:er)?|abus\w+|bot|bad|banned|blacklisted|blocklisted"
    r"|sanctioned|legit\w*|benign|licit|labels?|verdict|truth|gt|target|y)"
)
"""Words that give the answer away, in a column that has few values."""

_CODE_WORDS = "id|uuid|code|zip|zipcode|postcode|mcc|iban"
_CODE_PHRASES = r"(\w+ )?(bank|phone|ref)|(\w+ )?(account|card|phone|customer|serial|row) (number|no|nr|num)"
_QUANTITIES = re.compile(
    r"num|n|count|total|sum|mean|avg|average|min|max|per|amount|balance|value|price|income|revenue|size|bytes"
    r"|volume|population|duration|elapsed|spent|seconds|secs?|ms|minutes|hours|days"
)
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "created", "opened", "updated", "epoch"}

# The two sides of a graph of, say, users and items. Names within one entry may share their ids.
_KINDS = (
    "user|customer|client|account|member|reviewer|author|student|patient|person|visitor|card|cardholder",
    "item|product|movie|book|song|track|game|video|app|article|page|post|ad|course|question",
    "merchant|business|shop|store|restaurant|hotel|venue|vendor|terminal",
    "device",
    "artist|tag|genre|group|topic|category",
)

# Neo4j's headers, such as "age:int", "personId:ID(Person)" and ":START_ID".
_NEO4J_TYPE = re.compile(
    r":(int|long|short|byte|float|double|boolean|string|char|(local)?date(time)?)(\[])?$"
)
_NEO4J_ROLE = re.compile(r".*:(ID|START_ID|END_ID|LABEL|IGNORE)(?:\((.*)\))?")
_DECLARED = {"ID": "id", "START_ID": "source", "END_ID": "target", "LABEL": "type", "IGNORE": "ignore"}
# Those of Neo4j's APOC and of Neptune, where a node's "label" is its type.
_EXPORTED = {"_labels": "type", "~label": "type", "~id": "id", "~from": "source", "~to": "target"}


@lru_cache(maxsize=1 << 14)
def key(name: str) -> str:
    """A column's name without its case and spacing: "Account ID" and "account_id" are one column."""
    return re.sub(r"[\s_.-]", "", _NEO4J_TYPE.sub("", unicodedata.normalize("NFKC", name).casefold()))


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _NEO4J_TYPE.sub("", name))
    return re.findall(r"[^\W_]+", spaced.casefold()) or [""]


def is_usual(name: str) -> bool:
    """Whether a row with this cell is a header."""
    return key(name) in _USUAL_NAMES or declared_role(name) is not None


def declared_role(name: str) -> str | None:
    """The role that a graph database's header states: "id", "source", "target", "type" or "ignore"."""
    found = _NEO4J_ROLE.fullmatch(name)
    return _DECLARED[found[1]] if found else _EXPORTED.get(name)


def id_group(name: str) -> str | None:
    """What Neo4j's `:START_ID(User)` says its ids belong to."""
    found = _NEO4J_ROLE.fullmatch(name)
    return re.sub(r"\W", "", found[2]) if found and found[2] else None


def kind_of_node(name: str) -> tuple[int, str] | None:
    """For a name such as "userId": a number that its synonyms share, and the word "user"."""
    for number, synonyms in enumerate(_KINDS):
        if found := re.fullmatch(rf"({synonyms})(id|idx|index|no|number)?", key(name)):
            return number, found[1]
    return None


def names_a_code(name: str) -> bool:
    """Whether the numbers under this name only tell things apart, as in "transaction_id" or "zip"."""
    if key(name) in ("index", "txid", "transactionid", "rownum") or declared_role(name) == "id":
        return True
    phrase = " ".join(words(name))
    counted = _QUANTITIES.fullmatch(words(name)[0]) or " per " in phrase
    return bool(re.fullmatch(rf"(.* )?({_CODE_WORDS})|{_CODE_PHRASES}", phrase)) and not counted


def names_a_quantity(name: str) -> bool:
    return any(map(_QUANTITIES.fullmatch, words(name)))


def names_a_time(name: str) -> bool:
    """Whether the numbers under this name may be dates."""
    return not _TIME_WORDS.isdisjoint(words(name))


def names_the_time(name: str) -> bool:
    """Whether this, among a table's dates, is when the row happened, as "time" is and "birth_date" is not."""
    return key(name) in ("time", "timestamp", "datetime", "ts")


def names_a_date(name: str) -> bool:
    """Whether the name says so beyond doubt, as "opened_at" does and "time_on_site" does not."""
    first, last = words(name)[0], words(name)[-1]
    if len(words(name)) == 1:
        return first in _TIME_WORDS
    return (
        first == "date" or last in ("date", "datetime", "timestamp", "ts", "at") or key(name) == "createdon"
    )


def names_a_split(name: str) -> bool:
    """Whether the column says which nodes are for training, as DGL's "train_mask" does."""
    part = "(train|training|val|valid|validation|test)"
    return bool(re.fullmatch(rf"{part}(masks?|idx|set|split)\d*|(is|in)?(train|test)|split|fold", key(name)))
