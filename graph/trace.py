"""What a response says about its nodes."""

from collections.abc import Collection, Mapping

from skelter.core.types import Json
from skelter.graph.dag import subgraph
from skelter.graph.node_run import NodeRun
from skelter.routing.critical_path import slack


def describe(runs: Mapping[str, NodeRun], shown: Collection[NodeRun], now: float = 0.0) -> list[Json]:
    """Of the runs that are shown. The critical path is the one among those."""
    dag = subgraph([run.node for run in shown])
    slacks = slack(dag, {run.node.id: _duration(runs, run, now) for run in shown}) if shown else {}
    return [
        {
            "id": run.node.id,
            "title": run.node.title,
            "needs": list(run.node.needs),
            "difficulty": round(run.node.difficulty, 3),
            "critical": not slacks[run.node.id],
            "slack": round(slacks[run.node.id], 4),
            "model": run.model,
            "reason": run.reason,
            "start": run.start,
            "end": run.end,
            "tokens": run.last.counts.tokens,
            "steps": run.last.counts.steps,
            "drafted": run.last.counts.drafted,
            "accepted": run.last.counts.accepted,
        }
        for run in shown
    ]


def _duration(runs: Mapping[str, NodeRun], run: NodeRun, now: float) -> float:
    """A finished node's time runs from the end of those that it needs, so it includes any wait for the planner.

    An unfinished node has its predicted time, until it has run for longer than that.
    """
    if run.end is not None:
        return run.end - max((runs[need].end or 0.0 for need in run.node.needs), default=0.0)
    predicted = run.placement.seconds if run.placement else 0.0
    return max(predicted, 0.0 if run.start is None else now - run.start)
