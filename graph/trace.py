"""What a response says about how it was made."""

from collections.abc import Mapping
from typing import Any

from skelter.graph.dag import to_dag
from skelter.graph.execution import Work
from skelter.routing.critical_path import slack


def describe(graph: Mapping[str, Work], with_text: bool, now: float = 0.0) -> list[dict[str, Any]]:
    spare = slack(to_dag([work.node for work in graph.values()]), {id: _duration(graph, id, now) for id in graph})
    return [
        {
            "id": id,
            "title": work.node.title,
            "needs": list(work.node.needs),
            "difficulty": round(work.node.difficulty, 3),
            "critical": not spare[id],
            "slack": round(spare[id], 4),
            "model": work.model,
            "reason": work.reason,
            "start": work.start,
            "end": work.end,
            "tokens": work.progress.tokens,
            "steps": work.progress.steps,
            "drafted": work.progress.drafted,
            "accepted": work.progress.accepted,
            **({"text": work.text} if with_text else {}),
        }
        for id, work in graph.items()
    ]


def _duration(graph: Mapping[str, Work], id: str, now: float) -> float:
    """As it was, counting the wait for the planner; or as it was predicted, until the node has run for longer."""
    work = graph[id]
    if work.end is None:
        return max(work.placement.seconds if work.placement else 0.0, 0.0 if work.start is None else now - work.start)
    return work.end - max((graph[need].end or 0.0 for need in work.node.needs), default=0.0)
