"""The declared options as click parameters."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from streamfit.options import ModelOptions, Option, declared
from streamfit.values import FLAG, PATH

F = TypeVar("F", bound=Callable[..., Any])


class _Option(click.Option):
    def __init__(self, *args: Any, group: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.group = group


class Command(click.Command):
    """A command whose help lists its options by group."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                groups.setdefault(getattr(parameter, "group", "other"), []).append(row)
        for group, rows in groups.items():
            with formatter.section(group.capitalize()):
                formatter.write_dl(rows)


def options(*classes: type[Any], without: Sequence[str] = ()) -> Callable[[F], F]:
    """Give a command the options that these classes declare. Values arrive as typed, or None.

    A command that goes `without` some of a model's options takes the others from a saved model.
    """
    saved = declared(ModelOptions) if without else []

    def decorate(command: F) -> F:
        for option in reversed(declared(*classes)):
            if option in saved:
                help, unset = option.help.partition(" Default:")[0], () if option.repeats else None
                option = option._replace(default=unset, help=help)
            command = command if option.name in without else _parameter(option)(command)
        return command

    return decorate


def extra(*names: str, group: str, **settings: Any) -> Callable[[F], F]:
    """An option that only the command line has."""
    return click.option(*names, cls=_Option, group=group, **settings)


def _given(_: click.Context, __: click.Parameter, value: bool) -> bool | None:
    return value or None


def _parameter(option: Option) -> Callable[[F], F]:
    names = [*filter(None, [option.short]), option.flag, option.name]
    if option.type is FLAG:
        return extra(*names, group=option.group, help=option.help, is_flag=True, callback=_given)

    def once(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> Any:
        if len(values) > 1 and not option.repeats:
            raise click.UsageError(f"{option.flag} is given {len(values)} times. Give it once.")
        return (values if option.repeats else values[0]) if values else None

    default = f" Default: {option.default}." if option.default else ""
    settings: dict[str, Any] = {"help": option.help + default, "metavar": option.type.metavar}
    if option.type.expected == PATH:
        settings["type"] = click.Path(readable=False)  # which shells complete
    elif choices := option.type.choices:
        settings["shell_complete"] = lambda _, __, typed: [
            c for c in choices if c.startswith(typed)
        ]
    return extra(*names, group=option.group, multiple=True, callback=once, **settings)
