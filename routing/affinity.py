"""Which replica of a model a chat should go to: one that holds its prefix, unless another has much less to do."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from statistics import fmean

from skelter.routing.load import Load

_REMEMBERED = 50_000  # chats
_NEIGHBOUR = 200  # rows that another sequence adds to a typical answer's steps
_HOME_MARGIN = 0.25  # how far over the mean number of sequences a chat's home still wins


@dataclass(frozen=True, slots=True)
class Chat:
    key: bytes  # the same for all of its turns
    tokens: int
    earlier: int = 0  # of those, before its last message


class Affinity:
    """One coordinator's memory of where chats went. Others know nothing of it, but all agree on each chat's home."""

    def __init__(self) -> None:
        self._held = OrderedDict[bytes, dict[str, int]]()

    def note(self, chat: Chat, replica: str) -> None:
        self._held.setdefault(chat.key, {})[replica] = chat.tokens
        self._held.move_to_end(chat.key)
        if len(self._held) > _REMEMBERED:
            self._held.popitem(last=False)

    def best(self, chat: Chat, loads: Sequence[Load]) -> Load:
        return self._ranked(chat, loads)[0][0]

    def view(self, chat: Chat, loads: Sequence[Load]) -> list[Load]:
        """The best first, each with what it lacks of the chat in its backlog.

        Replicas of one model are alike, so they get the same step cost: noise in timing it would outweigh a prefix.
        """
        costs = ("floor", "per_row", "speedup")
        floor, per_row, speedup = (fmean(getattr(load, name) for load in loads) for name in costs)
        return [
            replace(load, floor=floor, per_row=per_row, speedup=speedup, backlog=load.backlog + missing)
            for load, missing in self._ranked(chat, loads)
        ]

    def _ranked(self, chat: Chat, loads: Sequence[Load]) -> list[tuple[Load, int]]:
        if len(loads) == 1:
            return [(loads[0], 0)]
        # Rendezvous hashing: when a replica comes or goes, only its own chats move.
        home = max((load.replica for load in loads), key=lambda name: blake2b(chat.key + name.encode()).digest())
        held = self._held.get(chat.key, {})
        if not any(load.replica in held for load in loads):
            held = {home: chat.earlier}
        margin = _HOME_MARGIN * fmean(load.sequences for load in loads)

        def rows(entry: tuple[Load, int]) -> tuple[float, bool]:
            load, missing = entry
            neighbours = load.sequences - margin * (load.replica in held)
            return load.backlog + missing + _NEIGHBOUR * neighbours, load.replica != home

        return sorted(((load, max(0, chat.tokens - held.get(load.replica, 0))) for load in loads), key=rows)
