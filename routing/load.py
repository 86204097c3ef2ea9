"""How long a node would take on a replica, given what the replica is doing."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Literal

Size = Literal["large", "small"]


@dataclass(frozen=True, slots=True)
class Load:
    size: Size
    read_time: float  # seconds for a step that only reads the weights
    token_time: float  # seconds of arithmetic for each token in a step
    max_nodes: int  # that it runs at once
    speedup: float = 1.0  # moving average of the speed-up from speculation
    streams: int = 0  # sequences with no priority, which are in every step
    queue: tuple[float, ...] = ()  # the priorities of its nodes, running or waiting, in rising order
    backlog: int = 0  # prompt tokens still to prefill
    missing: int = 0  # of the backlog, the tokens of one chat that the replica does not have in its cache
    cores: str | None = None  # the same for replicas that share CPU cores
    replica: str = ""  # its name

    @property
    def sequences(self) -> int:
        return self.streams + len(self.queue)

    @property
    def saturated(self) -> bool:
        """Whether one more sequence would lengthen the step. Until then, memory bandwidth is the limit."""
        return not self.has_room_for(1)

    def has_room_for(self, more: int) -> bool:
        return (self.sequences + more) * self.token_time <= self.read_time

    def shares_cores_with(self, other: Load) -> bool:
        return self.cores is not None and self.cores == other.cores

    def seconds(self, prompt: int, tokens: int, priority: float) -> float:
        """Until a new node with this many tokens to prefill and to decode would end."""
        batch_tokens = self.streams + min(self.max_nodes, len(self.queue) + 1)
        step_seconds = max(self.read_time, self.token_time * batch_tokens)
        waves = max(1.0, (bisect_right(self.queue, priority) + 1) / self.max_nodes)
        return (self.backlog + prompt) * self.token_time + waves * tokens * step_seconds / self.speedup

    def with_node(self, prompt: int, priority: float) -> Load:
        return replace(self, queue=tuple(sorted((*self.queue, priority))), backlog=self.backlog + prompt)
