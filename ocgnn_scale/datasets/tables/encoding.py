"""All that a model keeps of its training tables, so that a later export becomes the same features."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from ocgnn_scale.datasets.tables.encoders import Encoder, Number, OneHot
from ocgnn_scale.datasets.tables.fields import Field
from ocgnn_scale.errors import InputError

FORMAT = 1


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

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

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
                [Field(**field) for field in saved["node_fields"]],
                [Field(**field) for field in saved["edge_fields"]],
                [OneHot(**entry) if "groups" in entry else Number(**entry) for entry in saved["encoders"]],
            )
        except (KeyError, TypeError):
            raise InputError("the model's table encoding is damaged; restore it, or train again") from None
