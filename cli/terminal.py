"""What the commands say, on stderr. Text from a model, a server or a file cannot drive the terminal."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NoReturn

import typer
from rich.console import Console

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"}
_CONTROLS[ord("\r")] = ""


def printable(text: str) -> str:
    """One character at a time, so a sequence that is split between chunks is disarmed too."""
    return text.translate(_CONTROLS)


def say(message: object, style: str | None = None) -> None:
    console.print(printable(str(message)), style=style)


def warn(message: object) -> None:
    say(message, "yellow")


def fail(message: object, status: int = 1) -> NoReturn:
    say(f"Error: {message}", "red")
    raise typer.Exit(status)


def suggestion(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """Empty if no choice is near."""
    return "".join(f" Did you mean {prefix}{near}?" for near in get_close_matches(word, list(choices), n=1))
