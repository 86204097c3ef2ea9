"""Large or small, by difficulty and the critical path."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import networkx as nx

from skelter.routing.critical_path import slack

Size = Literal["large", "small"]

_EASY = 0.5


@dataclass(frozen=True, slots=True)
class Placement:
    model: Size
    slack: float

    @property
    def critical(self) -> bool:
        return self.slack <= 0


def place(dag: "nx.DiGraph[str]", difficulty: Mapping[str, float]) -> dict[str, Placement]:
    """The small model takes the easy nodes that nothing is waiting for; the critical path stays on the large one.

    Difficulty runs from 0 to 1. Time is counted in easiest nodes, and the hardest is taken to be twice as long.
    """
    spare = slack(dag, {node: 1 + difficulty[node] for node in dag})
    return {
        node: Placement("small" if difficulty[node] < _EASY and spare[node] > 0 else "large", spare[node])
        for node in dag
    }
