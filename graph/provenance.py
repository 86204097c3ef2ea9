"""Translates provenance from a node's own turn to the answer, in which the nodes that it needs may lie elsewhere."""

from collections.abc import Mapping

from skelter.core.types import Provenance
from skelter.graph.node_run import NodeRun
from skelter.graph.prompts import continuing

_FIXED = Provenance("fixed")

Location = tuple[str, int]  # a node, and an offset in its passage


class AnswerProvenance:
    """Takes the answer's text in order."""

    def __init__(self) -> None:
        self._length = 0
        self._offsets: dict[Location, int] = {}  # in the answer, of each character so far
        self._prefixes: dict[str, dict[int, Location]] = {}  # by node

    def add_fixed(self, length: int) -> list[Provenance]:
        self._length += length
        return [_FIXED] * length

    def add(self, runs: Mapping[str, NodeRun], id: str, start: int, length: int) -> list[Provenance]:
        """The answer continues with this part of a node's passage."""
        run, heading = runs[id], len(runs[id].node.heading)
        if id not in self._prefixes:
            self._prefixes[id] = _prefix_locations(runs, run)
        added = []
        for offset in range(start, start + length):
            entry = run.provenance[offset - heading] if offset >= heading else _FIXED
            if run.node.excerpt and entry.within is not None:
                entry = Provenance(entry.source)
            elif entry.within == "turn":
                in_own_passage = id, entry.offset - len(run.assistant_prefix) + heading
                found = self._offsets.get(self._prefixes[id].get(entry.offset, in_own_passage))
                entry = Provenance(entry.source) if found is None else Provenance(entry.source, "answer", found)
            added.append(entry)
            self._offsets[id, offset] = self._length
            self._length += 1
        return added


def _prefix_locations(runs: Mapping[str, NodeRun], run: NodeRun) -> dict[int, Location]:
    """For each offset in a node's assistant prefix that holds another node's text, where that character is from."""
    locations, end = dict[int, Location](), 0
    for need in run.node.needs if run.node.complete is continuing else ():
        passage = runs[need].passage
        given, skipped = passage.strip(), len(passage) - len(passage.lstrip())
        start = run.assistant_prefix.index(given, end)
        locations |= {start + at: (need, skipped + at) for at in range(len(given))}
        end = start + len(given)
    return locations
