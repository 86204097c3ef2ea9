"""What the commands share: settings as flags, and how they fail."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal, NoReturn, get_args, get_origin

import typer
from pydantic import ValidationError
from rich.console import Console

from skelter.deployments.settings import Settings

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

Command = Callable[..., None]


def fail(message: object) -> NoReturn:
    console.print(f"Error: {message}", style="red")
    raise typer.Exit(1)


def _flag(name: str) -> inspect.Parameter:
    """Values stay strings, so that a flag and a variable go through the same validation."""
    field = Settings.model_fields[name]
    choices = "|".join(get_args(field.annotation)) if get_origin(field.annotation) is Literal else None
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        help=f"{field.description}  [default: {field.default}]" if field.default else field.description,
        metavar=choices or (None if field.annotation is bool else "VALUE"),
        show_default=False,
    )
    kind: Any = bool | None if field.annotation is bool else str | None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command these settings as flags. It receives them as its `settings` argument."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: value for name in names if (value := arguments.pop(name)) is not None}
            try:
                settings = Settings(**given)
            except ValidationError as error:
                fail("; ".join(f"{each['loc'][0]}: {each['msg']}" for each in error.errors()))
            command(settings=settings, **arguments)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        parameters = own + [_flag(name) for name in names]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate
