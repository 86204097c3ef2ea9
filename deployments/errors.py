"""Errors in OpenAI's shape."""

from typing import Any


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code, self.param = status, message, code, param

    @property
    def body(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    def as_builtin(self) -> Exception:
        """For callers by handle, who need not have this package to unpickle it."""
        return ValueError(self.message) if self.status < 500 else RuntimeError(self.message)
