"""Which replica of a model a chat should go to: one that holds its prefix, unless another has much less to do."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from statistics import fmean
from typing import Any

from skelter.routing.load import Load

_REMEMBERED = 50_000  # chats
_NEIGHBOUR = 200  # batch tokens that one more sequence adds to the steps of a typical answer
_HOME_MARGIN = 0.25  # a replica that holds the prefix may have this share of the mean more sequences, and still win


@dataclass(frozen=True, slots=True)
class Chat:
    key: bytes  # the same for all of its turns
    tokens: int
    earlier: int = 0  # of those, before its last message


class Affinity:
    """One coordinator's memory of where chats went.

    Coordinators do not share it. They agree only on each chat's home: the replica that its key hashes to.
    """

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
        """The loads as this chat would find them, the best first. The tokens that a replica lacks are in its backlog.

        Replicas of one model are alike, so they get the same step cost: noise in timing it would outweigh a prefix.
        """
        costs = ("read_time", "token_time", "speedup")
        alike: dict[str, Any] = {name: fmean(getattr(load, name) for load in loads) for name in costs}
        return [
            replace(load, **alike, backlog=load.backlog + missing, missing=missing)
            for load, missing in self._ranked(chat, loads)
        ]

    def _ranked(self, chat: Chat, loads: Sequence[Load]) -> list[tuple[Load, int]]:
        """Each load with the chat's tokens that its replica would have to prefill."""
        if len(loads) == 1:
            return [(loads[0], 0)]
        # Rendezvous hashing: when a replica comes or goes, only its own chats move.
        home = max((load.replica for load in loads), key=lambda name: blake2b(chat.key + name.encode()).digest())
        held = self._held.get(chat.key, {})
        if not any(load.replica in held for load in loads):
            held = {home: chat.earlier}
        margin = _HOME_MARGIN * fmean(load.sequences for load in loads)

        def cost(entry: tuple[Load, int]) -> tuple[float, bool]:
            load, missing = entry
            neighbours = load.sequences - margin * (load.replica in held)
            return load.backlog + missing + _NEIGHBOUR * neighbours, load.replica != home

        return sorted(((load, max(0, chat.tokens - held.get(load.replica, 0))) for load in loads), key=cost)
