"""Groups of flags that several commands share, each declared once as a dataclass."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import Field, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ocgnn_scale.errors import InputError
from ocgnn_scale.settings import Settings, read_settings

Command = Callable[..., None]

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


class StrictCommand(TyperCommand):
    """Refuses a flag that takes one value and is given two. Otherwise the first would be lost in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(args=list(args))
        for flag, count in Counter(occurrences).items():
            if count > 1 and not (flag.multiple or getattr(flag, "is_flag", False)):
                raise InputError(f"{flag.opts[0]} is given {count} times, but takes one value; give it once")
        return super().parse_args(ctx, args)


def expand_flags(command: Command) -> Command:
    """Give a command a flag for every field of its dataclass parameters, and pass those filled in."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }
    # A flag that is also a setting, as --window is, goes by the setting where the command has those.
    shared = {setting.name for setting in fields(Settings)} if Settings in groups.values() else set()
    flags = []
    for name, parameter in parameters.items():
        if groups.get(name) is Settings:
            config = typer.Option(help="A TOML file of settings. Flags override it.")
            flags += [
                *map(_setting_flag, fields(Settings)),
                _flag("config", Annotated[Path | None, config], None),
            ]
        elif name in groups:
            flags += [
                part.replace(kind=part.KEYWORD_ONLY)
                for part in inspect.signature(groups[name]).parameters.values()
                if part.name not in shared
            ]
        else:
            flags.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def run(**given: Any) -> None:
        settings = (
            _settings({name: given.pop(name) for name in shared}, given.pop("config")) if shared else None
        )
        for name, group in groups.items():
            if group is Settings:
                given[name] = settings
            else:
                names = [field.name for field in fields(group)]
                given[name] = group(
                    **{one: getattr(settings, one) if one in shared else given.pop(one) for one in names}
                )
        command(**given)

    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run


def _flag(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _setting_flag(setting: Field[Any]) -> inspect.Parameter:
    """A setting's flag defaults to None, so that the TOML file can fill what the user left out."""
    values, default = setting.metadata["values"], setting.default
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
    option = typer.Option(
        f"--{setting.name.replace('_', '-')}",
        help=setting.metadata["help"] + (f" [default: {shown}]" if default else ""),
        metavar=values.wording if "|" in values.wording else None,
    )
    return _flag(setting.name, Annotated[values.kind | None, option], None)


def _settings(flags: dict[str, Any], config: Path | None) -> Settings:
    given = {name: value for name, value in flags.items() if value is not None}
    filed = {} if config is None else read_settings(config)
    if given.keys() & {"epochs", "steps"}:  # either flag overrides both
        filed = {name: value for name, value in filed.items() if name not in ("epochs", "steps")}
    return Settings(**filed | given).filled({})
