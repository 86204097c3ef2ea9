"""Runs an engine on a thread of its own, and streams its output to coroutines."""

import asyncio
import logging
import threading
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from queue import Empty, SimpleQueue

from skelter.engine.engine import Engine
from skelter.engine.request import Delta, Request
from skelter.engine.sequence import Sequence

logger = logging.getLogger(__name__)

_REST_AFTER = 2.0  # idle seconds

Listener = Callable[[Delta | Exception], object]


class Runner:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._inbox = SimpleQueue[tuple[Sequence, Listener | None]]()  # no listener: it has gone away
        self._listeners: dict[Sequence, Listener] = {}
        self._thread = threading.Thread(target=self._run, name="skelter-engine", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    async def stream(self, request: Request) -> AsyncGenerator[Delta]:
        """A delta for each step; a reader that falls behind gets them merged. Closing the stream stops the work."""
        sequence = await asyncio.to_thread(self.engine.prepare, request)
        results = asyncio.Queue[Delta | Exception]()
        loop = asyncio.get_running_loop()
        self._inbox.put((sequence, lambda result: loop.call_soon_threadsafe(results.put_nowait, result)))
        try:
            text = ""
            while True:
                result = await results.get()
                if isinstance(result, Exception):
                    raise result
                text += result.text
                if results.empty():
                    yield replace(result, text=text)
                    if result.finish_reason:
                        return
                    text = ""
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
                self._listeners[sequence](result)

    def _receive(self) -> None:
        """Take in arrivals and departures, and wait until there is work."""
        timeout: float | None = _REST_AFTER
        while not (self.engine.busy and self._inbox.empty()):
            try:
                sequence, listener = self._inbox.get(timeout=timeout)
            except Empty:
                self.engine.model.rest()
                timeout = None
                continue
            if listener:
                self._listeners[sequence] = listener
                self.engine.add(sequence)
            else:
                del self._listeners[sequence]
                self.engine.remove(sequence)
