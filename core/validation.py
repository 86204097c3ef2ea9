"""Errors as words for a person."""

from pydantic_core import ErrorDetails


def cause(error: ErrorDetails) -> str:
    """A validator's own words, without the prefix that pydantic gives them."""
    message = str(error["ctx"]["error"]) if error["type"] == "value_error" else error["msg"]
    return message.removesuffix(".")


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())
