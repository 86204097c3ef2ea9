"""Puts an outline's points after its lead, in reading order and within its budget of tokens."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from skelter.graph.execution import Execution
from skelter.graph.models import count_tokens
from skelter.graph.node_run import NodeRun
from skelter.graph.planners.outline.sections import allowance, endings
from skelter.graph.planners.outline.skeleton import HEADING_TOKENS, Skeleton, heading
from skelter.graph.prompts import SEPARATOR


@dataclass(frozen=True, slots=True)
class Section:
    """As much of a node's passage as fits. It follows a separator."""

    node: str
    shortened: bool
    text: str = ""
    skipped: int = 0  # blanks at the start of the passage
    tokens: int = 0  # with the separator


async def assemble(execution: Execution, skeleton: Skeleton, headings: asyncio.Task[None]) -> AsyncGenerator[Section]:
    """`headings` is the task that adds the points.

    The result depends on the nodes' text and never on their timing, so a seed decides it.
    """
    left = skeleton.budget - execution.runs[skeleton.lead.id].last.counts.tokens
    index = number = 1  # of the next node, and of the next point that is shown
    while run := await _finished(execution, headings, index):
        index += 1
        start = heading(number, run.node.title) if run.node.heading else ""
        versions = [(start + text).strip() for text in endings(run.text, run.cut_off)]  # shortest first
        counts = await count_tokens(execution.models, [SEPARATOR + text for text in versions])
        limit, most_sections_left = left, skeleton.max_points + 3 - index
        if counts and counts[-1] > left // most_sections_left:  # it may be taking tokens that later sections need
            later = await _all_from(execution, headings, index)
            limit = allowance(left, [each.last.counts.tokens + HEADING_TOKENS for each in later])
        # The first sentence may go over the section's own limit, so that every point is at least mentioned.
        fitting = [at for at, count in enumerate(counts) if count <= (limit if at else left)]
        if not fitting:
            yield Section(run.node.id, shortened=True)
            continue
        longest = fitting[-1]
        left, number = left - counts[longest], number + 1
        shortened = run.cut_off or longest < len(versions) - 1
        skipped = len(run.passage) - len(run.passage.lstrip())
        yield Section(run.node.id, shortened, versions[longest], skipped, counts[longest])
    headings.result()


async def _finished(execution: Execution, headings: asyncio.Task[None], index: int) -> NodeRun | None:
    """Wait for a node to be added and to end. None if there will be no such node."""
    while index < len(runs := list(execution.runs.values())) or not headings.done():
        if index < len(runs) and runs[index].end is not None:
            return runs[index]
        await execution.wait_for_change()
    return None


async def _all_from(execution: Execution, headings: asyncio.Task[None], index: int) -> list[NodeRun]:
    while not headings.done() or any(run.end is None for run in execution.runs.values()):
        await execution.wait_for_change()
    return list(execution.runs.values())[index:]
