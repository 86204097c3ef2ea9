"""How long a node would take on a replica, given what the replica is doing."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Literal

Size = Literal["large", "small"]


@dataclass(frozen=True, slots=True)
class Load:
    size: Size
    floor: float  # seconds for a step that only reads the weights
    per_row: float  # seconds of arithmetic for each token in a step
    width: int  # nodes that it runs at once
    speedup: float = 1.0  # that drafts have given of late
    streams: int = 0  # sequences that are in every step
    queue: tuple[float, ...] = ()  # the priorities of its nodes, running or waiting, in rising order
    backlog: int = 0  # prompt tokens still to compute
    cores: str | None = None  # the same for replicas that take turns on the same CPU cores
    replica: str = ""  # its name

    @property
    def sequences(self) -> int:
        return self.streams + len(self.queue)

    @property
    def saturated(self) -> bool:
        """Whether one more sequence lengthens the step. Until then it rides on weights that are read anyway."""
        return not self.has_room_for(1)

    def has_room_for(self, more: int) -> bool:
        return (self.sequences + more) * self.per_row <= self.floor

    def shares_cores_with(self, other: "Load") -> bool:
        return self.cores is not None and self.cores == other.cores

    def seconds(self, prompt: int, tokens: int, priority: float) -> float:
        step = max(self.floor, self.per_row * (self.streams + min(self.width, len(self.queue) + 1)))
        turns = max(1.0, (bisect_right(self.queue, priority) + 1) / self.width)
        return (self.backlog + prompt) * self.per_row + turns * tokens * step / self.speedup

    def with_node(self, prompt: int, priority: float) -> "Load":
        return replace(self, queue=tuple(sorted((*self.queue, priority))), backlog=self.backlog + prompt)
