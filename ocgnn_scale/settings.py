"""Every setting, declared once. The flags, the TOML file, the API and the reference page derive from here."""

import math
import numbers
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ocgnn_scale.errors import InputError
from ocgnn_scale.system.limits import MAX_DEPTH, MAX_FANOUT, MAX_WIDTH


@dataclass(frozen=True)
class Values:
    """The values that a setting can take."""

    kind: type  # what the command line reads
    wording: str
    allows: Callable[[Any], bool]
    plain: Callable[[Any], Any]  # to Python's own type, from NumPy's for instance


def _choice(*names: str) -> Values:
    return Values(str, "|".join(names), lambda value: isinstance(value, str) and value in names, str)


def _is_whole(value: Any, low: float, high: float) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and low <= int(value) <= high


def _whole(low: int, high: int = 2**31 - 1) -> Values:
    return Values(
        int, f"a whole number from {low} to {high:,}", lambda value: _is_whole(value, low, high), int
    )


def _real(wording: str, allows: Callable[[float], bool]) -> Values:
    def check(value: Any) -> bool:
        return isinstance(value, numbers.Real) and math.isfinite(value) and allows(float(value))

    return Values(float, wording, check, float)


def _hops(value: Any) -> tuple[int, ...]:
    """A fan-out as a tuple, from "15,10" or a sequence. What cannot be read gives ()."""
    try:
        hops = [int(part) for part in value.split(",")] if isinstance(value, str) else list(value)
    except (TypeError, ValueError):
        return ()
    return tuple(map(int, hops)) if all(_is_whole(k, -1, MAX_FANOUT) and k for k in hops) else ()


def _duration(value: Any) -> str:
    """A duration as text. It is read once the graph says whether its times are dates or steps."""
    from ocgnn_scale.graph.times import duration_text  # late, as it brings in NumPy

    return duration_text(value)


FANOUT = Values(
    str,
    f"1 to {MAX_DEPTH} numbers, such as 15,10, each -1 or from 1 to {MAX_FANOUT:,}",
    lambda value: 1 <= len(_hops(value)) <= MAX_DEPTH,
    _hops,
)
SHARE = _real("between 0 and 1", lambda value: 0 < value < 1)
COUNT = _whole(1)
_SWITCH = Values(bool, "true or false", lambda value: isinstance(value, bool), bool)
_NAME = Values(
    str,
    "a name",
    lambda value: (isinstance(value, str) and bool(value)) or _is_whole(value, 0, math.inf),
    str,
)
_DURATION = Values(str, "a length of time, such as 59d", lambda value: bool(_duration(value)), _duration)
_DEVICE = Values(str, "auto, cpu, cuda or cuda:N", lambda value: _is_device(str(value)), str)


CUSTOM_ENCODER = "custom"
"""Stands for a module of the user's own, which only the API can take."""

_NAMED = _choice("sage", "sage-max", "gcn", "gat", "gin", "mlp")
_ENCODER = replace(_NAMED, allows=lambda value: _NAMED.allows(value) or _choice(CUSTOM_ENCODER).allows(value))


def _is_device(name: str) -> bool:
    return name in ("auto", "cpu", "cuda") or (name.startswith("cuda:") and name[5:].isdecimal())


def _setting(default: Any, values: Values, text: str, *, runtime: bool = False) -> Any:
    return field(default=default, metadata={"values": values, "help": text, "runtime": runtime})


