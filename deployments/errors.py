"""Errors in OpenAI's shape."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code, self.param = status, message, code, param

    @property
    def body(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}


@contextmanager
def builtin_errors() -> Iterator[None]:
    """For callers by handle, who need not have this package to unpickle one."""
    try:
        yield
    except ApiError as error:
        raise (ValueError if error.status < 500 else RuntimeError)(error.message) from None
