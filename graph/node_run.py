"""The state of one node, from its placement to its last token."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from skelter.core.types import Delta, Logprob, Provenance
from skelter.graph.dag import Node
from skelter.routing.load import Size
from skelter.routing.placement import Placement


@dataclass(slots=True)
class NodeRun:
    node: Node
    number: int = 0  # gives it a random stream of its own
    parts: Sequence[NodeRun] | None = None  # of a map, once they are known
    model: Size = "large"
    reason: str = ""  # for the choice of model
    placement: Placement | None = None
    replica: str = ""
    assistant_prefix: str = ""  # of its request
    accepted: bool = False  # by a model, which can then no longer refuse its prompt
    start: float | None = None  # seconds from the start of the answer
    end: float | None = None

    # Its deltas, added up. These only ever grow.
    text: str = ""
    reasoning: str = ""  # which no other node sees
    logprobs: list[list[Logprob]] = field(default_factory=list)
    provenance: list[Provenance] = field(default_factory=list)
    last: Delta = field(default_factory=Delta)

    def append(self, delta: Delta) -> None:
        self.text += delta.text
        self.reasoning += delta.reasoning
        self.logprobs += delta.logprobs
        self.provenance += delta.provenance
        self.last = delta

    @property
    def passage(self) -> str:
        return self.node.heading + self.text

    @property
    def cut_off(self) -> bool:
        return self.last.finish_reason == "length"
