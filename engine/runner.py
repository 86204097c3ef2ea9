"""Runs an engine on a thread of its own, and streams its output to coroutines."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, replace
from math import inf, sqrt
from queue import Empty, SimpleQueue

from skelter.engine.engine import Engine
from skelter.engine.request import Delta, Request
from skelter.engine.sequence import Sequence

logger = logging.getLogger(__name__)

_REST_AFTER = 2.0  # idle seconds


def pace(streams: int, on_gpu: bool) -> float:
    """The least seconds between a stream's deltas. On a CPU, passing one on takes milliseconds from the model."""
    return 0.02 if on_gpu else min(0.5, 0.15 * sqrt(streams))


@dataclass(slots=True)
class _Listener:
    send: Callable[[Delta | Exception], object]
    by_line: bool
    held: str = ""
    sent_at: float = -inf  # so the first text is never held back

    def hear(self, result: Delta | Exception, interval: float) -> None:
        if isinstance(result, Exception):
            self.send(result)
            return
        self.held += result.text
        due = result.lines if self.by_line else self.held and time.monotonic() - self.sent_at >= interval
        if due or result.finish_reason:
            self.send(replace(result, text=self.held))
            self.held, self.sent_at = "", time.monotonic()


class Runner:
    def __init__(self, engine: Engine, on_gpu: bool = False) -> None:
        self.engine, self._on_gpu = engine, on_gpu
        self._inbox = SimpleQueue[tuple[Sequence, _Listener | None]]()  # no listener: it has gone away
        self._listeners: dict[Sequence, _Listener] = {}
        self._thread = threading.Thread(target=self._run, name="skelter-engine", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    async def stream(self, request: Request) -> AsyncGenerator[Delta]:
        """Closing the stream stops the work."""
        sequence = await asyncio.to_thread(self.engine.prepare, request)
        results, loop = asyncio.Queue[Delta | Exception](), asyncio.get_running_loop()
        listener = _Listener(lambda result: loop.call_soon_threadsafe(results.put_nowait, result), request.by_line)
        self._inbox.put((sequence, listener))
        try:
            while True:
                result = await results.get()
                if isinstance(result, Exception):
                    raise result
                yield result
                if result.finish_reason:
                    return
        finally:
            self._inbox.put((sequence, None))

    def _run(self) -> None:
        while True:
            self._receive()
            try:
                results = self.engine.step()
            except Exception as error:
                logger.exception("A step failed, and with it the requests that were in it")
                results = dict.fromkeys(self.engine.running or self.engine.waiting, error)
                for sequence in results:
                    self.engine.remove(sequence)
            for sequence, result in results.items():
                self._listeners[sequence].hear(result, pace(len(self._listeners), self._on_gpu))

    def _receive(self) -> None:
        """Take in arrivals and departures, and wait until there is work."""
        timeout: float | None = _REST_AFTER
        while not (self.engine.busy and self._inbox.empty()):
            try:
                sequence, listener = self._inbox.get(timeout=timeout)
            except Empty:
                if not self._on_gpu:
                    self.engine.rest()
                timeout = None
                continue
            if listener:
                self._listeners[sequence] = listener
                self.engine.add(sequence)
            else:
                del self._listeners[sequence]
                self.engine.remove(sequence)
