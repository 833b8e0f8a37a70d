"""The usual names of columns, and what they say about a column's role."""

import re
import unicodedata

_ENDS = [
    ("source", "target"), ("source", "destination"), ("source", "dest"), ("src", "dst"), ("src", "dest"),
    ("src", "tgt"), ("from", "to"), ("sender", "receiver"), ("sender", "recipient"),
    ("sender", "beneficiary"), ("payer", "payee"), ("origin", "destination"), ("orig", "dest"),
    ("originator", "beneficiary"), ("caller", "callee"), ("head", "tail"), ("u", "v"),
]  # fmt: skip
_FORMS = [
    "{}", "{}id", "{}node", "{}nodeid", "{}account", "{}accountid", "{}user", "{}userid", "{}address", "{}ip",
    "name{}", "id{}", "account{}",
]  # fmt: skip

END_NAMES = [(form.format(source), form.format(target)) for form in _FORMS for source, target in _ENDS]
END_NAMES += [(f"{stem}1", f"{stem}2") for stem in ("node", "id", "txid", "nodeid")]
"""Keys of the source and the target column, which come in pairs."""

_THINGS = ["node", "account", "user", "customer", "client", "entity", "vertex", "tx"]
ID_NAMES = ["id", *(f"{thing}id" for thing in _THINGS), *_THINGS, "accountnumber", "address", "name"]
"""Keys of the id column, the most telling first."""

_VERDICTS = ["fraud", "fraudulent", "anomaly", "anomalous", "outlier", "illicit", "laundering", "sar"]
LABEL_NAMES = [
    "label", "labels",
    *(form.format(word) for word in _VERDICTS for form in ("is{}", "{}", "{}label", "{}flag")),
    "isflaggedfraud", "groundtruth", "class", "target", "y",
]  # fmt: skip
"""Keys of columns that are never features."""

WEIGHT_NAMES = ["weight", "edgeweight"]

STEP_NAMES = {"step", "timestep", "time", "timestamp", "day", "week", "period", "blocknumber", "blockheight"}
"""Keys of columns whose numbers, however small, count time and so are higher in every later export."""

USUAL_NAMES = frozenset([*(name for pair in END_NAMES for name in pair), *ID_NAMES])
"""A row with one of these keys is a header."""

_CODE_WORDS = {"id", "uuid", "code", "zip", "zipcode", "postcode", "mcc", "phone", "iban", "bank", "ref"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "created", "opened", "updated", "epoch"}


def key(name: str) -> str:
    """A column's name without its case and spacing: "Account ID" and "account_id" are one column."""
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())


def names_a_code(name: str) -> bool:
    """Whether the numbers under this name only tell things apart, as in "transaction_id" or "zip"."""
    return key(name) in ("index", "txid", "transactionid") or _words(name)[-1] in _CODE_WORDS


def names_a_time(name: str) -> bool:
    """Whether the numbers under this name may be dates."""
    return not _TIME_WORDS.isdisjoint(_words(name))


def _words(name: str) -> list[str]:
    return re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
