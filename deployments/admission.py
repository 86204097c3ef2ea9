"""Bounds the work that has been let in and the time that it may take."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from skelter.deployments.errors import ApiError


class Admission:
    def __init__(self, limit: int) -> None:
        self._limit, self._closed = limit, False
        self._inside: dict[asyncio.Timeout, Callable[[], int]] = {}

    @property
    def sequences(self) -> int:
        return sum(sequences() for sequences in self._inside.values())

    def spare(self) -> int:
        """How many more nodes running graphs may start. They leave half of the limit to new requests."""
        return self._limit // 2 - self.sequences

    def check_open(self) -> None:
        if self._closed:
            raise ApiError(503, "The server is shutting down.", "shutting_down")

    @asynccontextmanager
    async def admit(self, sequences: Callable[[], int], seconds: float) -> AsyncIterator[None]:
        """`sequences` is what the request takes up at each moment. One that is over the limit gets in when alone."""
        self.check_open()
        if self._inside and self.sequences + sequences() > self._limit:
            raise ApiError(429, f"The server is at its limit of {self._limit} requests.", "rate_limit_exceeded")
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                self._inside[deadline] = sequences
                yield
        except TimeoutError:
            self.check_open()
            raise ApiError(504, f"The answer was not finished within {seconds:g} s.", "timeout") from None
        finally:
            self._inside.pop(deadline, None)

    async def drain(self, seconds: float) -> None:
        """Let nothing more in, and wait. What is not finished in time gets an error."""
        self._closed, end = True, asyncio.get_running_loop().time() + seconds
        for deadline in self._inside:
            with suppress(RuntimeError):  # its timeout has fired already
                deadline.reschedule(min(end, deadline.when() or end))
        while self._inside:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