@dataclass(kw_only=True, eq=False)
class Settings:
    """None leaves a setting to the recipe. Those marked `runtime` say where a run happens, not what it is."""

    recipe: str = _setting(
        "default", _choice("default", "paper"), "How a one-class model is trained and scored."
    )
    objective: str = _setting(
        "one-class", _choice("one-class", "classify", "similarity"), "What the network learns."
    )
    entity: str | None = _setting(
        None, _NAME, "The node type or the relation to rank. Unset, the type with labels, else the first."
    )
    window: Any = _setting(  # noqa: RUF009
        None, _DURATION, "How far back to read edges, such as 59d. Unset, each relation's span in training."
    )
    encoder: Any = _setting("sage", _ENCODER, "The kind of layer.")  # noqa: RUF009
    fanout: tuple[int, ...] = _setting(
        (15, 10),
        FANOUT,
        "Neighbours sampled at each hop, the seeds' own first; -1 takes all. Sets the depth.",
    )
    hidden: int = _setting(64, _whole(1, MAX_WIDTH), "Width of the hidden layers.")
    embedding_dim: int = _setting(32, _whole(1, MAX_WIDTH), "Width of the embedding.")
    heads: int = _setting(4, _whole(1, MAX_WIDTH), "Attention heads in GAT's hidden layers.")
    normalization: str | None = _setting(
        None,
        _choice("symmetric", "random-walk", "none"),
        "How the adjacency matrix is normalised. Unset, each encoder uses its usual one.",
    )
    directed: bool = _setting(False, _SWITCH, "Keep the edges' directions, so that messages follow them.")
    scaling: str | None = _setting(
        None, _choice("center", "standardize", "none"), "How features are scaled before training."
    )
    node_vectors: bool = _setting(
        False, _SWITCH, "Learn a vector for each node in place of features (classify and similarity)."
    )
    inductive: bool = _setting(False, _SWITCH, "Hide the evaluation nodes and their edges from training.")
    batch_size: int | None = _setting(None, _whole(1), "Training nodes in a step, over all ranks.")
    epochs: int | None = _setting(None, _whole(1), "Passes over the training nodes.")
    steps: int | None = _setting(None, _whole(1), "Train for exactly this many steps, in place of epochs.")
    lr: float | None = _setting(None, _real("above 0", lambda value: value > 0), "AdamW's learning rate.")
    weight_decay: float | None = _setting(
        None, _real("0 or more", lambda value: value >= 0), "AdamW's weight decay."
    )
    dropout: float | None = _setting(
        None,
        _real("from 0 to below 1", lambda value: 0 <= value < 1),
        "Share of each layer's input that is dropped in training.",
    )
    beta: float = _setting(0.1, SHARE, "Share of the training normals left outside the sphere.")
    false_alarm_rate: float | None = _setting(
        None,
        SHARE,
        "Share of normal nodes that may be flagged. Unset, 0.05 or the least that the normals allow.",
    )
    seed: int = _setting(
        0, _whole(0, 2**32 - 1), "Fixes the split, the weights, the samples and the dropout."
    )
    precision: str | None = _setting(
        None,
        _choice("fp32", "bf16", "fp16"),
        "The number type of the prepared features. Unset, fp32, or fp16 for a large default run.",
    )
    precompute: str = _setting(
        "auto",
        _choice("auto", "off"),
        "Whether the first layer's aggregate is computed once over all neighbours, or sampled in each step.",
    )
    device: str = _setting(
        "auto", _DEVICE, "Where to compute; auto takes a GPU if there is one.", runtime=True
    )
    backend: str = _setting(
        "auto",
        _choice("auto", "numba", "triton", "cuda", "torch", "pyg"),
        "Which implementation of the kernels to use.",
        runtime=True,
    )
    checkpoint_every: int = _setting(1000, _whole(1), "Steps between checkpoints.", runtime=True)

    def __post_init__(self) -> None:
        self.values()

    def values(self, *, runtime: bool = True) -> dict[str, Any]:
        """The settings, checked, as plain values."""
        found = {}
        for setting in fields(Settings):
            value, values = getattr(self, setting.name), setting.metadata["values"]
            if setting.name == "encoder" and hasattr(value, "forward"):
                value = CUSTOM_ENCODER
            if value is not None or setting.default is not None:
                value = checked(setting.name, value, values)
            if runtime or not setting.metadata["runtime"]:
                found[setting.name] = value
        if self.epochs is not None and self.steps is not None:
            raise InputError("both epochs and steps are set; give one of them")
        if self.node_vectors and (self.objective == "one-class" or self.inductive):
            raise InputError(
                "node_vectors needs the classify or similarity objective, and cannot be inductive"
            )
        if self.encoder == "gat" and self.hidden % self.heads:
            raise InputError(f"hidden is {self.hidden}, which {self.heads} heads do not divide; change one")
        return found

    def filled(self, defaults: Mapping[str, Any]) -> "Settings":
        """A copy with `defaults` wherever a setting is None."""
        values = self.values()
        return Settings(**values | {name: value for name, value in defaults.items() if values[name] is None})


def checked(name: str, value: Any, values: Values) -> Any:
    """`value` as a plain value, if it is among `values`."""
    if not values.allows(value):
        raise InputError(f"{name} is {value!r}, but must be {values.wording}")
    return values.plain(value)


def read_settings(path: Path) -> dict[str, Any]:
    """Settings from a TOML file, whose keys are the flags' names, with dashes or underscores."""
    known = {setting.name: setting.metadata["values"] for setting in fields(Settings)}
    try:
        found = {
            key.replace("-", "_"): value for key, value in tomllib.loads(path.read_text("utf-8-sig")).items()
        }
        if unknown := sorted(found.keys() - known.keys()):
            raise InputError(f"there is no setting {unknown[0]!r}; the settings are {', '.join(known)}")
        return {name: checked(name, value, known[name]) for name, value in found.items()}
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
